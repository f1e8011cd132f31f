"""What the keys have chosen, and the screen that follows from it. No I/O."""

from rankwatch import models
from rankwatch.cli.top import cells, picture
from rankwatch.cli.top.sections import TITLES, sections
from rankwatch.cli.top.style import Line, Look
from rankwatch.cli.top.table import Table
from rankwatch_protos.limits import PAGE_SIZE

ALL = 0
PAGES_HELD = 3
NAMES = ("all", *TITLES)
SWITCHES = {"tab": 1, "right": 1, "l": 1, "backtab": -1, "left": -1, "h": -1}
STEPS = {"down": 1, "j": 1, "up": -1, "k": -1}
PAGES = {"pagedown": 1, " ": 1, "pageup": -1, "b": -1}


class View:
    def __init__(self, address: str) -> None:
        self._address = address
        self._section = ALL
        self._first = 0
        self._pages = 0
        """Still to be turned: how many rows one holds is known only when it is laid out."""
        self._at_end = False
        self._tables: list[Table] = []
        self._laid_out: tuple[models.Top | None, int] = None, 0

    def press(self, key: str) -> None:
        if key in SWITCHES:
            self._open((self._section + SWITCHES[key]) % len(NAMES))
        elif key in map(str, range(len(NAMES))):
            self._open(int(key))
        elif key == "escape":
            self._open(ALL)
        elif key in ("home", "g"):
            self._open(self._section)
        elif key in ("end", "G"):
            self._at_end = self._section != ALL
        elif key in STEPS:
            self._first, self._at_end = max(0, self._first + STEPS[key]), False
        elif key in PAGES:
            self._pages, self._at_end = self._pages + PAGES[key], False

    def rows_wanted(self, height: int) -> int:
        """Some pages ahead, and in steps, so that few keys cause a call and none waits for one."""
        pages = self._first // height + PAGES_HELD
        return PAGE_SIZE if self._at_end else min(pages * height, PAGE_SIZE)

    def screen(self, top: models.Top, alarm: str, columns: int, height: int) -> list[str]:
        """`alarm` says why the picture is stale, if it is."""
        head = picture.header(top, self._address, columns)
        if alarm:
            head[0] = Line(cells.cut(cells.one_line(alarm), columns), Look.ALARM)
        tables, foot = self._tables_of(top, columns), [self._keys(columns)]
        room = height - len(head) - len(foot)
        if self._section == ALL:
            body = picture.all_sections(tables, room)
        else:
            body, place = self._scrolled(tables[self._section - 1], room - 1, columns)
            foot.insert(0, place)
        if alarm:
            body = [
                line if line.look is Look.HEADING else Line(line.text, Look.FAINT) for line in body
            ]
        lines = [*head, *body, *[Line()] * height][: max(1, height - len(foot))] + foot
        return [line.styled(columns, fill=True) for line in lines[:height]]

    def _open(self, section: int) -> None:
        self._section, self._first, self._pages, self._at_end = section, 0, 0, False

    def _tables_of(self, top: models.Top, columns: int) -> list[Table]:
        if self._laid_out[0] is not top or self._laid_out[1] != columns:
            self._tables = [Table(section, columns) for section in sections(top)]
            self._laid_out = top, columns
        return self._tables

    def _scrolled(self, table: Table, height: int, columns: int) -> tuple[list[Line], Line]:
        section, last = table.section, picture.last_start(table, height)
        first = min(self._first, last)
        if self._pages:
            first += self._pages * picture.one_section(table, first, height)[1]
        self._first, self._pages = last if self._at_end else min(max(0, first), last), 0
        lines, shown = picture.one_section(table, self._first, height)
        end = self._first + shown
        place = f"{self._first + 1}-{end} of {section.count}"
        if end == PAGE_SIZE < section.count:
            place += f"; `{section.the_rest}` lists the rest"
        elif shown < section.count:
            place += "; Up, Down, PgUp, PgDn, Home and End scroll"
        return lines, Line(cells.cut(place * bool(shown), columns))

    def _keys(self, columns: int) -> Line:
        tabs = [f"{number} {name}" for number, name in enumerate(NAMES)]
        shown = [f"[{tab}]" if i == self._section else f" {tab} " for i, tab in enumerate(tabs)]
        for keys in (f"{''.join(shown)} Tab next ", "".join(shown), f"{shown[self._section]} Tab "):
            if len(text := f"{keys} q quit") <= columns:
                return Line(text, Look.STRONG)
        return Line("q quit", Look.STRONG)
