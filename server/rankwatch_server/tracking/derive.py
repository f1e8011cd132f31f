"""Brings a family's states and failures up to date, and decides when they have settled."""

import time

from rankwatch_protos.clock import now
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_LOST, JOB_STATE_RUNNING
from rankwatch_protos.v1.records_pb2 import JobRecord
from rankwatch_protos.v1.run_pb2 import RUN_STATE_LOST
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.dossier import ends_in
from rankwatch_server.diagnosis.verdicts import judge_job
from rankwatch_server.in_place import set_details
from rankwatch_server.tracking import findings, job_state, run_state
from rankwatch_server.tracking.absences import note_absences
from rankwatch_server.tracking.family import Family, TrackedRun
from rankwatch_server.tracking.nodes import Nodes
from rankwatch_server.tracking.sessions import Sessions
from rankwatch_server.tracking.stalls import catch_up_stall

# How long missing evidence is awaited. Ray may leave a stuck bystander alive for 40 s.
PATIENCE_SECONDS = 5.0


def awaits_the_clock(family: Family, sessions: Sessions) -> bool:
    """Whether time alone can change it: something that has ended may settle."""
    job = family.job.job if family.job else None
    if job and not job.settled:
        ending = job.state in job_state.ENDED or job.driver.HasField("exit")
        if ending or sessions.has_ended(job.session_id):
            return True
    runs = (
        tracked.record.run for tracked in family.runs.values() if not tracked.record.run.settled
    )
    return any(run.state in run_state.ENDED or sessions.has_ended(run.session_id) for run in runs)


def derive(family: Family, nodes: Nodes, sessions: Sessions) -> list[TrackedRun]:
    """Returns the runs that it looked at. The others are as they were."""
    job_before = family.job.job.state if family.job else None
    if family.job is not None:
        job_state.derive_job(family.job, nodes, sessions, quiet=_is_quiet(family.last_evidence))
    job_moved = family.job is not None and (
        family.job.job.state != job_before or family.job_is_open
    )
    looked_at = [
        tracked
        for tracked in family.runs.values()
        if tracked.has_news
        or tracked.is_open
        or (job_moved and not tracked.record.HasField("ending"))
    ]
    for tracked in looked_at:
        _derive_run(family, tracked, nodes, sessions)
    if family.job is not None:
        _conclude_job(family, family.job, nodes, sessions)
    findings.derive_pressure(family, nodes.by_id)
    return looked_at


def _derive_run(family: Family, tracked: TrackedRun, nodes: Nodes, sessions: Sessions) -> None:
    run, job = tracked.record.run, family.job or JobRecord()
    if job.job.state in job_state.ENDED:
        out_of_sight = job.job.settled or _is_overdue(family.last_evidence, nodes)
    else:
        # Ray's word that the job runs outweighs a silent agent.
        vouched = job.job.state == JOB_STATE_RUNNING and job_state.ray_vouches_for(job, sessions)
        session_gone = sessions.has_ended(run.session_id) and _is_quiet(tracked.last_evidence)
        out_of_sight = (nodes.is_lost(run.controller.node_id) or session_gone) and not vouched
    if tracked.latest is not None:
        catch_up_stall(tracked.latest)
    note_absences(tracked, nodes, now())
    was_lost = run.state == RUN_STATE_LOST
    dossier = tracked.dossier(family.job, nodes.by_id)
    failures = run_state.derive_run(tracked, dossier, out_of_sight=out_of_sight)
    _replace_failures(family, run.id, failures)
    findings.derive_run_findings(tracked.record, dossier)
    run.settled = run.state in run_state.ENDED and (
        (run.settled and not was_lost)
        or run.state == RUN_STATE_LOST
        or job.job.settled
        or run_state.has_all_evidence(tracked)
        or _is_overdue(tracked.last_evidence, nodes)
    )
    tracked.has_news = False


def _conclude_job(family: Family, record: JobRecord, nodes: Nodes, sessions: Sessions) -> None:
    job = record.job
    runs = [tracked.record.run for tracked in family.runs.values()]
    if job.run_ids != list(family.runs):  # in_place.py says why.
        job.run_ids[:] = family.runs
    failed_runs = [run for run in runs if ends_in(run, family.failures.values())]
    failure = judge_job(Case(job=record, nodes=nodes.by_id), a_run_failed=bool(failed_runs))
    if (
        job.state == JOB_STATE_FAILED
        and failed_runs
        and (failed_runs[-1] is runs[-1] or not failure)
    ):
        details = failed_runs[-1].state_details
    elif failure is not None:
        details = failure.summary
    elif job.state == JOB_STATE_RUNNING and runs:
        details = runs[-1].state_details
    else:
        details = job_state.describe_state(record, nodes, sessions)
    set_details(job, details)
    if failure is not None:
        failure.id = failure.job_id = job.id
    _replace_failures(family, "", [failure] if failure else [])
    # Ray gives no exit code for a job whose driver never ran.
    no_driver = (
        job.state == JOB_STATE_FAILED
        and record.ray.status == "FAILED"
        and not (record.ray.HasField("exit_code") or job.HasField("driver"))
    )
    complete = job.driver.HasField("exit") or no_driver or job.state == JOB_STATE_LOST
    swept = record.swept or not record.stop_requested
    job.settled = job.state in job_state.ENDED and (
        job.settled
        or (
            all(run.settled for run in runs)
            and swept
            and (complete or _is_overdue(family.last_evidence, nodes))
        )
    )


def _replace_failures(family: Family, run_id: str, failures: list[Failure]) -> None:
    before = {key: old for key, old in family.failures.items() if old.run_id == run_id}
    for key in before:
        del family.failures[key]
    for failure in failures:
        old = before.get(failure.id)
        unchanged = old is not None and old.cause == failure.cause
        failure.detect_time.CopyFrom(old.detect_time if old and unchanged else now())
        family.failures[failure.id] = failure


def _is_quiet(last_evidence: float) -> bool:
    return time.monotonic() - last_evidence > PATIENCE_SECONDS


def _is_overdue(last_evidence: float, nodes: Nodes) -> bool:
    """A stale node is awaited until it is heard or lost: it may hold the evidence."""
    return _is_quiet(last_evidence) and not nodes.any_stale()
