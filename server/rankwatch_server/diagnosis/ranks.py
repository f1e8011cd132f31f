"""Which ranks failed on their own.

Exit statuses and their order do not say: Ray's clean-up gives survivors code 1 or SIGKILL, and
makes them raise. So what Ray saw before the clean-up counts first.
"""

import functools
import re
from collections.abc import Iterable

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_RAYLET
from rankwatch_protos.v1.records_pb2 import Death, WorkerRecord
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.blame import (
    blame,
    has_died,
    judge_rank_death,
    judge_rank_raise,
    locate,
    signature,
)
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.control_plane import judge_daemon, outlived
from rankwatch_server.diagnosis.exceptions import lost_a_peer, timed_out
from rankwatch_server.diagnosis.gpu_faults import weigh_gpu
from rankwatch_server.diagnosis.rendezvous import wrong_variables
from rankwatch_server.diagnosis.stalls import outwaited

PREEMPTED_RANKS = re.compile(r"preempted_ranks=\[([\d, ]*)")


def preempted(case: Case) -> pb.Failure | None:
    error = case.attempt.ending.exception
    if not (error.type.startswith("ray.") and error.type.endswith(".PreemptionError")):
        return None
    named = {
        int(r) for text in PREEMPTED_RANKS.findall(error.message) for r in re.findall(r"\d+", text)
    }
    hit = [record for record in case.workers if record.worker.world_rank in named]
    hosts = ", ".join(list(dict.fromkeys(record.worker.hostname for record in hit))[:3])
    failure = pb.Failure(
        cause=pb.CAUSE_PREEMPTED,
        confidence=pb.CONFIDENCE_HIGH,
        summary=f"{hosts} was reclaimed, with {name_ranks(named)}"
        if hit
        else "a node was reclaimed",
        culprit_ranks=sorted(named),
        advice=["your code is not at fault; save checkpoints often, or use on-demand nodes"],
    )
    failure.evidence.add(
        source=pb.EVIDENCE_SOURCE_RAY, text="Ray had notice that it would be drained"
    )
    if hit:
        locate(failure, hit[0])
    return failure


def raylet_died(case: Case) -> pb.Failure | None:
    for death in case.daemon_deaths:
        ranks = [w.worker.world_rank for w in case.workers if _went_with(case, w, death)]
        if ranks:
            failure = judge_daemon(case, death)
            failure.summary = f"{name_ranks(ranks)} went down when {failure.summary}"
            failure.culprit_ranks.extend(ranks)
            host = case.hostname(death.exit.node_id)
            text = "its agent saw that, so the machine itself was up"
            failure.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text=text)
            failure.advice.append(f"read raylet.out on {host}, then run `ray start` there again")
            return failure
    return None


def ranks_died(case: Case) -> pb.Failure | None:
    """Those that Ray names, and those whose death no clean-up would explain."""
    failure = _blame_deaths(
        case, (w for w in case.troubled if has_died(w) or w.HasField("ray_error"))
    )
    if failure is None:
        return None
    culprits = set(failure.culprit_ranks)
    if any(w.HasField("ray_error") for w in case.troubled if w.worker.world_rank in culprits):
        return failure
    early = not case.attempt.HasField("ending")
    return failure if early and failure.confidence > pb.CONFIDENCE_LOW else None


def ranks_raised(case: Case) -> pb.Failure | None:
    groups: dict[tuple[str, str], list[WorkerRecord]] = {}
    for record in case.troubled:
        error = record.worker.exception
        if error.type and not lost_a_peer(error) and not timed_out(error):
            groups.setdefault(signature(record), []).append(record)
    # One that raised the same just after the controller's poll is no less a culprit.
    seen = [group for group in groups.values() if any(w.seen_by_controller for w in group)]
    if seen or case.attempt.HasField("ending"):
        return blame(case, seen, judge_rank_raise)
    return blame(case, list(groups.values()), judge_rank_raise)


