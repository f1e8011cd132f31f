"""Where a run, its attempts and its workers stand.

States are derived anew from the observations each time, so late evidence corrects them.
"""

from rankwatch_protos.clock import now
from rankwatch_protos.groups import HANG_CAUSES
from rankwatch_protos.v1 import journal_pb2 as journal
from rankwatch_protos.v1 import run_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import CAUSE_NODE_LOST, Failure
from rankwatch_protos.v1.job_pb2 import JOB_STATE_SUCCEEDED
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_UNSPECIFIED
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_server.diagnosis.absences import draining
from rankwatch_server.diagnosis.absences.proof import is_dead
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.dossier import Dossier, judge_whole_run
from rankwatch_server.diagnosis.exceptions import lost_a_peer, one_line
from rankwatch_server.diagnosis.stalls import has_failed
from rankwatch_server.diagnosis.waits import wait_advice, wait_details, wait_holders
from rankwatch_server.in_place import set_details
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun

ENDED = (pb.RUN_STATE_SUCCEEDED, pb.RUN_STATE_FAILED, pb.RUN_STATE_STOPPED, pb.RUN_STATE_LOST)
RUN_ENDINGS = {
    journal.OUTCOME_SUCCEEDED: pb.RUN_STATE_SUCCEEDED,
    journal.OUTCOME_FAILED: pb.RUN_STATE_FAILED,
    journal.OUTCOME_ABORTED: pb.RUN_STATE_STOPPED,
}
ATTEMPT_ENDINGS = {
    journal.OUTCOME_SUCCEEDED: (pb.ATTEMPT_STATE_SUCCEEDED, ""),
    journal.OUTCOME_ABORTED: (pb.ATTEMPT_STATE_STOPPED, "stopped on request"),
    journal.OUTCOME_RESIZED: (pb.ATTEMPT_STATE_STOPPED, "ended to change the number of workers"),
}
UNKNOWN_END = "no agent has reported how it ended"
NO_END_NOTED = (
    "its controller noted no end: its driver ended first, "
    "or the disk under Ray's session folder was full"
)


def derive_run(tracked: TrackedRun, dossier: Dossier, *, out_of_sight: bool) -> list[Failure]:
    """Sets every state in the run and returns its failures.

    `out_of_sight` says that no word of the run can be expected.
    """
    run = tracked.record.run
    case, verdicts = dossier.case(), judge_whole_run(dossier)
    failures = verdicts.by_attempt
    run.attempt_count = max(tracked.attempts, default=0)
    verdict = verdicts.final or failures.get(run.attempt_count)
    explained = verdicts.final is not None
    run.state, run.state_details = _run_state(tracked, case, verdict, explained, out_of_sight)
    run.wait_advice[:] = () if run.state in ENDED else wait_advice(case)
    del run.wait_holders[:]
    run.wait_holders.extend(() if run.state in ENDED else wait_holders(case))
    may_go_on = run.state == pb.RUN_STATE_LOST and not tracked.record.HasField("ending")
    if run.state not in ENDED or may_go_on:
        run.ClearField("end_time")
    elif not run.HasField("end_time"):
        gone = run.controller.exit
        run.end_time.CopyFrom(gone.exit_time if gone.HasField("exit_time") else now())
    for number, attempt in tracked.attempts.items():
        _derive_attempt(attempt, run, failures.get(number), wait_details(case))
    return list(failures.values())


def is_over(tracked: TrackedRun, attempt: TrackedAttempt) -> bool:
    has_ended = attempt.record.HasField("ending") or tracked.record.run.state in ENDED
    return has_ended or attempt is not tracked.latest


def has_all_evidence(tracked: TrackedRun) -> bool:
    workers = tracked.latest.workers.values() if tracked.latest else ()
    ended = tracked.record.HasField("ending") or tracked.record.run.controller.HasField("exit")
    return ended and all(record.worker.HasField("exit") for record in workers)


def _run_state(
    tracked: TrackedRun, case: Case, verdict: Failure | None, explained: bool, out_of_sight: bool
) -> tuple[pb.RunState.ValueType, str]:
    run, summary = tracked.record.run, verdict.summary if verdict else ""
    if tracked.record.ending.outcome == journal.OUTCOME_UNKNOWN:
        return pb.RUN_STATE_LOST, "it has ended, and Ray Train's log does not say how"
    state = RUN_ENDINGS.get(tracked.record.ending.outcome)
    if state is None and (run.controller.HasField("exit") or case.job.job.driver.HasField("exit")):
        if explained:
            state = pb.RUN_STATE_FAILED
        elif run.controller.HasField("exit") or case.stopped:
            state = pb.RUN_STATE_STOPPED
    if case.stopped and case.attempt.stall.hung and not case.attempt.ending.exception.type:
        # The verdict stands either way. Who stopped it says whether the run failed by it.
        by_us = bool(case.job.recovery.stop_reason)
        state = state and (pb.RUN_STATE_FAILED if by_us else pb.RUN_STATE_STOPPED)
    if state == pb.RUN_STATE_STOPPED:
        is_unnoted = not (case.stopped or tracked.record.HasField("ending"))
        if is_unnoted and case.job.job.state == JOB_STATE_SUCCEEDED:
            return state, NO_END_NOTED
        return (
            state,
            "stopped on request" if case.stopped else "its driver was interrupted or ended first",
        )
    if state is not None:
        return state, summary if state == pb.RUN_STATE_FAILED else ""
    if out_of_sight:
        return pb.RUN_STATE_LOST, UNKNOWN_END
    wait = wait_details(case)
    if tracked.latest is None:
        return pb.RUN_STATE_PENDING, wait or "waiting for Ray to plan its workers"
    attempt, outcome = tracked.latest.record.attempt, tracked.latest.record.ending.outcome
    waiting = pb.RUN_STATE_RESTARTING if attempt.number > 1 else pb.RUN_STATE_PENDING
    if not attempt.HasField("start_time"):
        return waiting, summary or wait or _pending_details(tracked.latest)
    if outcome in (journal.OUTCOME_FAILED, journal.OUTCOME_RESIZED):
        return pb.RUN_STATE_RESTARTING, wait or summary or "changing the number of workers"
    if case.is_silent(run.controller.node_id):
        summary = summary or f"the agent on {run.controller.hostname} is silent, so this may be old"
    return pb.RUN_STATE_RUNNING, summary or draining(case)


