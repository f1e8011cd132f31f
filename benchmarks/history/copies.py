"""Makes a long history from copies of a few jobs, each under new ids and at another time.

Ids and times are replaced in the stored bytes by others of the same length, which is many times
faster than parsing each record.
"""

import contextlib
import hashlib
import itertools
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.v1.node_pb2 import SESSION_STATE_ENDED, Session
from rankwatch_protos.v1.records_pb2 import JobRecord
from rankwatch_server.store.rows import load, put_session
from rankwatch_server.store.schema import migrate
from rankwatch_server.web.metrics.totals import DUE

# At this pace 10,000 runs stay within the default retention.
SECONDS_APART = 600
JOBS_PER_SESSION = 100
LONGEST_JOB_SECONDS = 60
OF_ITS_RUNS = "run_id IN (SELECT id FROM runs WHERE job_id = :job)"
ROWS_OF_A_JOB = {
    "jobs": "id = :job",
    "runs": "job_id = :job",
    "attempts": OF_ITS_RUNS,
    "workers": OF_ITS_RUNS,
    "reports": OF_ITS_RUNS,
    "failures": "job_id = :job",
    "events": f"job_id = :job OR {OF_ITS_RUNS}",
}
NUMBERED_BY_SQLITE = ("position", "sequence")


class Original:
    """All that is stored about one job."""

    def __init__(self, db: sqlite3.Connection, record: JobRecord) -> None:
        job = record.job
        self.run_count = len(job.run_ids)
        self._session_id = job.session_id
        self._job_id = job.id
        self._ids = [job.request_id, *job.run_ids]
        seconds = range(job.create_time.seconds, job.end_time.seconds + LONGEST_JOB_SECONDS)
        old = [*map(str.encode, [job.id, job.session_id, *self._ids]), *map(_encoded, seconds)]
        self._rows: dict[str, list[dict[str, Any]]] = {}
        pattern = re.compile(b"(%s)" % b"|".join(map(re.escape, old)))
        for table, condition in ROWS_OF_A_JOB.items():
            found = db.execute(f"SELECT * FROM {table} WHERE {condition}", {"job": job.id})
            self._rows[table] = [
                {**row, "body": pattern.split(row["body"])} for row in _as_dicts(found)
            ]
        used = {part for rows in self._rows.values() for row in rows for part in row["body"]}
        self._used_seconds = [second for second in seconds if _encoded(second) in used]

    def copy_to(self, db: sqlite3.Connection, age: int) -> None:
        """`age` counts the jobs after it. The same age gives the same rows in any database."""
        shift = (age + 1) * SECONDS_APART
        ids = {old: _renamed(old, age) for old in self._ids}
        ids[self._job_id] = f"{self._job_id[:-6]}{age:06x}"
        ids[self._session_id] = _session_at(self._session_id, age)
        parts = {old.encode(): new.encode() for old, new in ids.items()}
        parts |= {_encoded(second): _encoded(second - shift) for second in self._used_seconds}
        for table, rows in self._rows.items():
            if not rows:
                continue
            copies: list[dict[str, Any]] = [
                {name: ids.get(value, value) for name, value in _cells(row)} for row in rows
            ]
            for row, copy in zip(rows, copies, strict=True):
                copy["body"] = b"".join([parts.get(part, part) for part in row["body"]])
                if "time" in copy:
                    copy["time"] -= shift * 1_000_000
            if table == "failures":
                for copy, (old, new) in itertools.product(copies, ids.items()):
                    copy["id"] = copy["id"].replace(old, new)
            names, marks = ", ".join(copies[0]), ", ".join("?" * len(copies[0]))
            values = [tuple(copy.values()) for copy in copies]
            db.executemany(f"INSERT INTO {table} ({names}) VALUES ({marks})", values)


def seed(source: Path, home: Path, run_count: int) -> None:
    """A longer history reaches further back, and its newest part is the same as a shorter one."""
    with contextlib.closing(sqlite3.connect(source)) as db:
        originals = [Original(db, job) for job in load(db, JobRecord, "SELECT body FROM jobs")]
        (session,) = load(db, Session, "SELECT body FROM sessions")
        nodes = db.execute("SELECT id, body FROM nodes").fetchall()
    newest_first: list[Original] = []
    for original in itertools.cycle(originals):
        newest_first.append(original)
        if (run_count := run_count - original.run_count) <= 0:
            break
    home.mkdir(mode=0o700)
    with contextlib.closing(sqlite3.connect(home / source.name)) as db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        migrate(db, source.name)
        with db:
            db.executemany("INSERT INTO nodes VALUES (?, ?)", nodes)
            for age, original in reversed(list(enumerate(newest_first))):
                if age % JOBS_PER_SESSION == 0:
                    ended = Session(id=_session_at(session.id, age), state=SESSION_STATE_ENDED)
                    db.execute(*put_session(ended))
                original.copy_to(db, age)
            for table in DUE:  # Or the server would count them while it is being timed.
                db.execute(f"UPDATE {table} SET counted = 1")


def _session_at(original: str, age: int) -> str:
    return f"{original[:-8]}{age // JOBS_PER_SESSION:06}_1"


def _renamed(old: str, age: int) -> str:
    return hashlib.sha256(f"{old}{age}".encode()).hexdigest()[: len(old)]


def _encoded(second: int) -> bytes:
    return Timestamp(seconds=second).SerializeToString()


def _as_dicts(cursor: sqlite3.Cursor) -> Iterator[dict[str, Any]]:
    names = [column[0] for column in cursor.description]
    for row in cursor:
        yield {n: v for n, v in zip(names, row, strict=True) if n not in NUMBERED_BY_SQLITE}


def _cells(row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in row.items() if name != "body")