def start_failed(case: Case) -> pb.Failure | None:
    """An exception while the workers were set up names a pid, but no rank."""
    error = case.attempt.ending.exception
    if case.attempt.attempt.HasField("start_time") or not error.type:
        return None
    raisers = [
        [w]
        for w in case.workers
        if f"(pid={w.worker.pid}, ip={w.worker.node_ip}" in error.traceback
    ]
    failure = blame(case, raisers, functools.partial(judge_rank_raise, error=error))
    if failure is not None and failure.cause == pb.CAUSE_RENDEZVOUS:
        # Ray passes on one rank's error, but a wrong variable fails each rank that has it.
        wrong = wrong_variables(raisers[0][0].worker)
        alike = {w.worker.world_rank for w in case.workers if wrong & wrong_variables(w.worker)}
        if others := alike - set(failure.culprit_ranks):
            failure.summary += f" ({name_ranks(others)} too)"
            failure.culprit_ranks[:] = sorted([*failure.culprit_ranks, *others])
    return failure


def ranks_timed_out(case: Case) -> pb.Failure | None:
    """Those that time out are the victims, of whichever rank never arrived."""
    waited = [(w, v) for w in case.troubled if (v := _as_waiter(case, w)) is not None]
    if not waited:
        return None
    waiters = {record.worker.world_rank for record, _ in waited}
    if failure := outwaited(case, waiters, waited[0][1]):
        return failure
    # The first to give up closes its connections, which the other waiters see.
    waiters |= {w.worker.world_rank for w in case.workers if lost_a_peer(w.worker.exception)}
    absent = [w for w in case.workers if w.worker.world_rank not in waiters]
    absent = [w for w in absent if w.returned] or absent
    failure = pb.Failure(
        cause=pb.CAUSE_HANG,
        confidence=pb.CONFIDENCE_MEDIUM,
        summary=f"{name_ranks(waiters)} timed out in a collective",
        evidence=waited[0][1].evidence,
        advice=waited[0][1].advice,
        traceback=waited[0][1].traceback,
    )
    if not absent or (len(absent) > len(waiters) and not absent[0].returned):
        failure.blind_spots.append("which rank the others were waiting for")
        return failure
    ranks = [record.worker.world_rank for record in absent]
    who = name_ranks(ranks)
    failure.culprit_ranks.extend(ranks)
    if absent[0].returned:
        failure.cause = pb.CAUSE_COLLECTIVE_MISMATCH
        failure.summary = f"{who} had finished, so {failure.summary}"
        failure.advice[:] = ["give every rank the same number of batches and of collective calls"]
        failure.blind_spots.append("why it finished: the traceback is that of a rank that waited")
    else:
        failure.summary = f"{who} never arrived, so {failure.summary}"
        failure.blind_spots.append(
            f"what {who} was doing: the traceback is that of one that waited"
        )
    locate(failure, absent[0])
    weigh_gpu(failure, case, who, absent[0])
    return failure


def ranks_died_unnoticed(case: Case) -> pb.Failure | None:
    """The controller saw only the victims, or the death came before training began."""
    return _blame_deaths(case, (w for w in case.troubled if has_died(w)))


def _blame_deaths(case: Case, dead: Iterable[WorkerRecord]) -> pb.Failure | None:
    suspects = [
        [record]
        for record in dead
        if (record.HasField("ray_error") or not lost_a_peer(record.worker.exception))
        and _as_waiter(case, record) is None
    ]
    return blame(case, suspects, judge_rank_death)


def _as_waiter(case: Case, record: WorkerRecord) -> pb.Failure | None:
    """The verdict on a rank that gave up waiting. NCCL's watchdog does so by aborting."""
    has_waited = timed_out(record.worker.exception)
    if not (has_waited or has_died(record)):
        return None
    who = name_ranks([record.worker.world_rank])
    if has_waited:
        return judge_rank_raise(case, who, record)
    verdict = judge_rank_death(case, who, record)
    return verdict if verdict.cause == pb.CAUSE_HANG else None


def _went_with(case: Case, record: WorkerRecord, death: Death) -> bool:
    worker, raylet = record.worker, death.exit
    if raylet.ray_node_id:
        under = worker.ray_node_id == raylet.ray_node_id
    else:
        under = worker.node_id == raylet.node_id
    if raylet.role != PROCESS_ROLE_RAYLET or not under or record.released:
        return False
    if worker.HasField("exit"):
        return not outlived(death, worker.exit)
    return record.HasField("ray_error") or not case.attempt.HasField("ending")
