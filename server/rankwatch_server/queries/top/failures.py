"""The latest failures."""

import sqlite3

from rankwatch_protos.clock import now
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.top_pb2 import Top
from rankwatch_server.store.rows import microseconds

RECENT_SECONDS = 86400


def latest_failures(db: sqlite3.Connection, limit: int) -> Top:
    since = microseconds(now()) - RECENT_SECONDS * 1_000_000
    (count,) = db.execute("SELECT count(*) FROM failures WHERE time >= ?", (since,)).fetchone()
    top = Top(failure_count=count)
    query = (
        "SELECT body, (SELECT name FROM runs WHERE id = run_id) FROM failures "
        "WHERE time >= ? ORDER BY time DESC LIMIT ?"
    )
    for body, run_name in db.execute(query, (since, limit)).fetchall():
        failure = Failure.FromString(body)
        top.failures.add(
            run_id=failure.run_id,
            job_id=failure.job_id,
            name=run_name or failure.job_id or failure.run_id,
            cause=failure.cause,
            summary=failure.summary,
            detect_time=failure.detect_time,
        )
    return top
