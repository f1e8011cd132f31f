"""Lays one section out in the width that there is."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch.cli.text import NONE, UNKNOWN
from rankwatch.cli.top import cells
from rankwatch.cli.top.style import Line, Look

GAP = "  "
MARKS = {Look.BAD: "! ", Look.WARNING: "* "}
NAMES_SHARE, NARROWEST_NAME = 0.22, 16
NARROWEST_TEXT = 12
# An extra column must leave the last one this much, or all that it needs.
ROOMY_TEXT = 30
MOST_WRAPS = 5


@dataclass(frozen=True)
class Column:
    heading: str
    is_figure: bool = False
    is_name: bool = False
    extra: int = 0
    """Above 0 it is shown only if there is room, the lowest first, and something is known."""


@dataclass(frozen=True)
class Row:
    texts: Sequence[str]
    look: Look = Look.PLAIN
    advice: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    """The first column holds names under the title, and the last takes the room that is left."""

    title: str
    columns: Sequence[Column]
    """All but the first."""
    rows: Sequence[Row]
    count: int
    """With the rows that were not fetched."""
    when_empty: str
    the_rest: str
    """The command that lists all."""


class Table:
    def __init__(self, section: Section, columns: int) -> None:
        self.section = section
        self._room = columns - len(GAP)
        widest_title = f"{section.title} {len(section.rows)} of {section.count}"
        self._columns = [Column(widest_title, is_name=True), *section.columns]
        self._texts = [[cells.one_line(text) for text in row.texts] for row in section.rows]
        self._widths = self._measure(max(NARROWEST_NAME, round(columns * NAMES_SHARE)))

    def heading(self, shown: int) -> Line:
        if not self.section.rows:
            return Line(f"{GAP}{self.section.title}: {self.section.when_empty}", Look.HEADING)
        total = self.section.count
        title = f"{self.section.title} {f'{shown} of ' * (shown < total)}{total}"
        headings = [title, *(column.heading for column in self.section.columns)]
        return Line(GAP + self._join(headings), Look.HEADING)

    def lines(self, index: int, *, whole: bool = False, advice: bool = False) -> list[Line]:
        row, (*texts, last) = self.section.rows[index], self._texts[index]
        room = self._widths[len(texts)]
        first, *rest = cells.wrap(last, room, MOST_WRAPS if whole else 1)
        indent = " " * (len(GAP) + self._indent(self._widths))
        lines = [Line(MARKS.get(row.look, GAP) + self._join([*texts, first]), row.look)]
        lines += [Line(indent + text, row.look) for text in rest]
        for tip in row.advice if advice else ():
            tips = cells.wrap(f"try: {cells.one_line(tip)}", room, MOST_WRAPS)
            lines += [Line(indent + text) for text in tips]
        return lines

    def _measure(self, widest_name: int) -> dict[int, int]:
        """By the index of each column that is shown."""
        last, needs = len(self._columns) - 1, {}
        for index, column in enumerate(self._columns):
            texts = {row[index] for row in self._texts}
            if texts - {"", UNKNOWN * bool(column.extra)} or index == last:
                need = max(map(cells.width, texts), default=0)
                need = min(need, widest_name) if column.is_name else need
                needs[index] = max(need, len(column.heading))
        needs[0] = max(needs.get(0, 0), NARROWEST_NAME)
        widths = {i: need for i, need in needs.items() if not self._columns[i].extra}
        for index in sorted(needs.keys() - widths, key=lambda i: self._columns[i].extra):
            wider = widths | {index: needs[index]}
            if self._room - self._indent(wider) >= min(needs[last], ROOMY_TEXT):
                widths = wider
        widths[last] = max(self._room - self._indent(widths), min(needs[last], NARROWEST_TEXT))
        return dict(sorted(widths.items()))

    def _indent(self, widths: dict[int, int]) -> int:
        last = len(self._columns) - 1
        return sum(width + len(GAP) for index, width in widths.items() if index != last)

    def _join(self, texts: Sequence[str]) -> str:
        shown = []
        for index, width in self._widths.items():
            column, text = self._columns[index], texts[index]
            if index < len(texts) - 1:
                text = cells.cut_middle(text or NONE, width)
            shown.append(cells.pad(text, width, right=column.is_figure))
        return GAP.join(shown).rstrip()
