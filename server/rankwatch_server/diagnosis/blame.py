"""Judges single ranks, and folds their verdicts into one."""

import copy
from collections.abc import Callable, Sequence

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER, ExceptionInfo, ProcessExit
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.scene_pb2 import Scene
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.deaths import End, explains_an_end, judge_death
from rankwatch_server.diagnosis.exceptions import judge_exception, one_line, own_code
from rankwatch_server.diagnosis.figures import add_figures
from rankwatch_server.diagnosis.gpu_faults import weigh_gpu
from rankwatch_server.diagnosis.raises import judge_raise
from rankwatch_server.diagnosis.rendezvous import add_setup

Judge = Callable[[Case, str, WorkerRecord], pb.Failure]

# Of ranks that failed in different ways, these come first. Their peers abort or exit after them.
LEADING_CAUSES = (
    pb.CAUSE_PREEMPTED,
    pb.CAUSE_NODE_LOST,
    pb.CAUSE_GPU_FAULT,
    pb.CAUSE_OOM_KILLED,
    pb.CAUSE_RAY_MEMORY_KILL,
    pb.CAUSE_KILLED,
)
# Ray's clean-up of a healthy rank looks like any of these.
CLEAN_UP_CAUSES = (pb.CAUSE_KILLED, pb.CAUSE_PROCESS_EXITED, pb.CAUSE_UNKNOWN)
OTHER_WAYS_SHOWN = 3
# Only a raylet that runs can say how its worker ended.
RAYLETS_WORD = "Worker exit type: "


def has_died(record: WorkerRecord) -> bool:
    if record.released:
        return False
    is_noticed = record.HasField("traces") and explains_an_end(record.traces.notice)
    return is_noticed or record.worker.HasField("exit")


def told_by_raylet(record: WorkerRecord) -> bool:
    message = record.ray_error.message
    return RAYLETS_WORD in message and f"{RAYLETS_WORD}NODE_DIED" not in message


def signature(record: WorkerRecord) -> tuple[str, str]:
    """The same for ranks that raised the same thing at the same place."""
    return record.worker.exception.type, own_code(record.worker.exception)


def judge_rank_death(case: Case, who: str, record: WorkerRecord) -> pb.Failure:
    rank = record.worker.world_rank
    if rank not in case.deaths:
        case.deaths[rank] = _judge_death(case, who, record)
    return copy.copy(case.deaths[rank])


def judge_rank_raise(
    case: Case, who: str, record: WorkerRecord, error: ExceptionInfo | None = None
) -> pb.Failure:
    failure, scene = judge_raise(
        who, error or record.worker.exception, record.traces.at_raise, record.child_deaths
    )
    if record.HasField("raise_time") and not failure.HasField("occur_time"):
        failure.occur_time.CopyFrom(record.raise_time)
    return _completed(failure, case, who, record, scene)


def blame(case: Case, groups: Sequence[Sequence[WorkerRecord]], judge: Judge) -> pb.Failure | None:
    """One verdict for groups of suspects, each of which failed in one way."""
    if not groups:
        return None
    judged = [(judge(case, name_ranks([g[0].worker.world_rank]), g[0]), g) for g in groups]
    first = min(_precedence(verdict) for verdict, _ in judged)
    ways: dict[tuple[object, ...], tuple[pb.Failure, list[int]]] = {}
    for verdict, group in judged:
        if _precedence(verdict) == first:
            way = verdict.cause, verdict.signal_name, verdict.exit_code, signature(group[0])
            ways.setdefault(way, (verdict, []))[1].extend(r.worker.world_rank for r in group)
    (failure, ranks), *others = ways.values()
    if len(ranks) > 1:
        failure.summary += f" ({name_ranks(ranks[1:])} too)"
    for verdict, their_ranks in others[:OTHER_WAYS_SHOWN]:
        more = f" ({name_ranks(their_ranks[1:])} too)" * (len(their_ranks) > 1)
        failure.evidence.add(
            source=pb.EVIDENCE_SOURCE_EXCEPTION, text=f"also, {verdict.summary}{more}"
        )
    failure.culprit_ranks[:] = sorted(rank for _, ranks in ways.values() for rank in ranks)
    return failure


