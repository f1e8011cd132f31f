"""Queries of the database. Each takes a connection and a request, and returns the reply."""

import sqlite3
from functools import partial

from rankwatch_protos.v1 import job_pb2, node_pb2, node_service_pb2
from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.records_pb2 import AttemptRecord, JobRecord, RunRecord, WorkerRecord
from rankwatch_protos.v1.run_pb2 import Report, Run
from rankwatch_server.diagnosis.dossier import FAILURES_SHOWN, assemble
from rankwatch_server.errors import NotFound
from rankwatch_server.queries.paging import Select, read_token
from rankwatch_server.queries.references import Target, resolve
from rankwatch_server.store.rows import load


def get_job(db: sqlite3.Connection, reference: str) -> job_pb2.Job:
    return resolve(db, reference).require_job()


def get_run(db: sqlite3.Connection, reference: str) -> Run:
    return resolve(db, reference).require_run()


def list_sessions(
    db: sqlite3.Connection, request: node_service_pb2.ListSessionsRequest
) -> node_service_pb2.ListSessionsResponse:
    rows = Select("sessions").among("state", request.states)
    page, token = rows.page(db, node_pb2.Session, request, "position", descending=True)
    return node_service_pb2.ListSessionsResponse(sessions=page, next_page_token=token)


def list_jobs(db: sqlite3.Connection, request: job_pb2.ListJobsRequest) -> job_pb2.ListJobsResponse:
    rows = Select("jobs").among("state", request.states).equal("session_id", request.session_id)
    rows.since(request.since_time).holding(request.search, "id", "name")
    by_index = bool(request.states or request.session_id or request.since_time.seconds)
    page, token = rows.newest(db, JobRecord, request, by_index=by_index)
    return job_pb2.ListJobsResponse(jobs=[record.job for record in page], next_page_token=token)


def list_runs(db: sqlite3.Connection, request: pb.ListRunsRequest) -> pb.ListRunsResponse:
    rows = Select("runs").among("state", request.states).equal("session_id", request.session_id)
    rows.since(request.since_time).holding(request.search, "id", "name", "job_id")
    rows.equal("job_id", request.job_id and get_job(db, request.job_id).id)
    by_index = bool(request.states or request.session_id or request.since_time.seconds)
    page, token = rows.newest(db, RunRecord, request, by_index=by_index)
    return pb.ListRunsResponse(runs=[record.run for record in page], next_page_token=token)


def list_attempts(
    db: sqlite3.Connection, request: pb.ListAttemptsRequest
) -> pb.ListAttemptsResponse:
    rows = _of_run(db, "attempts", request).among("state", request.states)
    if request.HasField("max_number"):
        rows.where("number <= ?", request.max_number)
    page, token = rows.page(db, AttemptRecord, request, "run_id, number", descending=True)
    return pb.ListAttemptsResponse(attempts=[r.attempt for r in page], next_page_token=token)


def list_workers(
    db: sqlite3.Connection, request: pb.ListWorkersRequest, node_id: str
) -> pb.ListWorkersResponse:
    if after := read_token(request, str, int, int):
        run_id, attempt, _ = after
    else:
        target = resolve(db, request.run_id)
        run_id = target.run.id if target.run else None
        attempt = attempt_number(target, request.attempt if request.HasField("attempt") else None)
    rows = Select("workers").where("run_id = ? AND attempt = ?", run_id, attempt)
    rows.among("state", request.states).equal("node_id", node_id)
    if request.HasField("rank"):
        rows.where("rank = ?", request.rank)
    keep = partial(_has_text, request.search.casefold()) if request.search else None
    page, token = rows.page(db, WorkerRecord, request, "run_id, attempt, rank", keep=keep)
    for record in page:
        if record.HasField("progress"):
            record.worker.progress.CopyFrom(record.progress)
    return pb.ListWorkersResponse(workers=[r.worker for r in page], next_page_token=token)


def list_reports(db: sqlite3.Connection, request: pb.ListReportsRequest) -> pb.ListReportsResponse:
    rows = _of_run(db, "reports", request)
    rows.where("has_checkpoint >= ?", request.checkpoints_only)
    page, token = rows.page(db, Report, request, "run_id, number", descending=request.newest_first)
    return pb.ListReportsResponse(reports=page, next_page_token=token)


def list_failures(
    db: sqlite3.Connection, request: pb.ListFailuresRequest, node_id: str
) -> pb.ListFailuresResponse:
    rows = _failures_of(resolve(db, request.run_id)) if request.run_id else Select("failures")
    rows.among("cause", request.causes).equal("node_id", node_id).since(request.since_time)
    rows.equal("job_id", request.job_id and get_job(db, request.job_id).id)
    if request.HasField("attempt"):
        rows.where("attempt = ?", request.attempt)
    page, token = rows.newest(db, Failure, request, by_index=bool(request.since_time.seconds))
    return pb.ListFailuresResponse(failures=page, next_page_token=token)


def diagnosis(db: sqlite3.Connection, reference: str) -> pb.Diagnosis:
    target = resolve(db, reference)
    # Those outside any attempt, and the latest attempts'.
    order = "attempt IS NULL DESC, attempt DESC"
    failures = _failures_of(target).first(db, Failure, order, FAILURES_SHOWN)
    jobs = load(db, JobRecord, "SELECT body FROM jobs WHERE id = ?", target.job and target.job.id)
    runs = load(db, RunRecord, "SELECT body FROM runs WHERE id = ?", target.run and target.run.id)
    return assemble(next(iter(jobs), None), next(iter(runs), None), failures)


def attempt_number(target: Target, wanted: int | None) -> int:
    """The attempt that was asked for, or else the latest."""
    count = target.run.attempt_count if target.run else 0
    if wanted is not None and not 1 <= wanted <= count:
        has = {0: "none yet", 1: "only attempt 1"}.get(count, f"attempts 1 to {count}")
        raise NotFound(f"attempt: run {target.require_run().name} has {has}, not {wanted}")
    return wanted or count


def _has_text(text: str, record: WorkerRecord) -> bool:
    worker = record.worker
    fields = worker.hostname, worker.node_ip, worker.actor_id, worker.state_details
    return text == str(worker.pid) or any(text in field.casefold() for field in fields)


def _of_run(
    db: sqlite3.Connection, table: str, request: pb.ListAttemptsRequest | pb.ListReportsRequest
) -> Select:
    """Later pages stay with the first page's run: a job or a name may come to mean another."""
    if after := read_token(request, str, int):
        return Select(table).where("run_id = ?", after[0])
    run = resolve(db, request.run_id).run
    return Select(table).where("run_id = ?", run.id if run else None)


def _failures_of(target: Target) -> Select:
    run_id, job_id = target.run.id if target.run else None, target.job.id if target.job else None
    return Select("failures").where("run_id = ? OR (job_id = ? AND +run_id = '')", run_id, job_id)
