"""What each rank has counted, and the same without its pauses.

Every figure is a difference between two of one rank's own counters, so no clocks are compared.
"""

import functools
import itertools
import math
from array import array
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

from rankwatch_protos.v1.pulse_pb2 import Activity, Pulse

# Samples come about once a second, so that is the shortest block.
BLOCK_SECONDS = 0.9
PAUSE_FACTOR = 2.5
# A long block is no pause if it is this one of a kind among the recent ones.
RECURRENCE = 3
RECENT_BLOCKS = 32
# By how much the age of a rank's word varies while its node is heard.
LATE_SECONDS = 3.0
FINE_BLOCKS = 40
COARSE_STRIDE = 8
COARSE_BLOCKS = 12
ABSURD_SECONDS = 1e10
# A tally has whole milliseconds or counts, which wrap around. That halves a large run's history.
WRAP = (1 << 32) - 1
COUNTS = ("moves", "reports")


class Counters(NamedTuple):
    """One rank's, since its training function began."""

    seconds: float
    working: float
    """Computing or loading."""
    loading: float
    waiting: float
    """In collectives."""
    reporting: float
    checkpointing: float
    delayed: float
    """Ready to run, and without a core."""
    moves: float
    """Collectives that have ended, and reports."""
    reports: float


class Reading(NamedTuple):
    counters: Counters
    entered: Mapping[str, int]
    """Collectives, by process group. Empty if they can't be counted."""
    is_counted: bool
    is_fresh: bool
    activity: Activity.ValueType
    age_seconds: float
    """Of its training function."""
    rhythm_seconds: float


def read(pulse: Pulse) -> Reading | None:
    beat = pulse.beat
    spent, reports, counts, moves = beat.spent, beat.report_count, [], 0
    is_counted, silence, uptime = not beat.groups_error, pulse.silent_seconds, beat.uptime_seconds
    for group in beat.groups if is_counted else ():
        counts.append((group.name, group.entered))
        moves += group.completed
    loading, waiting = spent.loading_seconds, spent.collective_seconds
    reporting, saving = spent.reporting_seconds, spent.checkpointing_seconds
    working = spent.computing_seconds + loading
    seconds = working + waiting + reporting + saving
    delayed = pulse.run_delay_seconds
    counters = Counters(
        seconds, working, loading, waiting, reporting, saving, delayed, moves + reports, reports
    )
    is_sane = 0 <= seconds + delayed + uptime < ABSURD_SECONDS and min(counters) >= 0
    if not (is_sane and pulse.HasField("beat")):
        return None
    is_fresh, age, entered = silence < LATE_SECONDS, uptime + silence, _shared(*counts)
    return Reading(counters, entered, is_counted, is_fresh, beat.activity, age, beat.rhythm_seconds)


@functools.lru_cache(256)
def _shared(*counts: tuple[str, int]) -> Mapping[str, int]:
    """Ranks that keep step have the same counts, and those of three looks are held."""
    return dict(counts)


class Tally(NamedTuple):
    """Sums over the blocks so far, each by rank. Read them through a Span."""

    seconds: Sequence[int]
    working: Sequence[int]
    loading: Sequence[int]
    waiting: Sequence[int]
    reporting: Sequence[int]
    checkpointing: Sequence[int]
    delayed: Sequence[int]
    moves: Sequence[int]
    reports: Sequence[int]


class Span:
    """The time between two tallies."""

    def __init__(self, first: Tally, last: Tally) -> None:
        self._first, self._last = first, last

    def total(self, name: str, ranks: Sequence[int]) -> float:
        first, last = getattr(self._first, name), getattr(self._last, name)
        return float(sum([last[rank] - first[rank] & WRAP for rank in ranks]) / _units(name))

    def rate(self, name: str, ranks: Sequence[int]) -> float:
        """For each of their seconds: a share, if it is a time."""
        seconds = self.total("seconds", ranks)
        return self.total(name, ranks) / seconds if seconds else 0.0

    def rates(self, name: str) -> dict[int, float]:
        """By rank, for those that were heard for most of the time."""
        first, last = getattr(self._first, name), getattr(self._last, name)
        times = [b - a & WRAP for a, b in zip(self._first.seconds, self._last.seconds, strict=True)]
        enough, scale = max(times) / 2, _units("seconds") / _units(name)
        heard = (pair for pair in enumerate(times) if pair[1] > enough)
        return {rank: scale * (last[rank] - first[rank] & WRAP) / time for rank, time in heard}


