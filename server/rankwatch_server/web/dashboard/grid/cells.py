"""Writes the grid's cells. A template would take several times as long for thousands of them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup, escape

from rankwatch_server.web.dashboard import urls
from rankwatch_server.web.dashboard.grid.ranks import Rank
from rankwatch_server.web.dashboard.grid.scales import Scale


class Cell(NamedTuple):
    rank: Rank
    look: str
    """Its class."""
    value: float | None
    """On the chosen scale."""


@dataclass
class CellWriter:
    """A cell holds only numbers and words of our own, so nothing in it needs escaping."""

    run_id: str
    attempt: int
    size: str
    first: Rank | None
    """Where the Tab key lands."""
    chosen: Scale | None
    listed: Collection[Scale]
    """The figures in a cell's tip."""
    has_ended: bool

    def __post_init__(self) -> None:
        self._stem = str(escape(urls.find_rank(self.run_id, self.attempt)))
        self._table = str(escape(urls.workers(self.run_id, attempt=self.attempt)))
        self._names = [(s, s.name_after if self.has_ended else s.name) for s in self.listed]

    def write(self, cells: Iterable[Cell]) -> Markup:
        return Markup("".join(map(self._cell, cells)))

    def _cell(self, cell: Cell) -> str:
        rank, look, _ = cell
        link = self._table if rank.number is None else f"{self._stem}/{rank.number}"
        classes = f"{look} {rank.marks[0]}" if rank.marks else look
        return (
            f'<a class="cell {classes}" href="{link}" tabindex="{0 if rank is self.first else -1}"'
            f' aria-label="{self._figures(rank)}">{self._content(cell)}</a>'
        )

    def _content(self, cell: Cell) -> str:
        if self.size not in ("large", "medium"):
            return ""
        rank, text, value = cell
        number = f"<b>{'?' if rank.number is None else rank.number}</b>"
        if self.chosen is None:
            text = rank.marks[0] if rank.marks else text
        elif value is not None:
            text = self.chosen.write(value)
        return f"{number}<span>{text}</span>" if self.size == "large" else number

    def _figures(self, rank: Rank) -> str:
        """One line, which the script lays out: what the rank is, then `name: value` pairs."""
        standing = ", ".join([rank.state, *rank.marks]) + ", node silent" * rank.is_silent
        line = f"Rank {'unknown' if rank.number is None else rank.number}; State: {standing}"
        if step := rank.step:
            line += f"; Step: {step:,}"
        for scale, name in self._names:
            if (value := getattr(rank, scale.figure)) is not None:
                line += f"; {name}: {scale.write(value)}"
            elif scale is self.chosen:
                line += f"; {name}: unknown"
        return line
