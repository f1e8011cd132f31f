"""The statement that stores each kind of message, and the way back."""

import functools
import itertools
import re
import sqlite3
from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.gpu_fault_pb2 import GpuFault
from rankwatch_protos.v1.node_pb2 import Session
from rankwatch_protos.v1.records_pb2 import (
    AttemptRecord,
    JobRecord,
    NodeRecord,
    RunRecord,
    WorkerRecord,
)
from rankwatch_protos.v1.recovery_pb2 import Action, Quarantine
from rankwatch_protos.v1.run_pb2 import Report
from rankwatch_protos.v1.run_service_pb2 import Event

M = TypeVar("M", bound=Message)
Statement = tuple[str, tuple[object, ...]]

LARGEST_INTEGER = (1 << 63) - 1
# SQLite before 3.32 takes no more in one statement.
MOST_VARIABLES = 999
INSERT = re.compile(r"(INSERT [^?]* VALUES )(\([?, ]+\))([^?]*)")


def load(db: sqlite3.Connection, kind: type[M], sql: str, *values: object) -> list[M]:
    """Parses the first column of each row."""
    return [kind.FromString(row[0]) for row in db.execute(sql, values)]


def joined(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Makes one of many like inserts in a row. After each statement the writing thread has to win
    Python's lock back from a busy event loop, which takes far longer than the statement."""
    for sql, group in itertools.groupby(statements, key=lambda statement: statement[0]):
        rows = [values for _, values in group]
        if len(rows) == 1 or not (parts := INSERT.fullmatch(sql)):
            yield from ((sql, values) for values in rows)
            continue
        size = MOST_VARIABLES // len(rows[0])
        for some in (rows[start : start + size] for start in range(0, len(rows), size)):
            many = parts[1] + ", ".join([parts[2]] * len(some)) + parts[3]
            yield many, tuple(itertools.chain.from_iterable(some))


def microseconds(time: Timestamp) -> int:
    """For a `time` column. Unlike ToMicroseconds, it takes whatever an agent or a client sent."""
    count = time.seconds * 1_000_000 + time.nanos // 1000
    return max(-LARGEST_INTEGER, min(count, LARGEST_INTEGER))


def put_node(record: NodeRecord) -> Statement:
    return _upsert("nodes", record, {"id": record.node.id})


def put_session(session: Session) -> Statement:
    return _upsert("sessions", session, {"id": session.id}, state=session.state)


def put_job(record: JobRecord, *, is_open: bool) -> Statement:
    job = record.job
    return _upsert(
        "jobs",
        record,
        {"id": job.id},
        name=job.name,
        state=job.state,
        session_id=job.session_id,
        request_id=job.request_id or None,
        open=is_open,
        time=microseconds(job.create_time),
    )


def put_run(record: RunRecord, *, is_open: bool) -> Statement:
    run = record.run
    return _upsert(
        "runs",
        record,
        {"id": run.id},
        name=run.name,
        state=run.state,
        session_id=run.session_id,
        job_id=run.job_id,
        open=is_open,
        time=microseconds(run.create_time),
    )


def put_attempt(record: AttemptRecord) -> Statement:
    attempt = record.attempt
    key = {"run_id": attempt.run_id, "number": attempt.number}
    return _upsert("attempts", record, key, state=attempt.state)


def put_worker(record: WorkerRecord) -> Statement:
    worker = record.worker
    key = {"run_id": worker.run_id, "attempt": worker.attempt, "rank": worker.world_rank}
    return _upsert("workers", record, key, state=worker.state, node_id=worker.node_id)


def put_report(report: Report) -> Statement:
    key = {"run_id": report.run_id, "number": report.number}
    return _upsert("reports", report, key, has_checkpoint=bool(report.checkpoint_path))


def put_failure(failure: Failure) -> Statement:
    return _upsert(
        "failures",
        failure,
        {"id": failure.id},
        job_id=failure.job_id,
        run_id=failure.run_id,
        attempt=failure.attempt if failure.HasField("attempt") else None,
        cause=failure.cause,
        node_id=failure.node_id,
        time=microseconds(failure.detect_time),
    )


def delete_failure(failure: Failure) -> Statement:
    return "DELETE FROM failures WHERE id = ?", (failure.id,)


def put_gpu_fault(fault: GpuFault, subject: str) -> Statement:
    """Faults of one node with the same `subject` are the same thing at different times."""
    return _upsert(
        "gpu_faults",
        fault,
        {"id": fault.id},
        node_id=fault.node_id,
        uuid=fault.uuid,
        subject=subject,
        open=not fault.HasField("end_time"),
        time=microseconds(fault.start_time),
    )


def excuse_fault(fault: GpuFault) -> Statement:
    """Says that a user has released its node, which holds until the fault comes again."""
    return "INSERT OR REPLACE INTO excused_faults VALUES (?, ?)", (fault.id, fault.count)


def put_action(action: Action, chain_id: str) -> Statement:
    """`chain_id` is the job that its job is, or is a relaunch of."""
    time = microseconds(action.create_time)
    return _upsert(
        "actions", action, {"id": action.id}, chain_id=chain_id, kind=action.kind, time=time
    )


def put_quarantine(quarantine: Quarantine, key: str) -> Statement:
    return _upsert("quarantines", quarantine, {"id": key})


def delete_quarantine(key: str) -> Statement:
    return "DELETE FROM quarantines WHERE id = ?", (key,)


def add_event(event: Event, job_id: str = "", run_id: str = "") -> Statement:
    """The database gives the event its sequence number."""
    sql = "INSERT INTO events (job_id, run_id, body) VALUES (?, ?, ?)"
    return sql, (job_id, run_id, event.SerializeToString())


def _upsert(table: str, body: Message, key: dict[str, object], **columns: object) -> Statement:
    columns["body"] = body.SerializeToString()
    return _upsert_sql(table, tuple(key), tuple(columns)), (*key.values(), *columns.values())


@functools.cache
def _upsert_sql(table: str, key: tuple[str, ...], columns: tuple[str, ...]) -> str:
    row, updates = key + columns, ", ".join(f"{name} = excluded.{name}" for name in columns)
    return (
        f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}"
    )
