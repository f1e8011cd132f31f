"""Writes an agent's event into the records. It notes observations and derives nothing.

Events of one node come in order, but those of different nodes in any order, and an agent that
has lost its spool sends a journal again. So each step can come first, and can come twice.
"""

import copy
import time
from collections.abc import Iterable

from rankwatch_protos.clock import now
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.journal_pb2 import OUTCOME_SUCCEEDED, JournalEntry, RankFailed
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CHILD,
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_DRIVER,
    PROCESS_ROLE_WORKER,
    ControlProcess,
    ExceptionInfo,
)
from rankwatch_protos.v1.records_pb2 import JobRecord, RunRecord, Traces, WorkerRecord
from rankwatch_protos.v1.run_pb2 import Report, Run, Worker
from rankwatch_server.tracking import outside
from rankwatch_server.tracking.family import Family, TrackedAttempt, TrackedRun
from rankwatch_server.tracking.findings import note_unseen_run
from rankwatch_server.tracking.node_events import note_daemon_death, note_gpu_event
from rankwatch_server.tracking.secrets import hide_in_evidence

CHILD_DEATHS_KEPT = 8
NON_FINITE_KEPT = 16


def hide_secrets(families: Iterable[Family], event: AgentEvent) -> None:
    """Comes first, so that no record, verdict or stored event is made from a secret."""
    jobs = (family.job for family in families if family.job)
    hide_in_evidence([known for job in jobs for known in job.secret_fingerprints], event)


def is_plain_report(family: Family, event: AgentEvent) -> bool:
    """Whether it is a report of a run that is well, and so can change no state and no finding."""
    tracked = family.runs.get(event.subject.run_id)
    if tracked is None or not event.entry.HasField("report") or event.entry.report.non_finite:
        return False
    run, is_hooked = tracked.record.run, not event.subject.HasField("unhooked")
    is_controllers = event.subject.role == PROCESS_ROLE_CONTROLLER
    return tracked.is_well and is_controllers and is_hooked and not run.HasField("outside")


def apply_to_family(family: Family, node: Node, event: AgentEvent) -> bool:
    """Returns whether the event bore on this family."""
    subject = event.subject
    if event.HasField("exit"):
        event.exit.node_id = node.id
    if event.HasField("gpu"):
        event.gpu.node_id = node.id
        return note_gpu_event(family, event.gpu)
    if not event.HasField("subject"):
        noted = event.HasField("exit") and note_daemon_death(family, event)
        for tracked in family.runs.values() if noted else ():
            outside.weigh_daemon_death(tracked)
        return noted
    known = family.runs.get(subject.run_id)
    if subject.HasField("unhooked") and known and not known.record.run.HasField("outside"):
        return False  # Its hook has told of it.
    if subject.role == PROCESS_ROLE_DRIVER and family.job is not None:
        _apply_to_driver(family.job, node, event)
    elif subject.role == PROCESS_ROLE_CONTROLLER:
        _apply_to_controller(_run_of(family, event), node, event)
    elif subject.role == PROCESS_ROLE_WORKER:
        _apply_to_worker(_run_of(family, event), node, event)
    return True


def _run_of(family: Family, event: AgentEvent) -> TrackedRun:
    run_id, job = event.subject.run_id, family.job or JobRecord()
    if run_id not in family.runs:
        run = Run(id=run_id, job_id=job.job.id, session_id=event.session_id, create_time=now())
        family.runs[run_id] = TrackedRun(RunRecord(run=run, daemon_deaths=job.daemon_deaths))
    tracked = family.runs[run_id]
    if event.subject.HasField("unhooked"):
        tracked.record.run.outside.CopyFrom(outside.OUTSIDE)
    else:
        tracked.record.run.ClearField("outside")
    tracked.has_news, tracked.last_evidence = True, time.monotonic()
    return tracked