def _pending_details(tracked: TrackedAttempt) -> str:
    if tracked.workers:
        return "setting up the process group"
    count = tracked.record.attempt.world_size
    return f"waiting for Ray to place and start {count} worker{'s' * (count != 1)}"


def _derive_attempt(
    tracked: TrackedAttempt, run: pb.Run, failure: Failure | None, wait: str
) -> None:
    attempt, ending = tracked.record.attempt, tracked.record.ending
    superseded = attempt.number < run.attempt_count
    over = bool(ending.outcome) or run.state in ENDED or superseded
    hangs = failure is not None and not over and _may_go_on(tracked, failure)
    if failure is not None and hangs:
        attempt.state, details = pb.ATTEMPT_STATE_RUNNING, failure.summary
    elif failure is not None:
        attempt.state, details = pb.ATTEMPT_STATE_FAILED, failure.summary
    elif ending.outcome in ATTEMPT_ENDINGS:
        attempt.state, details = ATTEMPT_ENDINGS[ending.outcome]
    elif run.state == pb.RUN_STATE_LOST or superseded:
        attempt.state, details = pb.ATTEMPT_STATE_LOST, UNKNOWN_END
    elif run.state in ENDED:
        attempt.state, details = pb.ATTEMPT_STATE_STOPPED, run.state_details
    elif attempt.HasField("start_time"):
        attempt.state, details = pb.ATTEMPT_STATE_RUNNING, ""
    else:
        attempt.state, details = pb.ATTEMPT_STATE_PENDING, wait or _pending_details(tracked)
    set_details(attempt, details)
    if not ending.outcome:
        attempt.ClearField("end_time")
        if run.HasField("end_time") and not superseded:
            attempt.end_time.CopyFrom(run.end_time)
    culprits = set(failure.culprit_ranks) if failure else set()
    victims = set(failure.victim_ranks) if failure else set()
    for rank, record in tracked.workers.items():
        worker = record.worker
        worker.blame = pb.BLAME_VICTIM if rank in victims else pb.BLAME_UNSPECIFIED
        if rank in culprits:
            worker.blame = pb.BLAME_CULPRIT
            set_details(worker, details)
            is_alive = hangs and not record.returned
            worker.state = pb.WORKER_STATE_RUNNING if is_alive else pb.WORKER_STATE_FAILED
            if is_alive and failure is not None and failure.cause == CAUSE_NODE_LOST:
                worker.state = pb.WORKER_STATE_LOST
        else:
            worker.state, its_details = _bystander_state(record, attempt, over=over)
            set_details(worker, its_details)


def _may_go_on(tracked: TrackedAttempt, failure: Failure) -> bool:
    """An attempt can come out of a hang, and out of a partition that Ray has not acted on."""
    is_hang = tracked.record.stall.hung and failure.cause in HANG_CAUSES
    absences = tracked.record.absences
    is_parted = (
        failure.cause == CAUSE_NODE_LOST
        and failure.role == PROCESS_ROLE_UNSPECIFIED
        and not any(is_dead(absence.fate) for absence in absences)
    )
    return (is_hang or is_parted) and not any(map(has_failed, tracked.workers.values()))


def _bystander_state(
    record: WorkerRecord, attempt: pb.Attempt, *, over: bool
) -> tuple[pb.WorkerState.ValueType, str]:
    worker = record.worker
    if record.returned or attempt.state == pb.ATTEMPT_STATE_SUCCEEDED:
        return pb.WORKER_STATE_SUCCEEDED, ""
    if attempt.state == pb.ATTEMPT_STATE_STOPPED:
        return pb.WORKER_STATE_STOPPED, attempt.state_details
    if worker.HasField("exception"):
        if lost_a_peer(worker.exception):
            return pb.WORKER_STATE_FAILED, "lost its connection to another rank"
        return pb.WORKER_STATE_FAILED, f"raised {one_line(worker.exception)}"
    if attempt.state == pb.ATTEMPT_STATE_LOST:
        return pb.WORKER_STATE_LOST, UNKNOWN_END
    if over or worker.HasField("exit"):
        return pb.WORKER_STATE_STOPPED, "ended with its attempt"
    started = attempt.HasField("start_time")
    return pb.WORKER_STATE_RUNNING if started else pb.WORKER_STATE_STARTING, ""
