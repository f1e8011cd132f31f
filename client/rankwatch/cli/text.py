"""Tables, times and colours for the terminal."""

import enum
import shutil
import sys
from collections.abc import Sequence
from datetime import datetime, timezone

import click

from rankwatch_protos.wording.text import clean, duration

UNKNOWN = "?"
NONE = "-"
COLOURS = {
    "green": ("ONLINE", "SUCCEEDED"),
    "cyan": ("RUNNING",),
    "yellow": ("PENDING", "STARTING", "RESTARTING", "STOPPING", "STALE"),
    "red": ("FAILED", "LOST", "CULPRIT"),
}
NARROWEST_LAST_COLUMN = 30

Cell = str | int | enum.Enum


def coloured(word: str, padded: str = "") -> str:
    colour = next((colour for colour, words in COLOURS.items() if word in words), None)
    return click.style(padded or word, fg=colour) if colour else padded or word


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """A column that is empty in every row is left out. A terminal's width cuts the last one."""
    texts = [[_text(cell) for cell in row] for row in rows]
    kept = [i for i in range(len(headings)) if any(row[i] for row in texts)]
    widths = {i: max(len(headings[i]), *(len(row[i]) for row in texts)) for i in kept}
    if sys.stdout.isatty() and kept[-1] == len(headings) - 1:
        room = shutil.get_terminal_size().columns - sum(widths[i] + 2 for i in kept[:-1])
        widths[kept[-1]] = min(widths[kept[-1]], max(room, NARROWEST_LAST_COLUMN))
    lines = [click.style("  ".join(headings[i].ljust(widths[i]) for i in kept).rstrip(), bold=True)]
    for row, cells in zip(texts, rows, strict=True):
        shown = []
        for i in kept:
            text = row[i] if len(row[i]) <= widths[i] else row[i][: widths[i] - 3] + "..."
            text = text if i == kept[-1] else (text or NONE).ljust(widths[i])
            shown.append(coloured(row[i], text) if isinstance(cells[i], enum.Enum) else text)
        lines.append("  ".join(shown).rstrip())
    return "\n".join(lines)


def span(start: datetime | None, end: datetime | None = None) -> str:
    """Up to now, if there is no end."""
    return (
        duration(((end or datetime.now(timezone.utc)) - start).total_seconds())
        if start
        else UNKNOWN
    )


def clock(moment: datetime | None) -> str:
    """In local time, with the date unless it is today's."""
    if moment is None:
        return UNKNOWN
    local = moment.astimezone()
    today = local.date() == datetime.now(timezone.utc).astimezone().date()
    return local.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M")


def _text(cell: Cell) -> str:
    if isinstance(cell, enum.Enum):
        return cell.name if cell.value else ""
    return " ".join(clean(str(cell)).split())
