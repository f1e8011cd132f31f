"""How far and how fast each rank has gone."""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from rankwatch_protos.v1.pace_pb2 import Progress
from rankwatch_protos.v1.pulse_pb2 import ACTIVITY_ENDED, Pulse
from rankwatch_server.diagnosis.pace.cohorts import REPORTS
from rankwatch_server.diagnosis.pace.tallies import LATE_SECONDS, Counters, Reading

RATE_SECONDS = 10.0
RATE_STEPS = 3
LARGEST_COUNT = 2**64 - 1
_NO_PULSE = Pulse()
_START = Counters(*[0.0] * len(Counters._fields))


class _Look(NamedTuple):
    moment: float
    leaders: Mapping[str, int]
    entered: Mapping[int, Mapping[str, int]]

    def lag(self, rank: int, counts: Mapping[str, int]) -> int:
        """Only in groups where it has stood still since. Gloo's counts take in sends for a while,
        so those of ranks that move can drift apart."""
        before = self.entered.get(rank, {})
        stood = (name for name, count in counts.items() if count <= before.get(name, count))
        return _bounded(sum(max(0, self.leaders.get(name, 0) - counts[name]) for name in stood))


class Gauge:
    """Keeps a few readings of each rank. Figures are worked out only when they are asked for."""

    def __init__(self) -> None:
        self._known: dict[int, Reading] = {}
        """The last word of each rank that was ever heard."""
        self._heard: Mapping[int, Reading] = {}
        self._marks: deque[Mapping[int, Reading]] = deque([{}], 2)
        self._marked = -math.inf
        self._looks: deque[_Look] = deque()
        self._earlier: dict[int, _Look | None] = {}

    def take(
        self, readings: Mapping[int, Reading], leaders: Mapping[str, int], moment: float
    ) -> None:
        self._heard = readings
        self._known.update(readings)
        # Words are of different ages, so a rank is held against what the others said a while ago.
        looks = self._looks
        looks.append(_Look(moment, leaders, {rank: r.entered for rank, r in readings.items()}))
        while len(looks) > 1 and moment - looks[1].moment >= LATE_SECONDS:
            looks.popleft()
        is_old = moment - looks[0].moment >= LATE_SECONDS
        self._earlier.update(dict.fromkeys(readings, looks[0] if is_old else None))
        rhythm = next((reading.pulse.beat.rhythm_seconds for reading in readings.values()), 0.0)
        if readings and moment - self._marked >= max(RATE_SECONDS, RATE_STEPS * rhythm):
            # Of a mark only the counts are read, and pulses take much memory.
            self._marks.append({rank: Reading(*r[:2], _NO_PULSE) for rank, r in readings.items()})
            self._marked = moment

    def now(self, rank: int) -> Progress | None:
        reading = self._heard.get(rank)
        if reading is None or not _is_fresh(reading) or _has_ended(reading):
            return self.overall(rank)
        progress = self._describe(rank, reading, self._marks[0].get(rank))
        progress.current, progress.activity = True, reading.pulse.beat.activity
        return progress

    def overall(self, rank: int) -> Progress | None:
        reading = self._known.get(rank)
        return self._describe(rank, reading, None) if reading else None

    def _describe(self, rank: int, last: Reading, first: Reading | None) -> Progress:
        new, old = last.counters, first.counters if first else _START
        beat, seconds, count = last.pulse.beat, new.seconds - old.seconds, _collectives(last)
        progress = Progress(report_count=beat.report_count, collective_count=count)
        # A silent hook's counts are those of up to a second before it fell silent.
        if _is_fresh(last) or _has_ended(last):
            earlier = self._earlier[rank] or _Look(0.0, {}, {})
            progress.report_lag = _bounded(earlier.leaders.get(REPORTS, 0) - beat.report_count)
            if count is not None:
                progress.collective_lag = earlier.lag(rank, last.entered)
        if seconds < 1:
            return progress
        progress.reports_per_second = max(0.0, new.reports - old.reports) / seconds
        shares = progress.shares
        shares.loading = _share(new.loading - old.loading, seconds)
        shares.reporting = _share(new.reporting - old.reporting, seconds)
        shares.checkpointing = _share(new.checkpointing - old.checkpointing, seconds)
        if count is not None:
            before = sum(first.entered.values()) if first else 0
            progress.collectives_per_second = max(0, count - before) / seconds
            shares.waiting = _share(new.waiting - old.waiting, seconds)
        return progress


def _collectives(reading: Reading) -> int | None:
    return None if reading.pulse.beat.groups_error else _bounded(sum(reading.entered.values()))


def _is_fresh(reading: Reading) -> bool:
    return reading.pulse.silent_seconds < LATE_SECONDS


def _has_ended(reading: Reading) -> bool:
    return reading.pulse.beat.activity == ACTIVITY_ENDED


def _bounded(count: int) -> int:
    return min(max(count, 0), LARGEST_COUNT)


def _share(part: float, seconds: float) -> float:
    return min(max(part / seconds, 0.0), 1.0)
