"""The table of kept logs: which tails are wanted, which are still owed, and what they hold.

What is wanted follows from the stored events, and each row notes how far those had been read.
A server that restarts therefore goes on where it was.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.job_pb2 import Job
from rankwatch_protos.v1.process_pb2 import ControlProcess
from rankwatch_protos.v1.records_pb2 import (
    AttemptRecord,
    JobRecord,
    KeptLog,
    RunRecord,
    WorkerRecord,
)
from rankwatch_protos.v1.run_pb2 import (
    ATTEMPT_STATE_PENDING,
    ATTEMPT_STATE_RUNNING,
    Attempt,
    Run,
    Worker,
)
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server.logs.tails import LARGE_BYTES, LATEST_ATTEMPTS, allowances, is_kept
from rankwatch_server.store.rows import Statement, load
from rankwatch_server.tracking import job_state, run_state

BATCH_EVENTS = 5000
TRIES = 3
NO_RANK = -1
DRIVER = -1
"""In place of an attempt, for the driver of a run that has no job."""
RUNNING = "running"
"""The stamp of a copy that was taken while its process ran."""
UNDER_WAY = (ATTEMPT_STATE_PENDING, ATTEMPT_STATE_RUNNING)
WHERE_KEY = "run_id = ? AND job_id = ? AND attempt = ? AND rank = ?"
# Retention may have removed its job or run since they were read.
WANT = f"""
    INSERT INTO kept_logs
        (run_id, job_id, attempt, rank, node_id, allowance, stamp, sequence, owed, body)
    SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, {TRIES}, x''
    WHERE EXISTS (SELECT 1 FROM runs WHERE id = ?1)
        OR (?1 = '' AND EXISTS (SELECT 1 FROM jobs WHERE id = ?2))
    ON CONFLICT (run_id, job_id, attempt, rank)
    DO UPDATE SET node_id = ?5, allowance = ?6, stamp = ?7, sequence = ?8, owed = {TRIES}
"""


class Key(NamedTuple):
    """A job's driver has no run, and a controller no rank."""

    run_id: str
    job_id: str
    attempt: int = 0
    rank: int = NO_RANK


class Wanted(NamedTuple):
    key: Key
    node_id: str
    """Empty for a driver that no agent saw, whose log Ray may have."""
    allowance: int
    stamp: str
    """Changes when the process may have written more."""


@dataclass(frozen=True)
class Kept:
    log: KeptLog
    may_lack_end: bool


def find_cursor(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(sequence), 0) FROM kept_logs").fetchone()[0])


def plan(db: sqlite3.Connection, cursor: int) -> tuple[list[Statement], int]:
    """What the next batch of events calls for, and the new cursor."""
    query = "SELECT sequence, job_id, run_id, body FROM events WHERE sequence > ? ORDER BY 1"
    job_ids, run_ids = set(), set()
    for sequence, job_id, run_id, body in db.execute(
        f"{query} LIMIT {BATCH_EVENTS}", (cursor,)
    ).fetchall():
        cursor, change = sequence, Event.FromString(body).WhichOneof("change")
        if change == "job":
            job_ids.add(job_id)
        elif change in ("run", "attempt", "worker", "failure"):
            run_ids.add(run_id)
    wanted: list[Wanted] = []
    statements: list[Statement] = []
    for job_id in job_ids:
        for job in load(db, JobRecord, "SELECT body FROM jobs WHERE id = ?", job_id):
            wanted += _of_job(job.job)
    for run_id in run_ids:
        for run in load(db, RunRecord, "SELECT body FROM runs WHERE id = ?", run_id):
            wanted += _of_run(db, run.run)
            statements += _drop_old_attempts(db, run.run)
    known = f"SELECT node_id, allowance, stamp FROM kept_logs WHERE {WHERE_KEY}"
    for key, *terms in wanted:
        if db.execute(known, key).fetchone() != tuple(terms):
            statements.append((WANT, (*key, *terms, cursor)))
    return statements, cursor


