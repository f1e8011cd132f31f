"""Lays out one chart: its lines, its limit and its marks. Pure."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankwatch_protos.v1.timeline_pb2 import Timeline
from rankwatch_server.web.dashboard.charts.scales import Scale, Unit, value_scale

# The lines are drawn in a box of this size, which the page stretches. Text is placed beside it,
# by percentages, and so keeps its size.
WIDTH, HEIGHT = 10_000, 1000
# A limit this many times the highest value would flatten the line, so it is only named.
FAR_LIMIT = 10
# The share of the narrowest chart that one letter of a label takes.
LETTER_SHARE = 0.024
ODD_SHARE = 0.025

Point = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    time: float
    label: str
    details: str
    is_failure: bool


@dataclass(frozen=True)
class PlacedMark:
    mark: Mark
    share: float
    anchor: str = ""
    """The side on which its label touches it. Empty if there is no room for one."""


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    dots: str
    """The points that have no neighbour."""
    readings: str
    """For the script: each point's x and its value in words."""
    latest: str
    least: str | None
    most: str | None
    is_cut_short: bool
    """It ends before the other lines of its chart."""


@dataclass(frozen=True)
class Chart:
    title: str
    values: Scale | None
    """None if no value is finite."""
    lines: Sequence[Line]
    odd: Sequence[tuple[float, bool]]
    """Where a value is not finite, and whether it is minus infinity."""
    limit: str
    limit_share: float | None


def draw(title: str, unit: Unit, lines: Sequence[tuple[str, Timeline]], times: Scale) -> Chart:
    stretches = [
        [list(zip(s.unix_seconds, s.values, strict=True)) for s in timeline.stretches]
        for _, timeline in lines
    ]
    points = [point for line in stretches for stretch in line for point in stretch]
    finite = [value for _, value in points if math.isfinite(value)]
    limits = {timeline.limit for _, timeline in lines} - {0}
    limit = limits.pop() if len(limits) == 1 else 0
    is_near = 0 < limit <= FAR_LIMIT * max(finite, default=0)
    bounds = [*finite, limit] if is_near else finite
    values = value_scale(min(bounds), max(bounds), unit) if finite else None
    end = max(time for time, _ in points)
    return Chart(
        title,
        values,
        [
            _line(name, line, unit, times, values, end)
            for (name, _), line in zip(lines, stretches, strict=True)
        ],
        _odd(points, times),
        unit.write(limit) if limit else "",
        values.share(limit) if values and is_near else None,
    )


def place(marks: Iterable[Mark], times: Scale) -> list[PlacedMark]:
    """Failures and attempts each have a row for their labels, and the latest goes first."""
    placed: list[PlacedMark] = []
    rows: dict[bool, list[Point]] = {True: [], False: []}
    for mark in sorted(marks, key=lambda mark: -mark.time):
        if 0 <= (share := times.share(mark.time)) <= 1:
            placed.append(PlacedMark(mark, share, _claim(rows[mark.is_failure], mark, share)))
    return placed[::-1]


def _claim(taken: list[Point], mark: Mark, share: float) -> str:
    """A failure's label would rather go before it, and an attempt's after."""
    width = LETTER_SHARE * (len(mark.label) + 2)
    sides = [("end", share - width, share), ("start", share, share + width)]
    for anchor, left, right in sides if mark.is_failure else reversed(sides):
        if left >= 0 and right <= 1 and all(right <= a or b <= left for a, b in taken):
            taken.append((left, right))
            return anchor
    return ""


def _line(
    name: str,
    stretches: list[list[Point]],
    unit: Unit,
    times: Scale,
    values: Scale | None,
    end: float,
) -> Line:
    def x(time: float) -> int:
        return round(times.share(time) * WIDTH)

    runs = [
        [f"{x(time)} {round((1 - values.share(value)) * HEIGHT)}" for time, value in run]
        for stretch in stretches
        for is_finite, run in itertools.groupby(stretch, lambda point: math.isfinite(point[1]))
        if is_finite and values
    ]
    points = list(itertools.chain(*stretches))
    finite = [value for _, value in points if math.isfinite(value)]
    return Line(
        name,
        path="".join(f"M{' '.join(run)}" for run in runs if len(run) > 1),
        dots="".join(f"M{run[0]}h0" for run in runs if len(run) == 1),
        readings=";".join("|".join(f"{x(t)}:{_write(v, unit)}" for t, v in s) for s in stretches),
        latest=_write(points[-1][1], unit),
        least=unit.write(min(finite)) if finite else None,
        most=unit.write(max(finite)) if finite else None,
        is_cut_short=points[-1][0] < end,
    )


def _odd(points: list[Point], times: Scale) -> list[tuple[float, bool]]:
    """Those that would cover an earlier one are left out."""
    odd: list[tuple[float, bool]] = []
    for time, value in points:
        share = times.share(time)
        if not math.isfinite(value) and (not odd or abs(share - odd[-1][0]) >= ODD_SHARE):
            odd.append((share, value < 0))
    return odd


def _write(value: float, unit: Unit) -> str:
    if math.isfinite(value):
        return unit.write(value)
    return "NaN" if math.isnan(value) else "-∞" if value < 0 else "∞"