def _apply_to_driver(record: JobRecord, node: Node, event: AgentEvent) -> None:
    job, entry = record.job, event.entry
    _note_process(job.driver, node, event)
    _note_traces(record.traces, event)
    if entry.HasField("driver_started"):
        job.driver.logs.CopyFrom(entry.driver_started.logs)
        job.start_time.CopyFrom(entry.entry_time)
    elif entry.HasField("driver_ended"):
        record.driver_ended.CopyFrom(entry.driver_ended)
    elif entry.HasField("unseen_run"):
        note_unseen_run(record, entry.unseen_run)


def _apply_to_controller(tracked: TrackedRun, node: Node, event: AgentEvent) -> None:
    run, entry = tracked.record.run, event.entry
    kind = entry.WhichOneof("kind")
    if kind == "run_started":
        _start_run(run, node, entry)
    elif kind == "run_ended":
        tracked.record.ending.CopyFrom(entry.run_ended)
        run.end_time.CopyFrom(entry.entry_time)
    elif kind == "report":
        _add_report(tracked, entry)
    elif entry.attempt > 0:
        attempt, tracked.by_pid = tracked.attempt(entry.attempt), None
        _apply_to_attempt(attempt, entry)
        if run.HasField("outside") and kind == "attempt_requested":
            outside.note_request(tracked.record, entry.attempt_requested)
        elif run.HasField("outside") and kind == "rank_failed":
            failed = attempt.worker(entry.rank_failed.world_rank)
            outside.weigh_exit(tracked.record, attempt, failed)
    _note_process(run.controller, node, event)
    _note_traces(tracked.record.traces, event)
    outside.weigh_end(tracked)


def _apply_to_worker(tracked: TrackedRun, node: Node, event: AgentEvent) -> None:
    subject, entry = event.subject, event.entry
    attempt = tracked.attempt(subject.attempt)
    record = attempt.worker(subject.world_rank)
    worker = record.worker
    worker.pid, worker.node_id, worker.hostname = subject.pid, node.id, node.hostname
    if subject.HasField("host_pid"):
        worker.host_pid = subject.host_pid
    _note_traces(record.traces, event)
    if entry.HasField("worker_started"):
        _copy(entry.worker_started, worker, "local_rank node_rank actor_id ray_node_id logs")
        _copy(entry.worker_started, worker, "torch_version platform interface_variables interfaces")
    elif entry.HasField("worker_released"):
        record.released = True
    elif entry.worker_ended.outcome == OUTCOME_SUCCEEDED:
        record.returned = True
    elif entry.worker_ended.HasField("exception"):
        _note_exception(record, entry.worker_ended.exception, entry)
    elif event.exit.role == PROCESS_ROLE_CHILD:
        if all(known.exit != event.exit for known in record.child_deaths):
            record.child_deaths.add(exit=event.exit, scene=event.scene)
            del record.child_deaths[:-CHILD_DEATHS_KEPT]
    elif event.HasField("exit") and not worker.HasField("exit"):
        worker.exit.CopyFrom(event.exit)
    if subject.HasField("unhooked"):
        outside.weigh_exit(tracked.record, attempt, record)


def _note_traces(traces: Traces, event: AgentEvent) -> None:
    if event.HasField("notice") and not traces.notice.memory_kill:
        traces.notice.CopyFrom(event.notice)
    # The first look counts: by the next, the memory has been freed.
    scene = traces.at_raise if event.HasField("entry") else traces.at_end
    if event.exit.role != PROCESS_ROLE_CHILD and event.HasField("scene") and not scene.ByteSize():
        scene.CopyFrom(event.scene)


def _note_process(process: ControlProcess, node: Node, event: AgentEvent) -> None:
    process.pid, process.node_id, process.hostname = event.subject.pid, node.id, node.hostname
    if event.subject.HasField("host_pid"):
        process.host_pid = event.subject.host_pid
    is_own_exit = event.HasField("exit") and event.exit.role != PROCESS_ROLE_CHILD
    if is_own_exit and not process.HasField("exit"):
        process.exit.CopyFrom(event.exit)