class Blocks:
    """Cuts an attempt into blocks, each at least a second long and ending when most ranks move.

    A stall, a checkpoint or a slow first step is therefore one long block, and is left out.
    """

    def __init__(self, size: int) -> None:
        nothing = Tally(*[[0] * size] * len(Tally._fields))
        self.fine = deque([nothing], FINE_BLOCKS + 1)
        self.coarse = deque([nothing], COARSE_BLOCKS + 1)
        self.count = 0
        self._size = size
        self._opening: dict[int, Counters] = {}
        self._opened = -math.inf
        self._lengths: deque[float] = deque(maxlen=RECENT_BLOCKS)
        self._kept: deque[float] = deque(maxlen=FINE_BLOCKS)

    def take(self, readings: Mapping[int, Reading], moment: float) -> Generator[None, None, bool]:
        """Yields after each pass over the ranks, and returns whether a block was added."""
        length, opening = moment - self._opened, self._opening
        if length < BLOCK_SECONDS:
            return False
        closing = {rank: reading.counters for rank, reading in readings.items()}
        moved = sum(c.moves > (opening[r].moves if r in opening else 0) for r, c in closing.items())
        if 2 * moved <= len(closing):
            return False
        self._opening, self._opened = closing, moment
        if not opening or self._is_pause(length):
            return False
        yield
        yield from self._add(opening, closing, length)
        return True

    def last(self, count: int) -> Span:
        """The latest blocks, or as many as there are."""
        return Span(self.fine[max(0, len(self.fine) - 1 - count)], self.fine[-1])

    def lasting(self, seconds: float) -> Span | None:
        """The fewest latest blocks that are this long, if there are enough."""
        totals = enumerate(itertools.accumulate(self._kept), 1)
        return next((self.last(count) for count, total in totals if total >= seconds), None)

    def _is_pause(self, length: float) -> bool:
        self._lengths.append(length)
        return length > PAUSE_FACTOR * sorted(self._lengths)[-RECURRENCE:][0]

    def _add(
        self, opening: Mapping[int, Counters], closing: Mapping[int, Counters], length: float
    ) -> Iterator[None]:
        unheard = (0.0,) * len(Tally._fields)
        before: list[Sequence[float]] = [unheard] * self._size
        after = list(before)
        for rank, new in closing.items():
            old = opening.get(rank)
            # A word that is long overdue covers pauses too.
            is_timely = old and 0 < new.seconds - old.seconds < length + LATE_SECONDS
            if old and is_timely and 0 <= rank < self._size:
                before[rank], after[rank] = old, new
        columns = []
        for index, sums in enumerate(self.fine[-1]):
            yield
            columns.append(_raised(index, sums, before, after))
        tally = Tally._make(columns)
        self.count += 1
        self._kept.appendleft(length)
        self.fine.append(tally)
        if self.count % COARSE_STRIDE == 0:
            self.coarse.append(tally)


def _units(name: str) -> int:
    return 1 if name in COUNTS else 1000


def _raised(
    column: int,
    sums: Sequence[int],
    before: Sequence[Sequence[float]],
    after: Sequence[Sequence[float]],
) -> Sequence[int]:
    units = _units(Tally._fields[column])
    rises = [new[column] - old[column] for old, new in zip(before, after, strict=True)]
    if not any(rises):
        return sums
    pairs = zip(sums, rises, strict=True)
    return array("I", [s + round(units * rise) & WRAP if rise > 0 else s for s, rise in pairs])
