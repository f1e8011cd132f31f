"""Notes on each attempt which of its nodes went silent, and what Ray says of them.

A node's state moves on, so what a verdict rests on is copied into the attempt.
"""

from collections.abc import Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import records_pb2 as pb
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED, OUTCOME_UNSPECIFIED
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, Node
from rankwatch_protos.v1.process_pb2 import ControlProcess
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.stall_pb2 import STALL_KIND_UNSEEN
from rankwatch_server.diagnosis.absences.proof import (
    HEALTH_CHECK_SECONDS,
    by_ray_node,
    is_dead,
    misses_a_peer,
    seconds_between,
)
from rankwatch_server.diagnosis.blame import told_by_raylet
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.nodes import Nodes

# A raylet that signs off does so within this of its workers' end.
TOGETHER_SECONDS = 2.0

Workers = Sequence[pb.WorkerRecord]


def note_absences(tracked: TrackedRun, nodes: Nodes, moment: Timestamp) -> None:
    for attempt in tracked.attempts.values():
        record = attempt.record
        if record.ending.outcome not in (OUTCOME_UNSPECIFIED, OUTCOME_FAILED):
            record.ClearField("absences")
        elif record.absences or _has_a_worry(attempt, nodes):
            _note(attempt, nodes, moment)
    if tracked.latest is not None and not tracked.latest.record.HasField("ending"):
        _note_head(tracked.latest, tracked.record.run.controller, nodes, moment)


def _note_head(
    attempt: TrackedAttempt, controller: ControlProcess, nodes: Nodes, moment: Timestamp
) -> None:
    record, workers = attempt.record, attempt.workers.values()
    if not (record.HasField("head_absence") or nodes.is_silent(controller.node_id)):
        return
    absence = record.head_absence
    if not absence.silent and (
        controller.HasField("exit") or any(w.worker.node_id == controller.node_id for w in workers)
    ):
        return
    has_deaths = any(each.worker.HasField("exit") for each in workers)
    own = [pb.WorkerRecord(worker=Worker(node_id=controller.node_id))]
    _note_contact(absence, own, nodes, moment, is_failing=has_deaths)
    if not has_deaths and absence.HasField("return_time"):
        record.ClearField("head_absence")
    elif has_deaths and not absence.HasField("doubt_time"):
        absence.doubt_time.CopyFrom(moment)
        absence.fate.kind = pb.FATE_KIND_ALIVE if nodes.fates else pb.FATE_KIND_UNSPECIFIED


def _has_a_worry(attempt: TrackedAttempt, nodes: Nodes) -> bool:
    workers = (record.worker for record in attempt.workers.values())
    return any(
        nodes.is_silent(node_id)
        or (key in nodes.fates and nodes.fates[key].kind != pb.FATE_KIND_ALIVE)
        for node_id, key in {(worker.node_id, worker.ray_node_id) for worker in workers}
    )


def _note(attempt: TrackedAttempt, nodes: Nodes, moment: Timestamp) -> None:
    record, workers = attempt.record, attempt.in_rank_order()
    known = {absence.ray_node_id: absence for absence in record.absences}
    has_errors = any(misses_a_peer(each) or each.HasField("ray_error") for each in workers)
    is_failing = has_errors or record.HasField("ending")
    unseen = set(record.stall.unseen_ranks if record.stall.kind == STALL_KIND_UNSEEN else ())
    kept = []
    for key, own in by_ray_node(workers).items():
        absence = known.get(key) or pb.Absence(ray_node_id=key)
        _note_contact(absence, own, nodes, moment, is_failing=is_failing)
        if not is_dead(absence.fate):
            _note_fate(absence, record, own, nodes.fates.get(key, pb.Fate()), moment)
        is_quiet = absence.silent and not absence.HasField("return_time")
        if not record.HasField("stall") and not is_failing:
            absence.awaited = False
        elif is_quiet and own[0].worker.world_rank in unseen:
            absence.awaited = True
        if not (is_failing or absence.awaited or is_dead(absence.fate)):
            absence.ClearField("doubt_time")
        elif not absence.HasField("doubt_time"):
            absence.doubt_time.CopyFrom(moment)
        is_in_doubt = absence.silent and absence.HasField("doubt_time")
        if (
            is_quiet
            or is_in_doubt
            or _may_yet_tell(absence, moment)
            or absence.drained
            or is_dead(absence.fate)
        ):
            if not absence.HasField("last_sample"):
                _keep_sample(absence, own, nodes)
            kept.append(absence)
    if kept != list(record.absences):
        record.ClearField("absences")
        record.absences.extend(kept)


