"""Where a value or a time goes on a chart, and the round ticks beside it. Pure."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal

from rankwatch_protos.clock import LATEST_SECONDS
from rankwatch_protos.wording.text import number
from rankwatch_protos.wording.units import UNITS, format_bytes

VALUE_STEPS = 4
TIME_STEPS = 5
# Values that differ by less than this share would need ticks too long to read.
NARROWEST = Decimal("0.002")
LARGEST = Decimal(sys.float_info.max)
SMALLEST = Decimal("1e-300")
SHORTEST_SECONDS = 8
MINUTE, HOUR, DAY = 60, 3600, 86400
TICK_STEPS = (
    *(2, 5, 10, 15, 30),
    *(count * MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 4, 7, 14, 28)),
)


@dataclass(frozen=True)
class Unit:
    write: Callable[[float], str]
    tick_suffix: str = ""
    is_bytes: bool = False
    from_zero: bool = True
    least_top: float = 0.0
    """The scale reaches at least this high."""


def _write_plain(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else number(value)


def _write_cores(cores: float) -> str:
    count = number(round(cores, 2))
    return f"{count} core" + "s" * (count != "1")


PLAIN = Unit(_write_plain, from_zero=False)
BYTES = Unit(format_bytes, is_bytes=True, least_top=1 << 20)
CORES = Unit(_write_cores, least_top=1)
PERCENT = Unit(lambda percent: f"{percent:.0f}%", "%", least_top=100)
CELSIUS = Unit(lambda degrees: f"{degrees:.0f} °C", " °C", from_zero=False)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    step: float
    ticks: tuple[tuple[float, str], ...]

    def share(self, value: float) -> float:
        """0 at `low` and 1 at `high`. By halves, since a difference of two floats can overflow."""
        return (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)


def value_scale(least: float, most: float, unit: Unit) -> Scale:
    low, high = _bounds(least, most, unit)
    power = min(max(0, int(high).bit_length() - 1) // 10, len(UNITS) - 1) if unit.is_bytes else 0
    size, suffix = 1024**power, f" {UNITS[power]}" if unit.is_bytes else unit.tick_suffix
    step = _round_step((high - low) / size / VALUE_STEPS)
    first, last = math.floor(low / size / step), math.ceil(high / size / step)
    marks = [count * step for count in range(first, last + 1)]
    largest = max(map(abs, marks))
    ticks = tuple(
        (float(mark * size), _write_tick(mark, largest) + suffix)
        for mark in marks
        if abs(mark * size) <= LARGEST
    )
    ends = min(least, ticks[0][0]), max(most, ticks[-1][0])
    return Scale(*ends, float(step * size), ticks)


def time_scale(start: float, end: float) -> Scale:
    """The ticks are round in UTC. The page's script sets them anew in the reader's zone."""
    end = min(end, LATEST_SECONDS)
    missing = max(0.0, SHORTEST_SECONDS - (end - start))
    start, end = start - missing / 2, end + missing / 2
    least = (end - start) / TIME_STEPS
    step = next((s for s in TICK_STEPS if s >= least), math.ceil(least / DAY) * DAY)
    times = range(math.ceil(start / step) * step, math.floor(end) + 1, step)
    return Scale(start, end, step, tuple((time, _write_time(time, step)) for time in times))


def _bounds(least: float, most: float, unit: Unit) -> tuple[Decimal, Decimal]:
    low, high = Decimal(repr(least)), Decimal(repr(most))
    if unit.from_zero:
        return min(low, Decimal(0)), max(high, Decimal(unit.least_top))
    size = max(abs(low), abs(high))
    if size < SMALLEST:
        return Decimal(-1 if low < 0 else 0), Decimal(1)
    if low == high:
        return low - size / 10, high + size / 10
    missing = max(Decimal(0), size * NARROWEST - (high - low))
    return low - missing / 2, high + missing / 2


def _round_step(least: Decimal) -> Decimal:
    steps = (Decimal(digits).scaleb(least.adjusted()) for digits in ("1", "2", "2.5", "5", "10"))
    return next(step for step in steps if step >= least)


def _write_tick(value: Decimal, largest: Decimal) -> str:
    """All the ticks of an axis are written in the way that suits its largest."""
    if not value:
        return "0"
    if not -3 <= (digits := largest.adjusted()) < 15:
        return f"{value.normalize():e}".replace("e+", "e")
    thousands = digits // 3 if digits > 3 else 0
    return f"{value.scaleb(-3 * thousands).normalize():f}" + ("", *"kMGT")[thousands]


def _write_time(time: int, step: int) -> str:
    moment = datetime.fromtimestamp(time, timezone.utc)
    if step >= DAY or (step >= HOUR and time % DAY == 0):
        return f"{moment:%b} {moment.day}"
    return f"{moment:%H:%M:%S}" if step < MINUTE else f"{moment:%H:%M}"