def locate(failure: pb.Failure, record: WorkerRecord) -> None:
    failure.node_id, failure.hostname = record.worker.node_id, record.worker.hostname
    failure.gpu_ids[:] = record.worker.gpu_ids
    if not failure.HasField("pid"):
        failure.role, failure.pid = PROCESS_ROLE_WORKER, record.worker.pid


def _judge_death(case: Case, who: str, record: WorkerRecord) -> pb.Failure:
    worker, traces = record.worker, record.traces
    ended = worker.exit
    if record.released or not worker.HasField("exit"):
        ended = ProcessExit(
            pid=worker.pid,
            role=PROCESS_ROLE_WORKER,
            node_id=worker.node_id,
            host_pid=worker.host_pid or None,
        )
    failure = judge_death(who, End(ended, traces.at_end, traces.notice, record.ray_error))
    if failure.cause == pb.CAUSE_UNKNOWN and not has_died(record):
        failure = _lost_to_ray(case, who, record)
    named_by_ray = traces.HasField("notice") or record.HasField("ray_error")
    if failure.cause in CLEAN_UP_CAUSES and not named_by_ray:
        failure.confidence = pb.CONFIDENCE_LOW
        failure.blind_spots.append("Ray has not named this rank, so its end may be a clean-up")
    return _completed(failure, case, who, record, traces.at_end)


def _completed(
    failure: pb.Failure, case: Case, who: str, record: WorkerRecord, scene: Scene
) -> pb.Failure:
    locate(failure, record)
    weigh_gpu(failure, case, who, record)
    if failure.cause == pb.CAUSE_RENDEZVOUS:
        add_setup(failure, who, record.worker)
    return add_figures(failure, case, who, scene)


def _lost_to_ray(case: Case, who: str, record: WorkerRecord) -> pb.Failure:
    """Ray has lost the rank, and no agent has seen it die."""
    worker, error = record.worker, record.ray_error
    failure = judge_exception(who, error)
    if failure.cause in (pb.CAUSE_USER_EXCEPTION, pb.CAUSE_UNKNOWN):
        failure = pb.Failure(
            cause=pb.CAUSE_UNKNOWN,
            confidence=pb.CONFIDENCE_LOW,
            summary=f"{who} was lost to Ray: {one_line(error)}",
            advice=["read the end of its log, and `dmesg -T` on its node"],
        )
    failure.traceback = ""
    is_vague = failure.cause in (pb.CAUSE_UNKNOWN, pb.CAUSE_NODE_LOST)
    if told_by_raylet(record):
        if failure.cause == pb.CAUSE_UNKNOWN:
            failure.summary = f"{who} died without raising an exception"
            text = "its raylet reported the end of its process, so the node was up"
            failure.evidence.add(source=pb.EVIDENCE_SOURCE_RAY, text=text)
    elif is_vague and case.is_silent(worker.node_id) and not case.attempt.absences:
        failure.cause = pb.CAUSE_NODE_LOST
        failure.confidence = max(failure.confidence, pb.CONFIDENCE_MEDIUM)
        failure.summary = f"{who} was lost with node {worker.hostname}"
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text="its agent is silent too")
        failure.advice[:] = ["check whether the machine is up and on the network"]
    if not worker.HasField("exit"):
        failure.blind_spots.append("how its process ended: no agent has reported that")
    return failure


def _precedence(verdict: pb.Failure) -> tuple[bool, int]:
    doubtful = verdict.confidence == pb.CONFIDENCE_LOW
    if verdict.cause in LEADING_CAUSES:
        return doubtful, LEADING_CAUSES.index(verdict.cause)
    # NCCL's watchdog aborts the peers of a rank that has died.
    return doubtful, len(LEADING_CAUSES) + (verdict.signal_name == "SIGABRT")
