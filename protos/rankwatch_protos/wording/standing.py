"""How things stand now: which failure explains it, and the one line that says so."""

from rankwatch_protos.groups import HANG_CAUSES, MEMORY_CAUSES
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.job_pb2 import JOB_STATE_SUCCEEDED, Job, JobState
from rankwatch_protos.v1.run_pb2 import RUN_STATE_RESTARTING, Run, RunState
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.wording.text import duration, plural

HANG_PREFIXES = {"RUNNING": "hung: ", "STOPPED": "after a hang: "}


def add_standing(diagnosis: Diagnosis) -> Diagnosis:
    """Fills in what follows from its job, its run and its failures, the root cause first."""
    job = diagnosis.job if diagnosis.HasField("job") else None
    run = diagnosis.run if diagnosis.HasField("run") else None
    if job and (run is None or job.run_ids[-1:] == [run.id]):
        diagnosis.about_job = True
        diagnosis.state = JobState.Name(job.state).removeprefix("JOB_STATE_")
        _add_headline(diagnosis, job, run)
    elif run:
        diagnosis.state = RunState.Name(run.state).removeprefix("RUN_STATE_")
        _add_headline(diagnosis, run, run)
    elif diagnosis.failures:
        diagnosis.state, diagnosis.headline = "FAILED", diagnosis.failures[0].summary
    else:
        diagnosis.headline = "no failure found in this log"
    _weigh_findings(diagnosis, run)
    return diagnosis


def _add_headline(diagnosis: Diagnosis, subject: Job | Run, run: Run | None) -> None:
    if diagnosis.failures and _is_current(diagnosis.failures[0], run):
        diagnosis.current_failure_id = diagnosis.failures[0].id
        diagnosis.headline = _failed(diagnosis, diagnosis.failures[0], run)
    elif subject.state_details:
        diagnosis.headline = subject.state_details
    elif subject.HasField("end_time"):
        diagnosis.headline = _finished(subject, run)
    else:
        scope = "in this attempt" if run and run.attempt_count > 1 else "so far"
        diagnosis.headline = f"no failure {scope}"
        diagnosis.well_since_time.CopyFrom(subject.create_time)


def _is_current(failure: pb.Failure, run: Run | None) -> bool:
    """A failure that a retry got past does not explain how things stand now."""
    return (
        run is None
        or run.state == RUN_STATE_RESTARTING
        or not failure.HasField("attempt")
        or failure.attempt == run.attempt_count
    )


def _failed(diagnosis: Diagnosis, failure: pb.Failure, run: Run | None) -> str:
    line, is_hang = failure.summary, failure.cause in HANG_CAUSES
    if run and run.state == RUN_STATE_RESTARTING:
        who = "restarting" if is_hang else "Ray is retrying"
        attempts = plural(failure.attempt or max(1, run.attempt_count - 1), "attempt")
        line = f"{who}, after {attempts}: {line}"
    elif is_hang:
        line = HANG_PREFIXES.get(diagnosis.state, "") + line
    if run and diagnosis.about_job and diagnosis.job.state == JOB_STATE_SUCCEEDED:
        return f"the script exited with code 0, but its run {run.name} failed: {line}"
    return line


def _finished(subject: Job | Run, run: Run | None) -> str:
    seconds = (subject.end_time.ToMicroseconds() - subject.create_time.ToMicroseconds()) / 1e6
    line = f"finished in {duration(seconds) if subject.HasField('create_time') else '?'}"
    if run is None:
        return f"{line}; no Ray Train V2 run was seen in it"
    return f"{line}, in {run.attempt_count} attempts" if run.attempt_count > 1 else line


def _weigh_findings(diagnosis: Diagnosis, run: Run | None) -> None:
    kinds = {finding.kind for finding in diagnosis.findings}
    has_hung = run and any(
        failure.cause in HANG_CAUSES and 0 < failure.attempt == run.attempt_count
        for failure in diagnosis.failures
    )
    if has_hung and pb.FINDING_KIND_STALLED in kinds:
        diagnosis.superseded_kinds.append(pb.FINDING_KIND_STALLED)
    came_true = any(failure.cause in MEMORY_CAUSES for failure in diagnosis.failures[:1])
    if came_true and pb.FINDING_KIND_MEMORY_PRESSURE in kinds:
        diagnosis.warned_kinds.append(pb.FINDING_KIND_MEMORY_PRESSURE)