def _start_run(run: Run, node: Node, entry: JournalEntry) -> None:
    _copy(entry.run_started, run, "name scaling backend_config storage_path")
    _copy(entry.run_started.controller, run.controller, "actor_id logs")
    if entry.run_started.HasField("driver") and not run.job_id:
        _copy(entry.run_started.driver, run.driver, "pid logs")
        # Ray Train puts a controller on its driver's node.
        run.driver.node_id, run.driver.hostname = node.id, node.hostname
    run.create_time.CopyFrom(entry.entry_time)


def _add_report(tracked: TrackedRun, entry: JournalEntry) -> None:
    run = tracked.record.run
    if entry.report.number > run.latest_report.number:
        report = Report()
        report.CopyFrom(entry.report)
        report.run_id, report.attempt = run.id, entry.attempt
        report.report_time.CopyFrom(entry.entry_time)
        run.latest_report.CopyFrom(report)
        run.latest_checkpoint_path = report.checkpoint_path or run.latest_checkpoint_path
        tracked.new_reports.append(report)
        _note_non_finite(tracked.record, report)


def _note_non_finite(record: RunRecord, report: Report) -> None:
    """A metric stays as it was first seen, until a report has it finite on every rank."""
    for metric in report.non_finite:
        metric.report_number = report.number
    names = {metric.name for metric in report.non_finite}
    kept = [m for m in record.non_finite if m.name in names or m.name not in report.metrics]
    new = [m for m in report.non_finite if all(m.name != known.name for known in kept)]
    del record.non_finite[:]
    record.non_finite.extend([*kept, *new][:NON_FINITE_KEPT])


def _apply_to_attempt(tracked: TrackedAttempt, entry: JournalEntry) -> None:
    attempt, kind = tracked.record.attempt, entry.WhichOneof("kind")
    if kind == "attempt_requested":
        attempt.world_size = entry.attempt_requested.world_size
        if not attempt.HasField("create_time"):
            attempt.create_time.CopyFrom(entry.entry_time)
    elif kind == "worker_placed":
        worker = (record := tracked.worker(entry.worker_placed.world_rank)).worker
        fields = "local_rank node_rank pid actor_id ray_node_id node_ip gpu_ids requested"
        _copy(entry.worker_placed, worker, fields)
        worker.hostname = worker.hostname or entry.worker_placed.hostname
        tracked.workers[worker.world_rank] = copy.deepcopy(record)  # That takes 40% less memory.
        tracked.record.pace.place_time.CopyFrom(entry.entry_time)
    elif kind == "attempt_running":
        attempt.start_time.CopyFrom(entry.entry_time)
    elif kind == "rank_failed":
        _note_rank_failure(tracked.worker(entry.rank_failed.world_rank), entry.rank_failed, entry)
    elif kind == "attempt_ended":
        tracked.record.ending.CopyFrom(entry.attempt_ended)
        attempt.end_time.CopyFrom(entry.entry_time)


def _note_rank_failure(record: WorkerRecord, failed: RankFailed, entry: JournalEntry) -> None:
    record.seen_by_controller = True
    if not failed.raised:
        record.ray_error.CopyFrom(failed.exception)
    elif not record.worker.HasField("exception"):  # The worker's own account is fuller.
        _note_exception(record, failed.exception, entry)


def _note_exception(record: WorkerRecord, error: ExceptionInfo, entry: JournalEntry) -> None:
    record.worker.exception.CopyFrom(error)
    record.raise_time.CopyFrom(entry.entry_time)


def _copy(
    source: Run | Worker | ControlProcess, target: Run | Worker | ControlProcess, names: str
) -> None:
    """Copies only the named fields: a journal is written by the job, and sets no state."""
    wanted = names.split()
    present = {field.name: value for field, value in source.ListFields() if field.name in wanted}
    for name in present:
        target.ClearField(name)  # type: ignore[arg-type]
    target.MergeFrom(type(target)(**present))  # type: ignore[arg-type]
