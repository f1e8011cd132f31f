"""Counts that only grow, whatever is corrected, pruned or restarted.

A row is added to `totals` and marked as counted in one transaction, and so exactly once.
"""

import asyncio
import contextlib
import functools
import sqlite3
import time
from collections.abc import Mapping

from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import Statement

POLL_SECONDS = 2.0
# Late evidence changes a verdict's cause, and a counter can take nothing back.
FIRM_SECONDS = 30.0

Counts = Mapping[str, Mapping[int, int]]
"""By table, then by state or cause."""

# By table: the column to count by, and when a row is due.
DUE = {
    "jobs": ("state", "NOT open"),
    "runs": ("state", "NOT open"),
    "failures": (
        "cause",
        """(time <= {firm}
        OR EXISTS (SELECT 1 FROM runs WHERE id = failures.run_id AND NOT open)
        OR EXISTS (SELECT 1 FROM jobs WHERE id = failures.job_id AND NOT open))""",
    ),
}


class Totals:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.counts: Counts | None = None
        """None until the history has been counted, which would otherwise look like a burst."""

    async def run(self) -> None:
        while True:
            # The saver reports a disk that is full. What is due stays so until it can be stored.
            with contextlib.suppress(sqlite3.Error):
                await self.catch_up()
            await asyncio.sleep(POLL_SECONDS)

    async def catch_up(self) -> None:
        firm = int((time.time() - FIRM_SECONDS) * 1e6)
        statements = await self._db.read_aside(functools.partial(_plan, firm=firm))
        if statements:
            await self._db.write(statements)
        if statements or self.counts is None:
            self.counts = await self._db.read_aside(_read)


def _plan(db: sqlite3.Connection, firm: int) -> list[Statement]:
    statements: list[Statement] = []
    for table, (column, condition) in DUE.items():
        due = f"counted = 0 AND {condition.format(firm=firm)}"
        if db.execute(f"SELECT 1 FROM {table} WHERE {due} LIMIT 1").fetchone():
            add = (
                f"INSERT INTO totals SELECT ?, {column}, count(*) FROM {table} WHERE {due} "
                f"GROUP BY {column} "
                "ON CONFLICT (kind, value) DO UPDATE SET count = count + excluded.count"
            )
            statements += [(add, (table,)), (f"UPDATE {table} SET counted = 1 WHERE {due}", ())]
    return statements


def _read(db: sqlite3.Connection) -> Counts:
    query = "SELECT value, count FROM totals WHERE kind = ?"
    return {table: dict(db.execute(query, (table,))) for table in DUE}
