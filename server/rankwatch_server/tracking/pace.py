"""Follows how fast each rank goes, and where each run's time goes."""

import copy
from collections.abc import Collection, Mapping

from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.clock import LATEST_SECONDS, now
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.pace_pb2 import Goodput, Progress
from rankwatch_protos.v1.records_pb2 import AttemptRecord, WorkerRecord
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.pace.goodput import count_goodput, paused_seconds
from rankwatch_server.placement.cluster import Cluster
from rankwatch_server.store.rows import microseconds
from rankwatch_server.tracking import run_state
from rankwatch_server.tracking.family import TrackedRun
from rankwatch_server.tracking.looks import Look, any_of, finish
from rankwatch_server.tracking.pace_attempt import AttemptPace, stalled_seconds


class PaceWatch:
    def __init__(self) -> None:
        self._attempts: dict[str, AttemptPace] = {}
        """By run, its latest while that runs."""
        self._nodes: Mapping[str, Node] = {}

    def watch(
        self, tracked: TrackedRun, case: Case, cluster: Cluster | None, moment: float
    ) -> Look:
        """Begun about once a second for a run that has not ended."""
        self._nodes, attempt, run_id = case.nodes, tracked.latest, tracked.record.run.id
        changed = self._let_go(tracked, moment)
        if attempt is None or not attempt.workers or run_state.is_over(tracked, attempt):
            return changed
        if run_id not in self._attempts:
            if not attempt.record.attempt.HasField("start_time"):
                return changed
            self._attempts[run_id], changed = AttemptPace(tracked, attempt), True
        if moment < (pace := self._attempts[run_id]).next_look:
            return changed
        # How ranks wait while they end is not how they trained.
        is_whole = not case.stopped and not (yield from any_of(_has_ended_or_raised, case.workers))
        return (yield from pace.take(case, moment, judge=is_whole)) or changed

    def keep_only(self, run_ids: Collection[str]) -> None:
        """Forgets the runs that have settled."""
        self._attempts = {key: pace for key, pace in self._attempts.items() if key in run_ids}

    def catch_up(self, tracked: TrackedRun, moment: float) -> None:
        """Called after each derivation, before the run is saved."""
        for report in tracked.new_reports:
            if report.checkpoint_path and report.attempt in tracked.attempts:
                attempt = tracked.attempts[report.attempt]
                pace = attempt.record.pace
                pace.checkpoint.report_time.CopyFrom(report.report_time)
                pace.checkpoint.paused_seconds = paused_seconds(pace, stalled_seconds(attempt))
        self._let_go(tracked, moment)
        run = tracked.record.run
        if run.state in run_state.ENDED:
            run.goodput.CopyFrom(count_goodput(run, _records(tracked)))
        else:
            run.ClearField("goodput")

    def progress(self, run_id: str, attempt: int, rank: int) -> Progress | None:
        """Newer than what is stored, while the attempt runs."""
        pace = self._attempts.get(run_id)
        if pace is None or pace.attempt.record.attempt.number != attempt:
            return None
        record = pace.attempt.workers.get(rank)
        has_exited = record is not None and record.worker.HasField("exit")
        return pace.gauge.overall(rank) if has_exited else pace.gauge.now(rank)

    def _let_go(self, tracked: TrackedRun, moment: float) -> bool:
        """Stores the last word of an attempt that has ended."""
        pace = self._attempts.get(tracked.record.run.id)
        if pace is None or not run_state.is_over(tracked, pace.attempt):
            return False
        case = Case(workers=pace.attempt.in_rank_order(), nodes=self._nodes)
        finish(pace.take(case, moment, judge=False))
        finish(pace.store())
        del self._attempts[tracked.record.run.id]
        return True


def goodput_so_far(tracked: TrackedRun, nodes: Mapping[str, Node]) -> Goodput:
    run, records = tracked.record.run, _records(tracked)
    if tracked.latest is not None:
        records[-1] = copy.copy(records[-1])
        records[-1].stalled_seconds = stalled_seconds(tracked.latest)
    return count_goodput(run, records, _clock_of(nodes.get(run.controller.node_id)))


def _clock_of(node: Node | None) -> Timestamp:
    time = now()
    if node is not None and node.HasField("sample_time"):
        ahead = microseconds(node.sample_time) - microseconds(node.last_seen_time)
        time.FromMicroseconds(min(max(0, microseconds(time) + ahead), LATEST_SECONDS * 1_000_000))
    return time


def _records(tracked: TrackedRun) -> list[AttemptRecord]:
    return [attempt.record for _, attempt in sorted(tracked.attempts.items())]


def _has_ended_or_raised(record: WorkerRecord) -> bool:
    return record.worker.HasField("exception") or record.worker.HasField("exit")
