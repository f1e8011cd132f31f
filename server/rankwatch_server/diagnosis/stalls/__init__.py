"""The finding and the verdict that follow from an attempt's stall."""

from collections.abc import Iterable, Iterator

from rankwatch_protos.groups import HANG_CAUSES
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.journal_pb2 import OUTCOME_SUCCEEDED
from rankwatch_protos.v1.records_pb2 import AttemptRecord, WorkerRecord
from rankwatch_protos.v1.stall_pb2 import STALL_KIND_AWAITED, STALL_KIND_RETURNED
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.blame import locate
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import format_seconds
from rankwatch_server.diagnosis.gpu_faults import weigh_gpu
from rankwatch_server.diagnosis.stalls.advice import advise, blind_spots
from rankwatch_server.diagnosis.stalls.places import as_traceback, frames_of
from rankwatch_server.diagnosis.stalls.survey import MISMATCH_KINDS
from rankwatch_server.diagnosis.stalls.words import evidence_of, holding_up, summarise

ENDED_BY_US = "rankwatch ended this attempt: "


def hang_id(attempt: AttemptRecord) -> str:
    """A hang can be withdrawn, so whatever fails the attempt later must be news again."""
    return f"{attempt.attempt.run_id}/{attempt.attempt.number}/stall-{attempt.stall.number}"


def standing_hang(attempt: AttemptRecord, failures: Iterable[pb.Failure]) -> pb.Failure | None:
    wanted = hang_id(attempt)
    return next((f for f in failures if f.id == wanted and f.cause in HANG_CAUSES), None)


def has_failed(record: WorkerRecord) -> bool:
    """From then on, its attempt's pulses show the clean-up and not the stall."""
    worker = record.worker
    is_gone = record.released or worker.HasField("exit")
    return worker.HasField("exception") or record.seen_by_controller or is_gone


def find_stall(case: Case) -> Iterator[pb.Finding]:
    attempt, stall = case.attempt, case.attempt.stall
    if not stall.number or attempt.ending.outcome == OUTCOME_SUCCEEDED:
        return
    advice = list(advise(attempt))
    if stall.stuck_seconds and not stall.hung and not attempt.HasField("ending"):
        advice.append(f"it counts as a hang once stuck for {format_seconds(stall.limit_seconds)}")
    yield pb.Finding(
        kind=pb.FINDING_KIND_STALLED,
        ranks=stall.culprit_ranks,
        summary=summarise(attempt),
        evidence=evidence_of(attempt),
        advice=advice,
    )


def hung(case: Case) -> pb.Failure | None:
    stall = case.attempt.stall
    if not stall.hung or case.attempt.ending.outcome == OUTCOME_SUCCEEDED:
        return None
    failure = _judge(case)
    if failure.cause == pb.CAUSE_HANG:
        stuck, limit = format_seconds(stall.stuck_seconds), format_seconds(stall.limit_seconds)
        text = f"no work for {stuck}; the limit is {limit}"
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text=text)
        failure.advice.append("if so long a wait is meant, raise the job's hang_timeout")
    return failure


def weigh_hang(case: Case, failure: pb.Failure | None) -> pb.Failure | None:
    """Chooses between a hang and what came after it. A stop or a timeout only ends one."""
    if (hang := hung(case)) is None:
        return failure
    if failure is None or failure.confidence == pb.CONFIDENCE_LOW:
        return hang
    if failure.cause in HANG_CAUSES:
        hang.evidence.add(source=pb.EVIDENCE_SOURCE_EXCEPTION, text=f"then, {failure.summary}")
        return hang
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text=f"before that, {hang.summary}")
    return failure


def ended_by_us(case: Case) -> pb.Failure | None:
    """The error that ends a hung attempt is no fault, and nor are the kills that follow it."""
    attempt, ending = case.attempt.attempt, case.attempt.ending.exception
    errors = (e for w in case.troubled for e in (w.ray_error, w.worker.exception))
    ours = (e.message for e in (ending, *ending.causes, *errors) if ENDED_BY_US in e.message)
    message = next(ours, "")
    is_ordered = f"{attempt.run_id}/{attempt.number}" in case.job.recovery.ended_attempts
    if (message or is_ordered) and (failure := hung(case)):
        return failure
    if not message:
        return None
    failure = pb.Failure(
        cause=pb.CAUSE_HANG,
        confidence=pb.CONFIDENCE_MEDIUM,
        summary=message.partition(ENDED_BY_US)[2].partition("\n")[0],
    )
    text = "it moved again, but too late to take back the order to end it"
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text=text)
    return failure


def outwaited(case: Case, waiters: set[int], timeout: pb.Failure) -> pb.Failure | None:
    """For a timeout of torch's, if pulses showed what these ranks were waiting for."""
    stall = case.attempt.stall
    was_seen = waiters & {*stall.waiting_ranks, *stall.culprit_ranks}
    if stall.hung or not was_seen or stall.kind not in (STALL_KIND_AWAITED, *MISMATCH_KINDS):
        return None
    failure = _judge(case)
    if stall.kind in (STALL_KIND_AWAITED, STALL_KIND_RETURNED):
        victims = waiters - set(stall.culprit_ranks)
        if not victims:
            return None
        late = " and never arrived" * (stall.kind == STALL_KIND_AWAITED)
        failure.summary = f"{holding_up(case.attempt)}{late}, so {name_ranks(victims)} timed out"
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_EXCEPTION, text=f"then, {timeout.summary}")
    if failure.cause == pb.CAUSE_HANG and not stall.stuck_seconds:
        failure.advice[:] = ["if it was only slow, raise the timeout: TorchConfig(timeout_s=...)"]
    return failure


def _judge(case: Case) -> pb.Failure:
    attempt, stall = case.attempt, case.attempt.stall
    unseen = list(blind_spots(attempt))
    failure = pb.Failure(
        cause=pb.CAUSE_COLLECTIVE_MISMATCH if stall.kind in MISMATCH_KINDS else pb.CAUSE_HANG,
        confidence=pb.CONFIDENCE_MEDIUM if unseen else pb.CONFIDENCE_HIGH,
        summary=summarise(attempt),
        culprit_ranks=stall.culprit_ranks,
        evidence=evidence_of(attempt),
        advice=advise(attempt),
        blind_spots=unseen,
        occur_time=stall.start_time,
    )
    for stand in stall.culprits[:1]:
        failure.traceback = as_traceback(frames_of(attempt, stand))
        for record in case.workers:
            if record.worker.world_rank == stand.ranks[0]:
                locate(failure, record)
                weigh_gpu(failure, case, name_ranks(stand.ranks[:1]), record)
    return failure
