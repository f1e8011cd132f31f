"""Puts the sections on a screen of a given size. No I/O."""

import sys
from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.text import UNKNOWN, clock
from rankwatch.cli.top import cells
from rankwatch.cli.top.sections import sections, share
from rankwatch.cli.top.style import Line, Look
from rankwatch.cli.top.table import Table
from rankwatch_protos.wording.text import plural


def still(top: models.Top, address: str, columns: int, height: int | None) -> list[str]:
    head = header(top, address, columns)
    room = sys.maxsize if height is None else height - len(head)
    body = all_sections([Table(section, columns) for section in sections(top)], room)
    return [line.styled(columns, fill=sys.stdout.isatty()) for line in head + body]


def header(top: models.Top, address: str, columns: int) -> list[Line]:
    time = clock(top.create_time)
    title = cells.cut(f"rankwatch top  {cells.one_line(address)}", columns - len(time) - 2)
    lines = [Line(cells.pad(title, columns - len(time)) + time, Look.STRONG)]
    for part in _totals(top):
        if len(lines) > 1 and len(joined := f"{lines[-1].text} | {part}") <= columns:
            lines[-1] = Line(joined)
        else:
            lines.append(Line(part))
    return lines


def all_sections(tables: Sequence[Table], height: int) -> list[Line]:
    """As roomy as fits: with whole texts, then with space between sections, then with neither."""
    counts = [len(table.section.rows) for table in tables]
    if sum(counts) + 2 * len(tables) <= height:
        whole = _stack(tables, counts, spaced=True, whole=True)
        return whole if len(whole) <= height else _stack(tables, counts, spaced=True)
    spaced = height >= 6 * len(tables)
    return _stack(tables, _share_out(tables, height - len(tables) * (1 + spaced)), spaced=spaced)


def one_section(table: Table, first: int, height: int) -> tuple[list[Line], int]:
    """From the row with the index `first`. Returns the lines, and how many rows they hold."""
    lines: list[Line] = []
    shown = 0
    for index in range(first, len(table.section.rows)):
        more = table.lines(index, whole=True, advice=True)
        if shown and len(lines) + len(more) >= height:
            break
        lines, shown = lines + more, shown + 1
    return [table.heading(shown), *lines], shown


def last_start(table: Table, height: int) -> int:
    """The index of the first row when the section is scrolled to its end."""
    taken, last = 0, len(table.section.rows) - 1
    for index in range(last, -1, -1):
        taken += len(table.lines(index, whole=True, advice=True))
        if taken >= height:
            return min(index + 1, last)
    return 0


def _stack(
    tables: Sequence[Table], counts: Sequence[int], *, spaced: bool, whole: bool = False
) -> list[Line]:
    lines = []
    for table, count in zip(tables, counts, strict=True):
        lines += [*[Line()] * spaced, table.heading(count)]
        lines += [line for index in range(count) for line in table.lines(index, whole=whole)]
    return lines


def _share_out(tables: Sequence[Table], room: int) -> list[int]:
    """Each section gets a row in turn. After its first, a marked row goes twice as soon."""
    turns = sorted(
        (index if row.look is not Look.PLAIN else 2 * index, place)
        for place, table in enumerate(tables)
        for index, row in enumerate(table.section.rows)
    )
    taken = [place for _, place in turns[: max(0, room)]]
    return [taken.count(place) for place in range(len(tables))]


def _totals(top: models.Top) -> list[str]:
    totals = top.cluster.totals if top.cluster else None
    if totals is None:
        return []
    nodes = [f"{plural(totals.online_count, 'node')} online"]
    nodes += _some(totals.silent_count, "SILENT") + _some(totals.unwatched_count, "with no agent")
    memory = totals.memory
    parts = [
        ", ".join(nodes),
        f"memory {share(memory.used_bytes, memory.total_bytes) if memory else UNKNOWN}",
    ]
    if (gpus := totals.gpus) and top.gpu_count:
        busy = f"{share(gpus.utilization_percent, 100)} busy"
        ill = _some(gpus.unhealthy_count, "UNHEALTHY") + _some(gpus.unknown_count, "unknown")
        parts.append(", ".join([plural(top.gpu_count, "GPU"), busy, *ill]))
    return [*parts, f"{plural(top.run_count, 'run')}, {plural(top.rank_count, 'rank')}"]


def _some(count: int, words: str) -> list[str]:
    return [f"{count} {words}"] if count else []