def find_owed(db: sqlite3.Connection, node_ids: Iterable[str], *, again: bool) -> list[Wanted]:
    """Culprits first. Those that have failed before are among them only `again`."""
    query = (
        "SELECT run_id, job_id, attempt, rank, node_id, allowance, stamp FROM kept_logs "
        "WHERE owed AND owed >= ? AND node_id IN (SELECT value FROM json_each(?)) "
        "ORDER BY allowance DESC, rank < 0, sequence DESC, rank"
    )
    rows = db.execute(query, (1 if again else TRIES, json.dumps(list(node_ids))))
    return [Wanted(Key(*row[:4]), *row[4:]) for row in rows]


def find_kept(db: sqlite3.Connection, key: Key) -> Kept | None:
    query = f"SELECT body, owed OR stamp = '{RUNNING}' FROM kept_logs WHERE {WHERE_KEY}"
    row = db.execute(query, key).fetchone()
    return row and Kept(KeptLog.FromString(row[0]), bool(row[1]))


def put_kept(wanted: Wanted, log: KeptLog) -> Statement:
    """It stays owed if more has become wanted meanwhile."""
    left = "max(owed - 1, 0)" if log.error else "0"
    sql = (
        "UPDATE kept_logs SET body = ?, "
        f"owed = CASE WHEN allowance = ? AND stamp = ? THEN {left} ELSE owed END WHERE {WHERE_KEY}"
    )
    return sql, (log.SerializeToString(), wanted.allowance, wanted.stamp, *wanted.key)


def _of_job(job: Job) -> Iterator[Wanted]:
    if job.state in job_state.ENDED:
        stamp = f"{job.state} {job.settled} {job.driver.HasField('exit')}"
        node_id = job.driver.node_id if job.driver.HasField("logs") else ""
        yield Wanted(Key("", job.id), node_id, LARGE_BYTES, stamp)


def _of_run(db: sqlite3.Connection, run: Run) -> Iterator[Wanted]:
    if has_ended := run.state in run_state.ENDED:
        yield from of_control(run)
    query = "SELECT body FROM attempts WHERE run_id = ? AND (number = 1 OR number > ?)"
    for record in load(db, AttemptRecord, query, run.id, run.attempt_count - LATEST_ATTEMPTS):
        attempt = record.attempt
        if is_kept(attempt.number, run.attempt_count) and (
            has_ended or attempt.state not in UNDER_WAY
        ):
            yield from of_attempt(db, run, attempt)


def of_control(run: Run) -> Iterator[Wanted]:
    stamp = _stamp(run.controller, run)
    if run.controller.HasField("logs"):
        yield Wanted(Key(run.id, run.job_id), run.controller.node_id, LARGE_BYTES, stamp)
    if "/logs/job-driver-" in run.driver.logs.stdout_path:
        yield Wanted(Key(run.id, "", DRIVER), run.driver.node_id, LARGE_BYTES, stamp)


def of_attempt(db: sqlite3.Connection, run: Run, attempt: Attempt) -> Iterator[Wanted]:
    where, which = "WHERE run_id = ? AND attempt = ?", (run.id, attempt.number)
    records = load(db, WorkerRecord, f"SELECT body FROM workers {where} ORDER BY rank", *which)
    workers = {r.worker.world_rank: r.worker for r in records if r.worker.HasField("logs")}
    failures = load(db, Failure, f"SELECT body FROM failures {where}", *which)
    culprits = (rank for failure in failures for rank in failure.culprit_ranks)
    given = dict(db.execute(f"SELECT rank, allowance FROM kept_logs {where}", which))
    shares = allowances(list(workers), attempt.world_size, culprits, given)
    for rank, worker in workers.items():
        if rank in shares:
            key = Key(run.id, run.job_id, attempt.number, rank)
            yield Wanted(key, worker.node_id, shares[rank], _stamp(worker, run))


def _stamp(process: ControlProcess | Worker, run: Run) -> str:
    return "exited" if process.HasField("exit") else f"{run.state} {run.settled}"


def _drop_old_attempts(db: sqlite3.Connection, run: Run) -> Iterator[Statement]:
    rows = "FROM kept_logs WHERE run_id = ? AND attempt BETWEEN 2 AND ?"
    which = run.id, run.attempt_count - LATEST_ATTEMPTS
    if db.execute(f"SELECT 1 {rows}", which).fetchone():
        yield f"DELETE {rows}", which
