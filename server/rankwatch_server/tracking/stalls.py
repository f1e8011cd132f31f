"""Notices when a run stops moving, and stores that as its attempt's stall."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from rankwatch_protos.clock import now
from rankwatch_protos.v1.journal_pb2 import OUTCOME_SUCCEEDED
from rankwatch_protos.v1.node_pb2 import NODE_STATE_STALE, Node
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_protos.v1.stall_pb2 import STALL_KIND_UNSEEN, Stall
from rankwatch_server.diagnosis.absences.proof import seconds_between
from rankwatch_server.diagnosis.blame import has_died
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.exceptions import timed_out
from rankwatch_server.diagnosis.stalls import has_failed
from rankwatch_server.diagnosis.stalls.effort import STUCK, Meter, measure
from rankwatch_server.diagnosis.stalls.sights import (
    GLIMPSE_SECONDS,
    View,
    has_a_pause,
    longest_glimpse,
    look,
)
from rankwatch_server.diagnosis.stalls.survey import glimpse_of, survey_parting, survey_stall
from rankwatch_server.placement.cluster import Cluster
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.looks import period

# Storing has the whole run derived again, so new figures alone are stored ever more rarely.
REFRESH_GROWTH = 1.5
LONGEST_REFRESH_SECONDS = 30.0
# A rank that times out is seen to move before its error is heard of.
GLIMPSE_KEPT_SECONDS = 5.0
# Samples come at uneven times, so a wait can seem to grow shorter by this much.
SHRINK_SECONDS = 3.0
# A close look at every rank is taken less often in a large run.
RANKS_A_SECOND = 4096
LONGEST_GAP_SECONDS = 3
# A wait that begins this soon after a node's silence is taken to follow from it.
PARTING_SECONDS = 15.0


@dataclass
class _Memory:
    attempt: int
    meters: dict[int, Meter] = field(default_factory=dict)
    glimpsed_at: float = 0.0
    next_look: float = 0.0
    turn: int = 0


class StallWatch:
    def __init__(self) -> None:
        self._memories: dict[str, _Memory] = {}

    def watch(
        self, tracked: TrackedRun, case: Case, cluster: Cluster | None, moment: float
    ) -> bool:
        """Called about once a second for a run that has not ended. Returns whether it changed."""
        if (attempt := tracked.latest) is None:
            return False
        memory = self._recall(attempt.record)
        if moment < memory.next_look:
            return False
        timeout = case.job.job.spec.recovery.hang_timeout_seconds
        silence = _shortest_silence(attempt.record)
        # While a node is silent, the shortest wait is worth a look.
        longest = GLIMPSE_SECONDS if silence else longest_glimpse(timeout)
        if not (attempt.record.HasField("stall") or _has_a_pause(case, memory, longest)):
            memory.meters = {}
            _keep_glimpse(attempt, memory, None, moment)
            return False
        if not _is_training(case) or (view := look(case)).is_ending:
            return False
        memory.next_look = moment + min(len(case.workers) // RANKS_A_SECOND, LONGEST_GAP_SECONDS)
        has_moved = _has_moved(attempt.record.stall, view)
        memory.meters = measure(view, case.nodes, {} if has_moved else memory.meters)
        is_open = attempt.record.HasField("stall") and not has_moved
        stall = survey_stall(view, memory.meters, timeout, is_open=is_open)
        if stall is None and silence and (parting := survey_parting(view, memory.meters)):
            stall = parting if silence - parting.seconds < PARTING_SECONDS else None
        if (stall is None or stall.kind == STALL_KIND_UNSEEN) and _is_hidden(view, case):
            return False
        if (glimpse := stall or glimpse_of(view, memory.meters)) is not None:
            glimpse.start_time.FromMicroseconds(now().ToMicroseconds() - int(glimpse.seconds * 1e6))
        changed = _store(attempt, stall)
        _keep_glimpse(attempt, memory, glimpse, moment)
        return changed

    def keep_only(self, run_ids: Collection[str]) -> None:
        """Forgets the runs that have settled."""
        self._memories = {key: kept for key, kept in self._memories.items() if key in run_ids}

    def _recall(self, record: AttemptRecord) -> _Memory:
        """After a restart of the server, a stall's clock goes on from where it was stored."""
        run_id, number, stall = record.attempt.run_id, record.attempt.number, record.stall
        if run_id not in self._memories or self._memories[run_id].attempt != number:
            ranks = (*stall.culprit_ranks, *stall.waiting_ranks)
            meters = {rank: Meter(stall.stuck_seconds) for rank in ranks}
            self._memories[run_id] = _Memory(number, meters)
        return self._memories[run_id]


