"""The `top` command."""

import os
import shutil
import sys

import click

from rankwatch.cli.common import connect, print_json, query_options
from rankwatch.client import Client
from rankwatch.convert import to_proto
from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_protos.v1.top_pb2 import Top

SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.1, 3600
CALL_SECONDS = 10
ROWS_BY_DEFAULT = 10


def _check_interval(context: click.Context, option: click.Parameter, seconds: float) -> float:
    if not SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL:  # Click's FloatRange lets NaN pass.
        raise click.BadParameter(f"give {SHORTEST_INTERVAL} to {LONGEST_INTERVAL} seconds")
    return seconds


@click.command()
@click.option(
    "--interval",
    "-i",
    type=float,
    default=2.0,
    callback=_check_interval,
    metavar="SECONDS",
    help="How often to ask the server. [default: 2]",
)
@click.option("--once", is_flag=True, help="Print one picture, as when not on a terminal.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, PAGE_SIZE),
    metavar="N",
    help="Print one picture with up to N rows in each section. [default: what fits, or 10]",
)
@query_options
def top(interval: float, once: bool, limit: int | None, as_json: bool) -> int:
    """Watch runs, ranks, nodes, GPUs and findings, the worst first.

    Tab or 1 to 6 opens a section, the arrow keys scroll it, 0 shows all again and q quits.
    """
    client = connect(timeout=CALL_SECONDS)
    if as_json:
        print_json(to_proto(Top, client.get_top(limit=limit or ROWS_BY_DEFAULT)))
    elif once or limit or not _is_interactive():
        _print_one(client, limit)
    else:
        from rankwatch.cli.top.live import watch

        return watch(client, interval)
    return 0


def _print_one(client: Client, limit: int | None) -> None:
    from rankwatch.cli.top.picture import still

    size = shutil.get_terminal_size()
    height = size.lines - 1 if sys.stdout.isatty() and not limit else None
    picture = client.get_top(limit=limit or height or ROWS_BY_DEFAULT)
    click.echo("\n".join(still(picture, client.address, size.columns, height)))


def _is_interactive() -> bool:
    can_draw = os.name == "posix" and os.environ.get("TERM") != "dumb"
    return can_draw and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
