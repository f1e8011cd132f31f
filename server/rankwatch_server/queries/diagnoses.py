"""Runs, and jobs that have no run, in one list. No row takes a query of its own."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rankwatch_protos.groups import LIVE_RUNS
from rankwatch_protos.v1 import job_pb2, run_pb2
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.records_pb2 import JobRecord, RunRecord
from rankwatch_protos.v1.run_service_pb2 import (
    Diagnosis,
    ListDiagnosesRequest,
    ListDiagnosesResponse,
)
from rankwatch_server.diagnosis.dossier import assemble
from rankwatch_server.errors import InvalidArgument
from rankwatch_server.queries.paging import Select, page_size, read_token, take_page
from rankwatch_server.store.rows import load

MOST_SESSIONS = 100
# A row takes two variables, and before 3.32 SQLite allows 999 in a query.
ROWS_AT_ONCE = 400
JOB, RUN = 0, 1
AS_RUN_STATE = {
    job_pb2.JOB_STATE_PENDING: run_pb2.RUN_STATE_PENDING,
    job_pb2.JOB_STATE_RUNNING: run_pb2.RUN_STATE_RUNNING,
    job_pb2.JOB_STATE_STOPPING: run_pb2.RUN_STATE_RUNNING,
    job_pb2.JOB_STATE_SUCCEEDED: run_pb2.RUN_STATE_SUCCEEDED,
    job_pb2.JOB_STATE_FAILED: run_pb2.RUN_STATE_FAILED,
    job_pb2.JOB_STATE_STOPPED: run_pb2.RUN_STATE_STOPPED,
    job_pb2.JOB_STATE_LOST: run_pb2.RUN_STATE_LOST,
}
LAST_OF_A_FAILED_JOB = f"""
    (SELECT state FROM jobs WHERE id = runs.job_id) = {job_pb2.JOB_STATE_FAILED}
    AND position = (SELECT max(position) FROM runs AS its WHERE its.job_id = runs.job_id)
"""
NEWEST_FIRST = "time DESC, position DESC"


class Row(NamedTuple):
    time: int
    kind: int
    position: int
    body: bytes


def list_diagnoses(db: sqlite3.Connection, request: ListDiagnosesRequest) -> ListDiagnosesResponse:
    if len(request.session_ids) > MOST_SESSIONS:
        raise InvalidArgument(f"session_ids: give {MOST_SESSIONS} at most")
    count = page_size(request) + 1
    runs = _newest(db, _runs(request), RUN, count)
    jobs = _jobs(request)
    if len(runs) == count:
        # Most jobs have a run, so without this the search for others would cross all history.
        jobs.where("time >= ?", runs[-1].time)
    rows = sorted(runs + _newest(db, jobs, JOB, count), reverse=True)[:count]
    keys = (row[:3] for row in rows)
    parts = (rows[start : start + ROWS_AT_ONCE] for start in range(0, len(rows), ROWS_AT_ONCE))
    diagnoses = (diagnosis for part in parts for diagnosis in _diagnoses(db, part))
    page, token = take_page(request, zip(keys, diagnoses, strict=True))
    return ListDiagnosesResponse(diagnoses=page, next_page_token=token)


def _runs(request: ListDiagnosesRequest) -> Select:
    runs = _filtered("runs", RUN, request).holding(request.search, "id", "name", "job_id")
    if run_pb2.RUN_STATE_FAILED not in request.states:
        return runs.among("state", request.states)
    states = ", ".join(map(str, set(request.states)))
    return runs.where(f"state IN ({states}) OR ({LAST_OF_A_FAILED_JOB})")


def _jobs(request: ListDiagnosesRequest) -> Select:
    jobs = _filtered("jobs", JOB, request).holding(request.search, "id", "name")
    if request.states:
        states = [state for state, alike in AS_RUN_STATE.items() if alike in request.states]
        jobs.where(f"state IN ({_marks(states)})", *states)
    return jobs.where("NOT EXISTS (SELECT 1 FROM runs WHERE job_id = jobs.id)")


def _filtered(table: str, kind: int, request: ListDiagnosesRequest) -> Select:
    rows = Select(table).since(request.since_time)
    if request.session_ids:
        # Few are under way at once, so the plus leaves those to the index of states.
        are_live = request.states and all(state in LIVE_RUNS for state in request.states)
        column = "+session_id" if are_live else "session_id"
        rows.where(f"{column} IN ({_marks(request.session_ids)})", *request.session_ids)
    if after := read_token(request, int, int, int):
        rows.where(f"time <= ? AND (time, {kind}, position) < (?, ?, ?)", after[0], *after)
    return rows


def _newest(db: sqlite3.Connection, rows: Select, kind: int, count: int) -> list[Row]:
    found = rows.rows(db, "time, position, body", NEWEST_FIRST, count)
    return [Row(time, kind, position, body) for time, position, body in found]


def _diagnoses(db: sqlite3.Connection, rows: Sequence[Row]) -> Iterator[Diagnosis]:
    records = [(RunRecord if row.kind == RUN else JobRecord).FromString(row.body) for row in rows]
    runs = [record.run for record in records if isinstance(record, RunRecord)]
    job_ids = {run.job_id for run in runs}
    query = f"SELECT body FROM jobs WHERE id IN ({_marks(job_ids)})"
    known = [*load(db, JobRecord, query, *job_ids), *records]
    jobs = {record.job.id: record for record in known if isinstance(record, JobRecord)}
    failures = _latest_failures(db, [run.id for run in runs], jobs)
    for record in records:
        if isinstance(record, RunRecord):
            run = record.run
            its = failures.get((RUN, run.id), []) + failures.get((JOB, run.job_id), [])
            yield _brief(assemble(jobs.get(run.job_id), record, its))
        elif isinstance(record, JobRecord):
            yield _brief(assemble(record, None, failures.get((JOB, record.job.id), [])))


def _latest_failures(
    db: sqlite3.Connection, run_ids: Collection[str], job_ids: Collection[str]
) -> dict[tuple[int, str], list[Failure]]:
    """Those outside any attempt, and that of the latest attempt that failed."""
    query = f"""
        SELECT body, max(attempt) FROM failures
        WHERE run_id IN ({_marks(run_ids)}) OR (job_id IN ({_marks(job_ids)}) AND +run_id = '')
        GROUP BY +run_id, CASE WHEN attempt IS NULL THEN id END
    """
    found: dict[tuple[int, str], list[Failure]] = {}
    for failure in load(db, Failure, query, *run_ids, *job_ids):
        key = (RUN, failure.run_id) if failure.run_id else (JOB, failure.job_id)
        found.setdefault(key, []).append(failure)
    return found


def _brief(diagnosis: Diagnosis) -> Diagnosis:
    del diagnosis.failures[1:]
    for failure in diagnosis.failures:
        failure.traceback = ""
        del failure.evidence[:], failure.advice[:], failure.victim_ranks[:]
    for finding in diagnosis.findings:
        del finding.evidence[:], finding.advice[:]
    return diagnosis


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))