def _note_contact(
    absence: pb.Absence, own: Workers, nodes: Nodes, moment: Timestamp, *, is_failing: bool
) -> None:
    node_id, has_returned = own[0].worker.node_id, absence.HasField("return_time")
    if nodes.is_silent(node_id):
        is_new = not absence.silent or (has_returned and not is_failing)
        if is_new and any(map(_is_unaccounted, own)):
            absence.CopyFrom(
                pb.Absence(
                    ray_node_id=absence.ray_node_id, fate=absence.fate, drained=absence.drained
                )
            )
            absence.silent, absence.hung_up = True, nodes.has_hung_up(node_id)
            _keep_sample(absence, own, nodes)
        if absence.silent and not absence.HasField("return_time"):
            absence.overdue = nodes.by_id[node_id].state == NODE_STATE_LOST
    elif absence.silent and not has_returned and nodes.is_heard(node_id):
        absence.return_time.CopyFrom(moment)
        if (uptime := nodes.agent_uptime(node_id)) is not None:
            silence = seconds_between(absence.last_sample.last_seen_time, moment)
            absence.agent_survived = uptime >= silence


def _note_fate(
    absence: pb.Absence, record: pb.AttemptRecord, own: Workers, fate: pb.Fate, moment: Timestamp
) -> None:
    """What befalls a node after an attempt has ended is nothing to that attempt."""
    if record.HasField("ending"):
        when = fate.end_time if fate.HasField("end_time") else moment
        is_slow_news = absence.silent and fate.kind in (pb.FATE_KIND_UNANSWERING, pb.FATE_KIND_DEAD)
        may_lag = (is_slow_news or any(map(_is_unaccounted, own))) and not any(
            map(told_by_raylet, own)
        )
        lag = HEALTH_CHECK_SECONDS if may_lag else TOGETHER_SECONDS
        if seconds_between(record.attempt.end_time, when) > lag:
            return
    absence.fate.CopyFrom(fate)
    absence.drained |= fate.kind in (pb.FATE_KIND_DRAINING, pb.FATE_KIND_DRAINED)
    if absence.silent and fate.kind == pb.FATE_KIND_ALIVE:
        until = absence.return_time if absence.HasField("return_time") else moment
        silence = seconds_between(absence.last_sample.last_seen_time, until)
        absence.vouched = silence > HEALTH_CHECK_SECONDS


def _may_yet_tell(absence: pb.Absence, moment: Timestamp) -> bool:
    """A connection that a partition broke can fail long after it has healed."""
    age = seconds_between(absence.last_sample.last_seen_time, moment)
    return absence.silent and not absence.hung_up and age < HEALTH_CHECK_SECONDS


def _is_unaccounted(record: pb.WorkerRecord) -> bool:
    return not (record.returned or record.released or record.worker.HasField("exit"))


def _keep_sample(absence: pb.Absence, own: Workers, nodes: Nodes) -> None:
    if (node := nodes.by_id.get(own[0].worker.node_id)) is None:
        return
    names = "id", "hostname", "sample_time", "last_seen_time", "memory", "cpu", "shm"
    figures = {field.name: value for field, value in node.ListFields() if field.name in names}
    pids = {node_pid(record.worker) for record in own}
    processes = [process for process in node.processes if process.pid in pids]
    absence.last_sample.CopyFrom(Node(**figures, processes=processes))
    for gpu in node.gpus:
        kept = absence.last_sample.gpus.add()
        for name in ("utilization_percent", "temperature_celsius"):
            if gpu.HasField(name):
                setattr(kept, name, getattr(gpu, name))
