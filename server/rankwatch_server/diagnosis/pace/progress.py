"""How far and how fast each rank has gone."""

import math
import struct
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from rankwatch_protos.v1.pace_pb2 import Progress
from rankwatch_protos.v1.pulse_pb2 import ACTIVITY_ENDED
from rankwatch_server.diagnosis.pace.cohorts import REPORTS
from rankwatch_server.diagnosis.pace.tallies import LATE_SECONDS, Reading

RATE_SECONDS = 10.0
RATE_STEPS = 3
LARGEST_COUNT = 2**64 - 1
_MARK = struct.Struct("7d")
_START = bytes(_MARK.size)


class _Look(NamedTuple):
    moment: float
    leaders: Mapping[str, int]
    entered: Mapping[int, Mapping[str, int]]

    def lag(self, rank: int, counts: Mapping[str, int]) -> int:
        """Only in groups where it has stood still since. Gloo's counts take in sends for a while,
        so those of ranks that move can drift apart."""
        before, behind = self.entered.get(rank, counts), 0
        for name, count in counts.items():
            if count <= before.get(name, count):
                behind += max(0, self.leaders.get(name, 0) - count)
        return _bounded(behind)


_NO_LOOK = _Look(0.0, {}, {})


class Gauge:
    """Keeps a few readings of each rank. Figures are worked out only when they are asked for."""

    def __init__(self) -> None:
        self._known: dict[int, Reading] = {}
        """The last word of each rank that was ever heard."""
        self._heard: Mapping[int, Reading] = {}
        self._marks: deque[Mapping[int, bytes]] = deque([{}], 2)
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
        rhythm = next((reading.rhythm_seconds for reading in readings.values()), 0.0)
        if readings and moment - self._marked >= max(RATE_SECONDS, RATE_STEPS * rhythm):
            self._marks.append({rank: _mark(reading) for rank, reading in readings.items()})
            self._marked = moment

    def now(self, rank: int) -> Progress | None:
        reading = self._heard.get(rank)
        if reading is None or not reading.is_fresh or reading.activity == ACTIVITY_ENDED:
            return self.overall(rank)
        progress = self._describe(rank, reading, self._marks[0].get(rank, _START))
        progress.current, progress.activity = True, reading.activity
        return progress

    def overall(self, rank: int) -> Progress | None:
        reading = self._known.get(rank)
        if reading is None or _is_only_a_greeting(reading):
            return None
        return self._describe(rank, reading, _START)

    def _describe(self, rank: int, last: Reading, mark: bytes) -> Progress:
        new, progress = last.counters, Progress()
        seconds, reports, loading, reporting, saving, waiting, before = _MARK.unpack(mark)
        progress.report_count = int(new.reports)
        if last.is_counted:
            progress.collective_count = count = _bounded(sum(last.entered.values()))
        # A silent hook's counts are those of up to a second before it fell silent.
        if last.is_fresh or last.activity == ACTIVITY_ENDED:
            earlier = self._earlier[rank] or _NO_LOOK
            progress.report_lag = _bounded(earlier.leaders.get(REPORTS, 0) - int(new.reports))
            if last.is_counted:
                progress.collective_lag = earlier.lag(rank, last.entered)
        if (seconds := new.seconds - seconds) < 1:
            return progress
        progress.reports_per_second = max(0.0, new.reports - reports) / seconds
        shares = progress.shares
        shares.loading = _share(new.loading - loading, seconds)
        shares.reporting = _share(new.reporting - reporting, seconds)
        shares.checkpointing = _share(new.checkpointing - saving, seconds)
        if last.is_counted:
            progress.collectives_per_second = max(0, count - before) / seconds
            shares.waiting = _share(new.waiting - waiting, seconds)
        return progress


def _is_only_a_greeting(reading: Reading) -> bool:
    """A rank that ends within a second may be heard only before it has done anything."""
    has_begun = reading.age_seconds >= 1 or reading.counters.moves or any(reading.entered.values())
    return not has_begun and reading.activity != ACTIVITY_ENDED


def _mark(reading: Reading) -> bytes:
    """What rates are counted from, packed since thousands of ranks have two each."""
    it, collectives = reading.counters, sum(reading.entered.values())
    times = it.loading, it.reporting, it.checkpointing, it.waiting
    return _MARK.pack(it.seconds, it.reports, *times, collectives)


def _bounded(count: int) -> int:
    return 0 if count <= 0 else min(count, LARGEST_COUNT)


def _share(part: float, seconds: float) -> float:
    return 0.0 if part <= 0 else min(part / seconds, 1.0)
