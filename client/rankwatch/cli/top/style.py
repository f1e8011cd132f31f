"""A line's look. Colour only repeats what its text says."""

import enum
import os
from typing import Any, NamedTuple

import click

from rankwatch.cli.top.cells import crop, pad


class Look(enum.Enum):
    PLAIN = enum.auto()
    FAINT = enum.auto()
    STRONG = enum.auto()
    HEADING = enum.auto()
    WARNING = enum.auto()
    BAD = enum.auto()
    ALARM = enum.auto()


STYLES: dict[Look, dict[str, Any]] = {
    Look.FAINT: {"dim": True},
    Look.STRONG: {"bold": True},
    Look.HEADING: {"reverse": True},
    Look.WARNING: {"fg": "yellow"},
    Look.BAD: {"fg": "red", "bold": True},
    Look.ALARM: {"fg": "red", "bold": True, "reverse": True},
}


class Line(NamedTuple):
    text: str = ""
    look: Look = Look.PLAIN

    def styled(self, columns: int, *, fill: bool) -> str:
        """With `fill`, a bar runs across the whole width."""
        style = dict(STYLES.get(self.look, {}))
        if os.environ.get("NO_COLOR"):
            style.pop("fg", None)
        text = crop(self.text, columns).rstrip()
        if fill and "reverse" in style:
            text = pad(text, columns)
        return click.style(text, **style) if style else text
