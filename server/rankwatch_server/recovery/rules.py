"""What a job's wishes call for. No I/O and no clock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankwatch_protos.groups import HANG_CAUSES
from rankwatch_protos.v1 import failure_pb2
from rankwatch_protos.v1 import recovery_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Cause, Failure
from rankwatch_protos.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_LOST, JOB_STATE_STOPPED
from rankwatch_protos.v1.records_pb2 import AttemptRecord, JobRecord, RunRecord
from rankwatch_protos.v1.run_pb2 import RUN_STATE_FAILED, Run
from rankwatch_server.access.roles import SERVER
from rankwatch_server.diagnosis.dossier import assemble

DEFAULT_RESTARTS = 3
NOT_THE_PROGRAMS = (
    failure_pb2.CAUSE_NODE_LOST,
    failure_pb2.CAUSE_PREEMPTED,
    failure_pb2.CAUSE_GPU_FAULT,
    failure_pb2.CAUSE_HANG,
    failure_pb2.CAUSE_CONTROL_PLANE_LOST,
)
VANISHED = Failure(
    cause=failure_pb2.CAUSE_CONTROL_PLANE_LOST, summary="the Ray cluster that had the job is gone"
)


@dataclass(frozen=True)
class Relaunch:
    action: pb.Action
    recovery: pb.RecoveryRecord | None = None
    """What the new job starts with. None if there is to be none."""


def hang_of(attempt: AttemptRecord, failures: Iterable[Failure]) -> Failure | None:
    """A faulty GPU can take the blame for a hang, which still has to be ended."""
    if not attempt.stall.hung or attempt.HasField("ending"):
        return None
    key, causes = (
        (attempt.attempt.run_id, attempt.attempt.number),
        (*HANG_CAUSES, failure_pb2.CAUSE_GPU_FAULT),
    )
    return next((f for f in failures if (f.run_id, f.attempt) == key and f.cause in causes), None)


def answer_hang(record: JobRecord, failure: Failure) -> pb.Action | None:
    on_hang = record.job.spec.recovery.on_hang
    if record.stop_requested or on_hang not in (pb.ON_HANG_RESTART, pb.ON_HANG_FAIL):
        return None
    used, most = record.recovery.restart_count, _most_restarts(record)
    if used < most:
        return about(failure, pb.ACTION_KIND_RESTART, f"restart {used + 1} of {most}")
    spent = f"max_restarts ({most}) is used up"
    return about(
        failure, pb.ACTION_KIND_FAIL, "on_hang is fail" if on_hang == pb.ON_HANG_FAIL else spent
    )


def root_cause(
    record: JobRecord, run: RunRecord | None, failures: Iterable[Failure]
) -> Failure | None:
    """What ended the job, and not something that its latest run got past."""
    latest = run.run if run else Run()
    current = [
        failure
        for failure in failures
        if not failure.run_id
        or (
            failure.run_id == latest.id
            and (latest.state == RUN_STATE_FAILED or failure.attempt in (0, latest.attempt_count))
        )
    ]
    return next(iter(assemble(record, run, current).failures), None)


def answer_end(record: JobRecord, runs: Sequence[Run], root: Failure | None) -> Relaunch | None:
    """None for a job whose end calls for no word on a relaunch."""
    job, past = record.job, record.recovery
    gave_up = job.state == JOB_STATE_STOPPED and past.stop_reason
    if past.cancelled or not (gave_up or job.state in (JOB_STATE_FAILED, JOB_STATE_LOST)):
        return None
    if gave_up:
        root = root or Failure(cause=failure_pb2.CAUSE_HANG, summary=past.stop_reason)
    root = root or (VANISHED if job.state == JOB_STATE_LOST else Failure())
    retries, restarts = job.spec.recovery.retries, _most_restarts(record)
    following = pb.RecoveryRecord(
        retry_count=past.retry_count,
        restart_count=past.restart_count,
        first_job_id=past.first_job_id or job.id,
        earlier_runs=_earlier_runs(runs, past),
    )
    # Torch's own timeout, or a controller that did not obey, left no run to restart in place.
    if root.cause in HANG_CAUSES and past.restart_count < restarts:
        following.restart_count += 1
        budget = f"restart {following.restart_count} of {restarts}"
    elif not retries:
        return None
    elif root.cause not in NOT_THE_PROGRAMS:
        cause = Cause.Name(root.cause or failure_pb2.CAUSE_UNKNOWN).removeprefix("CAUSE_")
        return _declined(root, f"retries do not cover {cause}")
    elif past.retry_count >= retries:
        return _declined(root, f"retries ({retries}) is used up")
    else:
        following.retry_count += 1
        budget = f"retry {following.retry_count} of {retries}"
    return Relaunch(about(root, pb.ACTION_KIND_RELAUNCH, budget), following)


def may_still_run(record: JobRecord) -> bool:
    """A job that is only cut off would share its checkpoints' folder with a relaunch."""
    return record.job.state == JOB_STATE_LOST and not record.forgotten_by_ray


def about(failure: Failure, kind: pb.ActionKind.ValueType, details: str) -> pb.Action:
    return pb.Action(
        kind=kind,
        state=pb.ACTION_STATE_PENDING,
        reason=failure.summary,
        details=details,
        run_id=failure.run_id,
        attempt=failure.attempt or None,
        node_id=failure.node_id,
        hostname=failure.hostname,
        requested_by=SERVER,
    )


def _declined(root: Failure, why: str) -> Relaunch:
    action = about(root, pb.ACTION_KIND_RELAUNCH, why)
    action.state = pb.ACTION_STATE_SKIPPED
    return Relaunch(action)


def _most_restarts(record: JobRecord) -> int:
    wishes = record.job.spec.recovery
    if wishes.on_hang != pb.ON_HANG_RESTART:
        return 0
    return wishes.max_restarts if wishes.HasField("max_restarts") else DEFAULT_RESTARTS


def _earlier_runs(runs: Sequence[Run], past: pb.RecoveryRecord) -> list[pb.EarlierRun]:
    """With those that this job died before reaching."""
    own = [
        pb.EarlierRun(name=run.name, storage_path=run.storage_path.removesuffix(f"/{run.name}"))
        for run in runs
        if run.name
    ]
    names = {run.name for run in own}
    return [*own, *(run for run in past.earlier_runs if run.name not in names)]
