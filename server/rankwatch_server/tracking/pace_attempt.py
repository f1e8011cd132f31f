"""What is remembered of one attempt's pace. It changes each second, so most is kept in memory."""

import math
from collections.abc import Generator, Sequence

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE
from rankwatch_protos.v1.pulse_pb2 import Pulse
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.pace import reporting
from rankwatch_server.diagnosis.pace.cohorts import Cohorts, leading_counts
from rankwatch_server.diagnosis.pace.goodput import Ledger
from rankwatch_server.diagnosis.pace.progress import Gauge
from rankwatch_server.diagnosis.pace.reasons import describe_stragglers
from rankwatch_server.diagnosis.pace.stragglers import CLOSE_GAP, Stragglers
from rankwatch_server.diagnosis.pace.tallies import Blocks, Reading, read
from rankwatch_server.in_place import overwrite
from rankwatch_server.tracking import looks
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.findings import set_findings
from rankwatch_server.tracking.looks import Look, Steps

STRAGGLER, THROTTLED = pb.FINDING_KIND_STRAGGLER, pb.FINDING_KIND_REPORT_THROTTLED
REWORD_BLOCKS = 15


class AttemptPace:
    def __init__(self, run: TrackedRun, attempt: TrackedAttempt) -> None:
        self.attempt = attempt
        self.gauge = Gauge()
        self.next_look = -math.inf
        self._run = run
        self._ledger = Ledger(attempt.record.pace, stalled_seconds(attempt))
        self._blocks = Blocks(len(attempt.workers))
        self._cohorts = Cohorts()
        # A new attempt starts with no findings. After a restart of the server, an old one goes on.
        if not attempt.record.pace.HasField("watched_seconds"):
            set_findings(run.record, [STRAGGLER, THROTTLED], [])
        named = self._finding(STRAGGLER) or pb.Finding()
        self._stragglers = Stragglers(self._blocks, named.ranks)
        self._worded = {STRAGGLER: 0, THROTTLED: 0}
        self._stored_at = -math.inf

    def take(self, case: Case, moment: float, *, judge: bool) -> Look:
        """Returns whether there is something to save."""
        period = looks.period(self._run.crowd, looks.PACE_RANKS_A_SECOND)
        self.next_look = looks.next_look(moment, period)
        readings, homes = yield from _read_all(case)
        leaders, record = leading_counts(readings), self.attempt.record
        yield from looks.pause(readings)
        self.gauge.take(readings, leaders, moment)
        yield from looks.pause(readings)
        in_stall, stalled = record.HasField("stall"), stalled_seconds(self.attempt)
        self._ledger.take(readings.values(), stalled, period, in_stall=in_stall)
        is_due = moment - self._stored_at >= looks.store_seconds(self._run.crowd)
        if changed := is_due and bool(readings):
            yield from self.store()
            self._stored_at = moment
        yield from looks.pause(readings)
        if judge and (yield from looks.by_passes(self._blocks.take(readings, moment), readings)):
            self._cohorts.take_block(leaders)
            cohorts = self._cohorts.split(readings)
            yield from looks.pause(readings)
            yield from looks.by_passes(self._stragglers.review(cohorts, homes), readings)
            changed |= self._word_stragglers(case, cohorts) | self._judge_reports()
        return changed

    def store(self) -> Steps:
        def store_some(records: Sequence[WorkerRecord]) -> None:
            for record in records:
                if (progress := self.gauge.overall(record.worker.world_rank)) is not None:
                    overwrite(record.progress, progress)

        yield from looks.each(looks.in_slices(self.attempt.in_rank_order()), store_some)
        self.attempt.note_new_figures()

    def _word_stragglers(self, case: Case, cohorts: Sequence[Sequence[int]]) -> bool:
        old = self._finding(STRAGGLER)
        if not (ranks := set(self._stragglers.ranks)):
            return set_findings(self._run.record, [STRAGGLER], [])
        if old and set(old.ranks) == ranks and self._age(STRAGGLER) < REWORD_BLOCKS:
            return False
        drag = self._stragglers.drag(cohorts)
        if drag is None or drag.excess("working") < CLOSE_GAP:
            return False
        return self._set(describe_stragglers(ranks, drag, case))

    def _judge_reports(self) -> bool:
        was_open = self._finding(THROTTLED) is not None
        if not reporting.is_throttled(self._blocks, was=was_open):
            return set_findings(self._run.record, [THROTTLED], [])
        if was_open and self._age(THROTTLED) < REWORD_BLOCKS:
            return False
        count = REWORD_BLOCKS if was_open else reporting.HALF_BLOCKS
        finding = reporting.describe_throttling(self._blocks, count)
        return finding is not None and self._set(finding)

    def _finding(self, kind: pb.FindingKind.ValueType) -> pb.Finding | None:
        return next((each for each in self._run.record.findings if each.kind == kind), None)

    def _age(self, kind: pb.FindingKind.ValueType) -> int:
        return self._blocks.count - self._worded[kind]

    def _set(self, finding: pb.Finding) -> bool:
        self._worded[finding.kind] = self._blocks.count
        return set_findings(self._run.record, [finding.kind], [finding])


def stalled_seconds(attempt: TrackedAttempt) -> float:
    """An open stall is stored only now and then."""
    record, latest = attempt.record, attempt.glimpse
    if latest is None or not record.HasField("stall") or latest.number != record.stall.number:
        return record.stalled_seconds
    return record.stalled_seconds + latest.seconds - record.stall.seconds


def _read_all(case: Case) -> Generator[None, None, tuple[dict[int, Reading], dict[int, str]]]:
    """The word and the node of each rank that is heard."""
    readings, homes = {}, {}

    def read_some(records: Sequence[WorkerRecord]) -> None:
        pulses: dict[str, dict[int, Pulse]] = {}
        for record in records:
            worker = record.worker
            if (node_id := worker.node_id) not in pulses:
                node = case.nodes.get(node_id)
                heard = node.pulses if node and node.state == NODE_STATE_ONLINE else ()
                pulses[node_id] = {pulse.pid: pulse for pulse in heard}
            if (pulse := pulses[node_id].get(node_pid(worker))) and (reading := read(pulse)):
                rank = worker.world_rank
                readings[rank], homes[rank] = reading, node_id

    yield from looks.each(looks.in_slices(case.workers), read_some)
    return readings, homes
