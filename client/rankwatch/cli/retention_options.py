"""The server's flags for how much history it keeps."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from rankwatch import quantities
from rankwatch.errors import InvalidInput
from rankwatch_protos.limits import KEEP_BYTES, KEEP_DAYS
from rankwatch_protos.wording.units import MIB, format_bytes

F = TypeVar("F", bound=Callable[..., Any])

UNLIMITED = "unlimited"


def read_age(text: str) -> float:
    seconds = quantities.seconds("--keep-for", text)
    # Someone who writes 30 means days, and would lose everything.
    if not text[-1].isalpha() or not 0 < seconds < math.inf:
        raise InvalidInput(f"--keep-for: give a time with its unit, such as 30d, or {UNLIMITED}")
    return seconds


def read_size(text: str) -> float:
    count = quantities.byte_count("--keep-size", text)
    if count < MIB:
        raise InvalidInput(f"--keep-size: give 1MiB or more, such as 20GiB, or {UNLIMITED}")
    return count


def _option(name: str, metavar: str, read: Callable[[str], float], text: str) -> Callable[[F], F]:
    def callback(context: object, option: object, value: str | None) -> float | None:
        if value is None:
            return None
        return math.inf if value.strip().lower() == UNLIMITED else read(value.strip())

    return click.option(
        f"--keep-{name}",
        envvar=f"RANKWATCH_KEEP_{name.upper()}",
        show_envvar=True,
        metavar=metavar,
        callback=callback,
        help=text,
    )


def retention_options(command: F) -> F:
    """Adds `keep_for` and `keep_size`: None if not given, and infinity for no limit."""
    age = f"Remove jobs this long after they end, or `{UNLIMITED}`. [default: {KEEP_DAYS}d]"
    size = (
        f"Remove the oldest ended jobs while the database is larger, or `{UNLIMITED}`. "
        f"[default: {format_bytes(KEEP_BYTES)}]"
    )
    command = _option("size", "SIZE", read_size, size)(command)
    return _option("for", "TIME", read_age, age)(command)
