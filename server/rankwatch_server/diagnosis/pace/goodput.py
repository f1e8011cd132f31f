"""Where a run's time went. Its times are all by its controller's clock."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.v1 import run_pb2 as pb
from rankwatch_protos.v1.journal_pb2 import OUTCOME_RESIZED
from rankwatch_protos.v1.pace_pb2 import Goodput, PaceRecord
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_server.diagnosis.pace.tallies import Reading

# A gap between two words is silence if it is longer than this.
SILENCE_SECONDS = 5.0
MOST_UNKNOWN = 0.05


class Ledger:
    """Keeps an attempt's PaceRecord up to date."""

    def __init__(self, pace: PaceRecord, stalled: float) -> None:
        self._pace = pace
        self._stalled = stalled
        self._moves = 0.0
        self._loose_saving = self._loose_stall = 0.0
        """Since the ranks last moved, and not yet set against each other."""

    def take(
        self, readings: Collection[Reading], stalled: float, period: float, *, in_stall: bool
    ) -> None:
        """`period` is the usual time between two calls."""
        pace, new_stall = self._pace, max(0.0, stalled - self._stalled)
        saved = self._take_readings(readings, new_stall, period) if readings else 0.0
        saving, stall = self._loose_saving + saved, self._loose_stall + new_stall
        explained = min(saving, stall)
        pace.explained_stall_seconds += explained
        saving, stall = saving - explained, stall - explained
        moves = sum(reading.counters.moves for reading in readings)
        if moves != self._moves and not in_stall:
            saving, stall = min(saving, saved), 0.0
        self._loose_saving, self._loose_stall = saving, stall
        self._moves, self._stalled = moves, stalled
        if not pace.HasField("warm_up_seconds"):
            self._end_warm_up(readings, in_stall=in_stall)

    def _take_readings(
        self, readings: Collection[Reading], new_stall: float, period: float
    ) -> float:
        """Returns for how much longer it has now been checkpointing."""
        pace = self._pace
        saving = max(reading.counters.checkpointing for reading in readings)
        saved = max(0.0, saving - pace.checkpointing_seconds)
        pace.checkpointing_seconds += saved
        age = max(reading.age_seconds for reading in readings)
        if age - pace.watched_seconds > SILENCE_SECONDS + 2 * (period - 1):
            pace.unheard_seconds += max(0.0, age - pace.watched_seconds - saved - new_stall)
        pace.watched_seconds = max(pace.watched_seconds, age)
        return saved

    def _end_warm_up(self, readings: Collection[Reading], *, in_stall: bool) -> None:
        pace = self._pace
        if in_stall or not any(reading.counters.moves for reading in readings):
            return
        pace.warm_up_seconds = 0.0
        if any(reading.counters.moves > reading.counters.reports for reading in readings):
            # The first collective came within the last second or so.
            known = pace.watched_seconds - pace.unheard_seconds - pace.checkpointing_seconds
            pace.warm_up_seconds = max(0.0, known - 1)
            pace.explained_stall_seconds = self._stalled


def paused_seconds(pace: PaceRecord, stalled: float) -> float:
    unexplained = max(0.0, stalled - pace.explained_stall_seconds)
    return unexplained + pace.checkpointing_seconds + pace.unheard_seconds


def count_goodput(
    run: pb.Run, attempts: Sequence[AttemptRecord], now: Timestamp | None = None
) -> Goodput:
    """Up to its end, or `now`, or else the last word of it. `attempts` has the oldest first."""
    until = run.end_time if run.HasField("end_time") else now
    start = _seconds(run.create_time)
    end = max(start, _seconds(until) if until else max(map(_last_word, attempts), default=0.0))
    parts: dict[str, float] = defaultdict(float)
    cursor = start

    def advance(moment: float) -> float:
        nonlocal cursor
        before, cursor = cursor, min(max(cursor, moment), end)
        return cursor - before

    for record, following in zip(attempts, [*attempts[1:], None], strict=False):
        attempt = record.attempt
        over = _seconds(attempt.end_time) or (following and _seconds(following.attempt.create_time))
        began = _seconds(attempt.start_time) or over or end
        parts["pending"] += advance(_seconds(record.pace.place_time) or began)
        parts["starting"] += advance(began)
        for name, seconds in _split(record, advance(over or end)).items():
            parts[name] += seconds
    is_done = attempts and run.HasField("end_time")
    parts["starting" if is_done else "pending"] += advance(end)
    goodput = Goodput(total_seconds=end - start)
    for name, seconds in parts.items():
        setattr(goodput, f"{name}_seconds", seconds)
    if end > start and parts["unknown"] <= MOST_UNKNOWN * (end - start):
        goodput.share = parts["training"] / (end - start)
    return goodput


def _split(record: AttemptRecord, seconds: float) -> dict[str, float]:
    """Shares out the time for which an attempt's training functions ran."""
    pace, attempt = record.pace, record.attempt
    unwatched = seconds - pace.watched_seconds
    claims = {
        "checkpointing": pace.checkpointing_seconds,
        "stalled": record.stalled_seconds - pace.explained_stall_seconds,
        "starting": pace.warm_up_seconds,
        "unknown": pace.unheard_seconds + unwatched * (unwatched > SILENCE_SECONDS)
        if pace.HasField("warm_up_seconds")
        else seconds,
    }
    parts = {}
    for name, claim in claims.items():
        parts[name] = min(max(0.0, claim), seconds)
        seconds -= parts[name]
    kept = seconds
    if attempt.state == pb.ATTEMPT_STATE_FAILED or record.ending.outcome == OUTCOME_RESIZED:
        mark = pace.checkpoint
        saved = _seconds(mark.report_time) - _seconds(attempt.start_time)
        kept = min(seconds, max(0.0, saved - mark.paused_seconds - pace.warm_up_seconds))
    return parts | {"training": kept, "redone": seconds - kept}


def _last_word(record: AttemptRecord) -> float:
    attempt = record.attempt
    watched = _seconds(attempt.start_time) + record.pace.watched_seconds
    return max(watched, *map(_seconds, (attempt.create_time, attempt.end_time)))


def _seconds(time: Timestamp) -> float:
    """0 if it is unset."""
    return time.seconds + time.nanos / 1e9
