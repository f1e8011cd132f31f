"""The loop: draw, then wait for a key, a signal or news."""

import shutil
import signal

from rankwatch.cli.top.feed import Feed
from rankwatch.cli.top.terminal import Terminal
from rankwatch.cli.top.view import View
from rankwatch.client import Client

TICK_SECONDS = 0.5


def watch(client: Client, interval: float) -> int:
    """Returns the exit code. If the first call fails, the terminal is left untouched."""
    view = View(client.address)
    first = client.get_top(limit=view.rows_wanted(shutil.get_terminal_size().lines))
    with Terminal() as terminal, Feed(client, first, interval, terminal.wake) as feed:
        while terminal.ended_by is None:
            columns, height = terminal.size
            feed.want(view.rows_wanted(height))
            terminal.draw(view.screen(feed.top, feed.alarm(), columns, height), columns)
            for key in terminal.wait(TICK_SECONDS):
                if key in ("q", "Q"):
                    return 0
                view.press(key)
    return 0 if terminal.ended_by == signal.SIGINT else 128 + terminal.ended_by
