"""Keeps events on disk until the server acknowledges them.

An event and the journal position that it came from are saved in one transaction, so a restart
neither skips a line nor sends it under a second number.
"""

import contextlib
import itertools
import logging
import sqlite3
import time
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from rankwatch_protos.v1.agent_pb2 import AgentEvent

log = logging.getLogger(__name__)

FORMAT = 1
SCHEMA = f"""
BEGIN;
CREATE TABLE spool (id TEXT NOT NULL, last_sequence INTEGER NOT NULL);
CREATE TABLE events (sequence INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE sessions (path TEXT PRIMARY KEY);
CREATE TABLE journals (
    session TEXT, name TEXT, segment INTEGER, offset INTEGER, finished INTEGER,
    PRIMARY KEY (session, name)
);
INSERT INTO spool VALUES ('{{id}}', 0);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Past either, journals wait where they are.
FULL_EVENT_COUNT = 20_000
FULL_BYTES = 64 << 20
RETRY_SECONDS = 1.0
WIPE_SECONDS = 10.0
BATCH_BYTES = 1 << 20


class SpoolError(Exception):
    """The spool can't be used. The message says what to do."""


@dataclass(frozen=True)
class Position:
    """How far a journal has been read."""

    segment: int = 0
    offset: int = 0
    finished: bool = False
    """Its writer's exit has been reported."""


class Spool:
    """Works from memory, so that events still go out while the disk is full."""

    def __init__(self, path: Path) -> None:
        self._db = _open(path)
        try:
            ((self.id, self._last),) = self._db.execute("SELECT id, last_sequence FROM spool")
            rows = self._db.execute("SELECT body FROM events ORDER BY sequence")
            self._events = deque(AgentEvent.FromString(body) for (body,) in rows)
        except (sqlite3.Error, ValueError, DecodeError) as error:
            self._db.close()
            raise _damaged(path, error) from error
        self._size = sum(event.ByteSize() for event in self._events)
        self._saved_sequence, self._acknowledged = self._last, 0
        self._unsaved: dict[tuple[str, ...], tuple[str, tuple[object, ...]]] = {}
        """By what each statement sets, so that a full disk makes no queue."""
        self._retry_at = 0.0
        self._wiped_sequence, self._wipe_at = 0, 0.0

    @property
    def full(self) -> bool:
        return len(self._events) >= FULL_EVENT_COUNT or self._size >= FULL_BYTES

    def append(self, event: AgentEvent) -> None:
        # Numbers follow the clock, so none is used twice even if the last were never saved.
        event.sequence = self._last = max(self._last + 1, time.time_ns() // 1000)
        self._events.append(event)
        self._size += event.ByteSize()

    def after(self, sequence: int) -> list[AgentEvent]:
        """The next events to send, as many as suit one message."""
        batch: list[AgentEvent] = []
        size = 0
        for event in itertools.dropwhile(lambda event: event.sequence <= sequence, self._events):
            size += event.ByteSize()
            if batch and size > BATCH_BYTES:
                break
            batch.append(event)
        return batch

    def acknowledge(self, sequence: int) -> None:
        while self._events and self._events[0].sequence <= sequence:
            self._size -= self._events.popleft().ByteSize()
        self._last = max(self._last, sequence)
        self._acknowledged = max(self._acknowledged, sequence)
        self._queue((), "DELETE FROM events WHERE sequence <= ?", self._acknowledged)

    def sessions(self) -> list[str]:
        """The session folders seen before, oldest first."""
        return [path for (path,) in self._db.execute("SELECT path FROM sessions ORDER BY rowid")]

    def remember_session(self, path: str) -> None:
        if ("remember", path) not in self._unsaved:
            self._queue(("remember", path), "INSERT OR IGNORE INTO sessions VALUES (?)", path)

    def forget_session(self, path: str) -> None:
        self._unsaved.pop(("remember", path), None)
        self._queue(("forget", path), "DELETE FROM sessions WHERE path = ?", path)
        self._queue(("forget journals", path), "DELETE FROM journals WHERE session = ?", path)

    def positions(self, session: str) -> dict[str, Position]:
        query = "SELECT name, segment, offset, finished FROM journals WHERE session = ?"
        return {
            name: Position(segment, offset, bool(finished))
            for name, segment, offset, finished in self._db.execute(query, (session,))
        }

    def set_position(self, session: str, name: str, position: Position) -> None:
        row = session, name, position.segment, position.offset, position.finished
        self._queue(
            ("position", session, name),
            "INSERT OR REPLACE INTO journals VALUES (?, ?, ?, ?, ?)",
            *row,
        )

    def save(self) -> None:
        """Writes what has changed. If the disk refuses, a later call tries again."""
        has_news = self._unsaved or self._saved_sequence < self._last
        if not has_news:
            self._wipe()
        if not has_news or time.monotonic() < self._retry_at:
            return
        new = itertools.takewhile(
            lambda event: event.sequence > self._saved_sequence, reversed(self._events)
        )
        rows = [(event.sequence, event.SerializeToString()) for event in new]
        try:
            with self._db:
                for statement, values in self._unsaved.values():
                    self._db.execute(statement, values)
                self._db.executemany("INSERT INTO events VALUES (?, ?)", reversed(rows))
                self._db.execute("UPDATE spool SET last_sequence = ?", (self._last,))
        except sqlite3.Error as error:
            if not self._retry_at:
                log.warning("can't save events (%s); they are kept in memory", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
        else:
            self._unsaved.clear()
            self._saved_sequence, self._retry_at = self._last, 0.0

    def close(self) -> None:
        self._retry_at = 0.0
        self.save()
        self._db.close()

    def _wipe(self) -> None:
        """Events can hold a job's secrets, and SQLite's log keeps what was deleted."""
        if self._acknowledged > self._wiped_sequence and time.monotonic() >= self._wipe_at:
            self._wipe_at = time.monotonic() + WIPE_SECONDS
            with contextlib.suppress(sqlite3.Error):
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._wiped_sequence = self._acknowledged

    def _queue(self, key: tuple[str, ...], statement: str, *values: object) -> None:
        self._unsaved.pop(key, None)  # The latest goes last.
        self._unsaved[key] = statement, values


def _open(path: Path) -> sqlite3.Connection:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        db = sqlite3.connect(path, timeout=0)
        # The exclusive lock keeps a second agent out, and lets WAL work on a network disk.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            db.close()
            raise SpoolError(
                f"{path} is from a newer rankwatch (format {version}); upgrade this one"
            )
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA cache_size = -256")  # In KiB. Most pages are read once.
        db.executescript(
            SCHEMA.format(id=uuid.uuid4().hex) if version == 0 else "BEGIN EXCLUSIVE; COMMIT"
        )
    except (OSError, sqlite3.Error) as error:
        if "locked" in str(error):
            raise SpoolError(
                f"another agent is running for this node: it holds {path}. "
                "Stop it, or give this one another --node-name."
            ) from error
        if type(error) is sqlite3.DatabaseError:  # Its subclasses are for other troubles.
            raise _damaged(path, error) from error
        raise SpoolError(f"can't use {path}: {error}") from error
    return db


def _damaged(path: Path, error: Exception) -> SpoolError:
    return SpoolError(
        f"{path} is damaged ({error}). Delete it; the events in it that were not sent are lost."
    )
