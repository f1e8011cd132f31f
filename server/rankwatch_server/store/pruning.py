"""Finds the oldest history, and deletes it a few rows at a time."""

import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankwatch_protos.v1.records_pb2 import JobRecord
from rankwatch_protos.v1.recovery_pb2 import ACTION_KIND_QUARANTINE
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server.store.rows import load, microseconds

BATCH_ROWS = 500
BATCH_BYTES = 2 << 20
ENDED = """
    SELECT 'job_id', id, (SELECT max(sequence) FROM events WHERE job_id = jobs.id) AS last
    FROM jobs WHERE NOT open
    UNION ALL
    SELECT 'run_id', id, (SELECT max(sequence) FROM events WHERE run_id = runs.id)
    FROM runs WHERE NOT open AND job_id = ''
    ORDER BY last"""
# A server that finds no quarantine among its actions tells the agents of none.
LATEST_QUARANTINE = f"SELECT max(position) FROM actions WHERE kind = {ACTION_KIND_QUARANTINE}"


@dataclass(frozen=True)
class Story:
    """What goes as one: a job with its relaunches and their runs, or a run that has no job."""

    job_ids: tuple[str, ...]
    run_ids: tuple[str, ...]
    last_sequence: int
    last_time: int
    """Of its last event, in microseconds by the server's clock."""
    is_begun: bool
    """A server was stopped while it removed it."""

    @property
    def ids(self) -> frozenset[str]:
        return frozenset((*self.job_ids, *self.run_ids))

    def rows_in(self, *tables: str) -> Iterator[tuple[str, str, str]]:
        """Each table with a column and a value that pick some of the story's rows."""
        for table in tables:
            yield from ((table, "run_id", run_id) for run_id in self.run_ids)
            if table in ("events", "failures", "kept_logs"):
                yield from ((table, "job_id", job_id) for job_id in self.job_ids)


def pruned_sequence(db: sqlite3.Connection) -> int:
    """No later event has been removed."""
    return int(db.execute("SELECT pruned_sequence FROM retention").fetchone()[0])


def is_inherited(db: sqlite3.Connection) -> bool:
    """Whether its history began under a release that removed nothing."""
    return bool(db.execute("SELECT inherited FROM retention").fetchone()[0])


def oldest_stories(db: sqlite3.Connection, count: int) -> list[Story]:
    """Those in which nothing is open, in the order of their last events."""
    stories = (_story(db, *row) for row in db.execute(ENDED).fetchall())
    return list(itertools.islice(filter(None, stories), count))


def _story(db: sqlite3.Connection, column: str, subject_id: str, last: int | None) -> Story | None:
    job_ids, run_ids = _chain(db, subject_id) if column == "job_id" else [], []
    for job_id in job_ids:
        runs = db.execute("SELECT id, open FROM runs WHERE job_id = ?", (job_id,)).fetchall()
        if any(is_open for _, is_open in runs):
            return None
        run_ids += [run_id for run_id, _ in runs]
    if column == "run_id":
        run_ids = [subject_id]
    elif not job_ids:
        return None
    events = load(db, Event, "SELECT body FROM events WHERE sequence = ?", last)
    time = microseconds(events[0].event_time) if events else 0
    begun = db.execute("SELECT 1 FROM retention WHERE begun_sequence = ?", (last,)).fetchone()
    return Story(tuple(job_ids), tuple(run_ids), last or 0, time, bool(begun))


def _chain(db: sqlite3.Connection, job_id: str) -> list[str]:
    """A job and those that it repeats. Empty if it was repeated itself, or one of them is open."""
    chain: list[str] = []
    while row := db.execute("SELECT open, body FROM jobs WHERE id = ?", (job_id,)).fetchone():
        job = JobRecord.FromString(row[1]).job
        if row[0] or (job.relaunched_as and not chain):
            return []
        chain.append(job_id)
        job_id = job.relaunch_of
    return chain


def thin(db: sqlite3.Connection, story: Story) -> bool:
    """Deletes one batch of a story's many rows. Returns False once `remove` can take the rest.

    The last event stays, so that a server which is killed meanwhile finds the story again.
    """
    db.execute("UPDATE retention SET begun_sequence = ?", (story.last_sequence,))
    rows = size = 0
    tables = "events", "reports", "kept_logs", "samples", "workers"
    for table, column, value in story.rows_in(*tables):
        query = f"SELECT rowid, length(body) FROM {table} WHERE {column} = ? LIMIT {BATCH_ROWS + 1}"
        for rowid, length in db.execute(query, (value,)).fetchall():
            if table == "events" and rowid == story.last_sequence:
                continue
            if table == "events":
                remove_events(db, [rowid])
            else:
                db.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
            rows, size = rows + 1, size + length
            if rows == BATCH_ROWS or size >= BATCH_BYTES:
                return True
    return False


def remove(db: sqlite3.Connection, story: Story) -> None:
    while thin(db, story):
        pass
    remove_events(db, [story.last_sequence])
    for table, column, value in story.rows_in("attempts", "failures"):
        db.execute(f"DELETE FROM {table} WHERE {column} = ?", (value,))
    db.executemany("DELETE FROM runs WHERE id = ?", zip(story.run_ids))
    db.executemany("DELETE FROM jobs WHERE id = ?", zip(story.job_ids))
    db.executemany(
        f"DELETE FROM actions WHERE chain_id = ? AND position IS NOT ({LATEST_QUARANTINE})",
        zip(story.job_ids),
    )


def cluster_events(db: sqlite3.Connection, after: int) -> list[Event]:
    """The next batch of those about nodes and sessions."""
    query = (
        "SELECT sequence, body FROM events WHERE run_id = '' AND +job_id = '' AND sequence > ? "
        f"ORDER BY sequence LIMIT {BATCH_ROWS}"
    )
    events = []
    for sequence, body in db.execute(query, (after,)):
        events.append(Event.FromString(body))
        events[-1].sequence = sequence
    return events


def remove_events(db: sqlite3.Connection, sequences: Sequence[int]) -> None:
    db.executemany("DELETE FROM events WHERE sequence = ?", zip(sequences))
    db.execute("UPDATE retention SET pruned_sequence = max(pruned_sequence, ?)", (max(sequences),))
