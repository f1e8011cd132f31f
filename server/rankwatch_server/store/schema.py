"""The database's format and its migrations.

Each row holds one protobuf message in `body`. The other columns repeat what queries filter by.
To change the format, add a step to MIGRATIONS: never edit one that has been released.
"""

import sqlite3
from collections.abc import Sequence

from rankwatch_server.errors import StartupError

APPLICATION_ID = int.from_bytes(b"RNKW", "big")

MIGRATIONS: Sequence[str] = (
    """
    CREATE TABLE nodes (id TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE sessions (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state INTEGER, body BLOB NOT NULL
    );
    CREATE TABLE jobs (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT, state INTEGER,
        session_id TEXT, request_id TEXT UNIQUE, open INTEGER, time INTEGER, body BLOB NOT NULL
    );
    CREATE INDEX jobs_by_name ON jobs (name);
    CREATE INDEX open_jobs ON jobs (open) WHERE open;
    CREATE TABLE runs (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT, state INTEGER,
        session_id TEXT, job_id TEXT, open INTEGER, time INTEGER, body BLOB NOT NULL
    );
    CREATE INDEX runs_by_name ON runs (name);
    CREATE INDEX runs_by_job ON runs (job_id);
    CREATE INDEX open_runs ON runs (open) WHERE open;
    CREATE TABLE attempts (
        run_id TEXT, number INTEGER, state INTEGER, body BLOB NOT NULL,
        PRIMARY KEY (run_id, number)
    );
    CREATE TABLE workers (
        run_id TEXT, attempt INTEGER, rank INTEGER, state INTEGER, node_id TEXT, body BLOB NOT NULL,
        PRIMARY KEY (run_id, attempt, rank)
    );
    CREATE TABLE reports (
        run_id TEXT, number INTEGER, has_checkpoint INTEGER, body BLOB NOT NULL,
        PRIMARY KEY (run_id, number)
    );
    CREATE TABLE failures (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, job_id TEXT, run_id TEXT,
        attempt INTEGER, cause INTEGER, node_id TEXT, time INTEGER, body BLOB NOT NULL
    );
    CREATE INDEX failures_by_job ON failures (job_id);
    CREATE INDEX failures_by_run ON failures (run_id);
    CREATE TABLE gpu_faults (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, node_id TEXT, uuid TEXT,
        subject TEXT, open INTEGER, time INTEGER, body BLOB NOT NULL
    );
    CREATE INDEX gpu_faults_by_subject ON gpu_faults (node_id, subject);
    CREATE INDEX gpu_faults_by_time ON gpu_faults (time);
    CREATE TABLE events (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, job_id TEXT, run_id TEXT, body BLOB NOT NULL
    );
    CREATE INDEX events_by_job ON events (job_id);
    CREATE INDEX events_by_run ON events (run_id);
    """,
    """
    CREATE TABLE actions (
        position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, chain_id TEXT, kind INTEGER,
        time INTEGER, body BLOB NOT NULL
    );
    CREATE INDEX actions_by_chain ON actions (chain_id);
    CREATE TABLE quarantines (id TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE excused_faults (id TEXT PRIMARY KEY, count INTEGER NOT NULL);
    CREATE INDEX failures_by_time ON failures (time);
    """,
    """
    CREATE TABLE retention (
        pruned_sequence INTEGER NOT NULL, begun_sequence INTEGER, inherited INTEGER NOT NULL
    );
    INSERT INTO retention SELECT 0, NULL, EXISTS (SELECT 1 FROM events);
    CREATE TABLE kept_logs (
        run_id TEXT, job_id TEXT, attempt INTEGER, rank INTEGER, node_id TEXT, owed INTEGER,
        allowance INTEGER, stamp TEXT, sequence INTEGER, body BLOB NOT NULL,
        PRIMARY KEY (run_id, job_id, attempt, rank)
    );
    CREATE INDEX kept_logs_by_job ON kept_logs (job_id);
    CREATE INDEX kept_logs_by_sequence ON kept_logs (sequence);
    CREATE INDEX owed_logs ON kept_logs (node_id) WHERE owed;
    CREATE TABLE totals (
        kind TEXT, value INTEGER, count INTEGER NOT NULL, PRIMARY KEY (kind, value)
    );
    ALTER TABLE jobs ADD COLUMN counted INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN counted INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE failures ADD COLUMN counted INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX uncounted_jobs ON jobs (counted) WHERE counted = 0;
    CREATE INDEX uncounted_runs ON runs (counted) WHERE counted = 0;
    CREATE INDEX uncounted_failures ON failures (counted) WHERE counted = 0;
    """,
    """
    CREATE TABLE samples (
        run_id TEXT, attempt INTEGER, rank INTEGER, node_id TEXT, level INTEGER, time INTEGER,
        body BLOB NOT NULL
    );
    CREATE INDEX samples_by_subject ON samples (run_id, attempt, rank, node_id, level);
    CREATE INDEX node_samples_by_time ON samples (time) WHERE node_id != '';
    CREATE INDEX runs_by_time ON runs (time);
    CREATE INDEX runs_by_session ON runs (session_id, time);
    CREATE INDEX runs_by_state ON runs (state, time);
    CREATE INDEX jobs_by_time ON jobs (time);
    CREATE INDEX jobs_by_session ON jobs (session_id, time);
    CREATE INDEX jobs_by_state ON jobs (state, time);
    """,
)


def migrate(db: sqlite3.Connection, name: str, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Brings a database up to date. Each step happens wholly or not at all."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    (application,) = db.execute("PRAGMA application_id").fetchone()
    is_used = application or version or db.execute("SELECT 1 FROM sqlite_master").fetchone()
    if is_used and application != APPLICATION_ID:
        raise StartupError(f"{name} is not a rankwatch database. Move it away to start afresh.")
    if version > len(migrations):
        raise StartupError(
            f"{name} has format {version}, and this rankwatch reads up to {len(migrations)}. "
            "It was left as it is: upgrade rankwatch."
        )
    for number, step in enumerate(migrations[version:], version + 1):
        stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        try:
            db.executescript(f"BEGIN; {step}; {stamp} COMMIT;")
        except sqlite3.Error:
            db.rollback()
            raise
