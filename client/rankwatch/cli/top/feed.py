"""Asks the server on a thread of its own, so that keys work while it does not answer."""

import threading
import time
from collections.abc import Callable
from datetime import datetime, timezone

from rankwatch import errors, models
from rankwatch.cli.text import clock, span
from rankwatch.client import Client

# A call that has taken this long makes the picture stale, before its deadline ends it.
LATE_SECONDS = 3.0
RETRY_SECONDS = 1.0
LEAVE_SECONDS = 0.5


class Feed:
    def __init__(
        self, client: Client, first: models.Top, interval: float, on_news: Callable[[], None]
    ) -> None:
        self.top = first
        self._client = client
        self._interval = interval
        self._on_news = on_news
        self._limit = 0
        self._heard = datetime.now(timezone.utc)
        self._due = time.monotonic() + interval
        self._error: Exception | None = None
        self._hurry = threading.Event()
        self._has_ended = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Feed":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended = True
        self._hurry.set()
        self._client.close()
        self._thread.join(LEAVE_SECONDS)

    def want(self, limit: int) -> None:
        """Asks at once if that is more rows than before."""
        before, self._limit = self._limit, limit
        if 0 < before < limit:
            self._hurry.set()

    def alarm(self) -> str:
        """Why the picture is stale, if it is. Raises what ended the thread, if anything did."""
        error = self._error
        if error is not None and not isinstance(error, errors.RankwatchError):
            raise error
        if error is None and time.monotonic() < self._due + LATE_SECONDS:
            return ""
        if isinstance(error, errors.Unavailable):
            why = f"can't reach {self._client.address}; trying again"
        elif error is None or isinstance(error, errors.DeadlineExceeded):
            why = f"no answer from {self._client.address}; trying again"
        else:
            why = str(error)
        return f"STALE since {clock(self._heard)} ({span(self._heard)}): {why}"

    def _run(self) -> None:
        while True:
            self._hurry.wait(self._due - time.monotonic())
            self._hurry.clear()
            if self._has_ended:
                return
            self._due = time.monotonic()
            try:
                self.top = self._client.get_top(limit=self._limit)
                self._heard, self._error = datetime.now(timezone.utc), None
            except Exception as error:
                self._error = error
            is_away = isinstance(self._error, errors.Unavailable | errors.DeadlineExceeded)
            pause = min(self._interval, RETRY_SECONDS) if is_away else self._interval
            self._due = time.monotonic() + pause
            if not self._has_ended:
                self._on_news()
