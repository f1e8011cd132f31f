"""Copies the tails of logs that are still written, since a node may be lost with no warning."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator

from rankwatch_protos.v1.records_pb2 import AttemptRecord, JobRecord, KeptLog, RunRecord
from rankwatch_server.logs import ledger
from rankwatch_server.logs.fetcher import TailFetcher, Unreachable
from rankwatch_server.logs.ledger import RUNNING, UNDER_WAY, Key, Wanted
from rankwatch_server.logs.tails import LARGE_BYTES
from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import Statement, load
from rankwatch_server.tracking import job_state, run_state

ROUND_SECONDS = 30.0
# For the whole server, so a larger cluster makes a round longer and costs no more.
COPIES_PER_SECOND = 4
# It never replaces a tail that was asked for after the end, nor brings back what retention took.
COPY = f"""
    INSERT INTO kept_logs
        (run_id, job_id, attempt, rank, node_id, allowance, stamp, sequence, owed, body)
    SELECT ?1, ?2, ?3, ?4, ?5, ?6, '{RUNNING}', 0, 0, ?7
    WHERE CASE
        WHEN ?1 = '' THEN EXISTS (SELECT 1 FROM jobs WHERE id = ?2 AND open)
        ELSE EXISTS (SELECT 1 FROM runs WHERE id = ?1 AND open) AND (?3 <= 0 OR EXISTS (
            SELECT 1 FROM attempts WHERE run_id = ?1 AND number = ?3 AND state IN {UNDER_WAY}
        ))
    END
    ON CONFLICT (run_id, job_id, attempt, rank)
    DO UPDATE SET body = ?7 WHERE stamp = '{RUNNING}' AND body != ?7
"""


async def copy_round(db: Database, fetcher: TailFetcher) -> None:
    """Goes once through all that run, and takes ROUND_SECONDS at least."""
    due, silent = time.monotonic() + ROUND_SECONDS, set()
    for wanted in await db.read_aside(lambda db: list(_find_running(db))):
        if wanted.node_id in silent:
            continue
        try:
            tail = await fetcher.fetch(wanted)
        except Unreachable:
            silent.add(wanted.node_id)
            continue
        if tail.files:
            await db.write([put_copy(wanted, KeptLog(files=tail.files))])
        await asyncio.sleep(1 / COPIES_PER_SECOND)
    await asyncio.sleep(due - time.monotonic())


def put_copy(wanted: Wanted, log: KeptLog) -> Statement:
    return COPY, (*wanted.key, wanted.node_id, wanted.allowance, log.SerializeToString())


def _find_running(db: sqlite3.Connection) -> Iterator[Wanted]:
    """Drivers and controllers first, which say the most."""
    for job in (r.job for r in load(db, JobRecord, "SELECT body FROM jobs WHERE open")):
        if job.state not in job_state.ENDED and job.driver.HasField("logs"):
            yield Wanted(Key("", job.id), job.driver.node_id, LARGE_BYTES, RUNNING)
    records = load(db, RunRecord, "SELECT body FROM runs WHERE open")
    runs = [record.run for record in records if record.run.state not in run_state.ENDED]
    for run in runs:
        yield from ledger.of_control(run)
    query = f"SELECT body FROM attempts WHERE run_id = ? AND state IN {UNDER_WAY}"
    for run in runs:
        for record in load(db, AttemptRecord, query, run.id):
            yield from ledger.of_attempt(db, run, record.attempt)