def catch_up_stall(attempt: TrackedAttempt) -> None:
    """Called before each derivation, since an attempt can end between two watches."""
    record, glimpse = attempt.record, attempt.glimpse
    if record.HasField("stall"):
        if record.HasField("ending") or any(map(has_failed, attempt.workers.values())):
            _refresh(attempt)
        if record.ending.outcome == OUTCOME_SUCCEEDED:
            record.ClearField("stall")
    elif glimpse is not None and any(
        timed_out(each.worker.exception) or has_died(each) for each in attempt.workers.values()
    ):
        record.stall.CopyFrom(glimpse)


def _has_a_pause(case: Case, memory: _Memory, longest: float) -> bool:
    """A large run's parts take turns, and one that has a pause keeps the turn."""
    turns = min(period(len(case.workers), RANKS_A_SECOND), 1 + LONGEST_GAP_SECONDS)
    size = math.ceil(len(case.workers) / turns)
    start = memory.turn % turns * size
    found = has_a_pause(replace(case, workers=case.workers[start : start + size]), longest)
    memory.turn += not found
    return found


def _shortest_silence(record: AttemptRecord) -> float:
    """Of the nodes that may be down or cut off. 0 for none."""
    silences = (
        seconds_between(each.last_sample.last_seen_time, now())
        for each in record.absences
        if each.silent and not (each.hung_up or each.vouched or each.HasField("return_time"))
    )
    return min(silences, default=0.0)


def _is_training(case: Case) -> bool:
    has_begun = case.attempt.attempt.HasField("start_time")
    is_over = case.stopped or case.attempt.HasField("ending") or any(map(has_failed, case.workers))
    return has_begun and not is_over


def _keep_glimpse(
    attempt: TrackedAttempt, memory: _Memory, glimpse: Stall | None, moment: float
) -> None:
    if glimpse is not None:
        attempt.glimpse, memory.glimpsed_at = glimpse, moment
    elif moment - memory.glimpsed_at > GLIMPSE_KEPT_SECONDS:
        attempt.glimpse = None


def _is_hidden(view: View, case: Case) -> bool:
    """Silence does not end a stall. One that is no hang is let go once the node is lost."""
    stored = case.attempt.stall
    if _has_moved(stored, view):
        return False
    unseen = set(view.unseen_ranks).intersection([*stored.culprit_ranks, *stored.waiting_ranks])
    homes = (w.worker.node_id for w in case.workers if w.worker.world_rank in unseen)
    may_return = any(case.nodes.get(key, Node()).state == NODE_STATE_STALE for key in homes)
    return bool(unseen) and (stored.hung or may_return)


def _has_moved(stall: Stall, view: View) -> bool:
    ranks = {*stall.culprit_ranks, *stall.waiting_ranks}
    stills = [s.still_seconds for s in view.sights if s.rank in ranks and not s.returned]
    return bool(stills) and max(stills) < stall.seconds - SHRINK_SECONDS


def _store(attempt: TrackedAttempt, stall: Stall | None) -> bool:
    record, stored = attempt.record, attempt.record.stall
    if stall is None or stall.seconds < stored.seconds - SHRINK_SECONDS:
        if not record.HasField("stall"):
            return False
        _refresh(attempt)
        record.ClearField("stall")
        if stall is None:
            return True
    if record.HasField("stall"):
        stall.number = stored.number
        stall.start_time.CopyFrom(stored.start_time)
        due = min(stored.seconds * REFRESH_GROWTH, stored.seconds + LONGEST_REFRESH_SECONDS)
        if stall.seconds < due and _outline(stall) == _outline(stored):
            return False
    else:
        stall.number = record.stall_count = record.stall_count + 1
    record.stalled_seconds += stall.seconds - record.stall.seconds
    record.stall.CopyFrom(stall)
    return True


def _refresh(attempt: TrackedAttempt) -> None:
    """Brings the stored stall's figures up to the last look."""
    record, latest = attempt.record, attempt.glimpse
    if latest is not None and latest.number == record.stall.number:
        record.stalled_seconds += latest.seconds - record.stall.seconds
        record.stall.CopyFrom(latest)


def _outline(stall: Stall) -> tuple[object, ...]:
    ways = [(each.effort.work in STUCK, each.stopped, each.silent) for each in stall.culprits]
    calls = [stand.call.operation for stand in stall.waiters]
    return stall.kind, stall.hung, list(stall.culprit_ranks), ways, calls
