"""The connections. Writes and queries each have a thread, so a slow disk stalls no stream."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from rankwatch_server.errors import StartupError
from rankwatch_server.store.rows import Statement, joined
from rankwatch_server.store.schema import migrate

T = TypeVar("T")

# After a burst, the write-ahead log is cut back to this.
WAL_BYTES = 16 << 20
# The event loop stands back this long for a query. Else the query has to win Python's lock from it
# for each row, and under load takes a hundred times as long.
HEAD_START_SECONDS = 0.01
# The longest that a chore gives way to queries.
CHORE_DELAY_SECONDS = 0.5
# From the arrival of a call to its query takes a few rounds of the event loop.
APPROACH_SECONDS = 0.02


def used_bytes(db: sqlite3.Connection) -> int:
    """Without the free pages, which new rows fill before the file grows."""
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def unreadable(path: Path, error: Exception) -> StartupError:
    if str(error).endswith(("disk is full", "disk I/O error")) or isinstance(error, OSError):
        return StartupError(f"can't open {path}: {error}. Check the disk and its free space.")
    return StartupError(
        f"can't open {path}: {error}. Restore a backup, or move it away to start afresh."
    )


def _check_pages(db: sqlite3.Connection) -> None:
    """Writing to a damaged file spreads the damage, so this comes before the first write."""
    if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("it is damaged")


class _Reader:
    def __init__(self, path: Path, name: str, head_start: float = 0) -> None:
        self._head_start = head_start
        self._connection = sqlite3.connect(path, check_same_thread=False)
        # SQLite's own lower() knows only ASCII.
        self._connection.create_function("casefold", 1, str.casefold, deterministic=True)
        self._thread = ThreadPoolExecutor(1, name)
        self.under_way: set[asyncio.Future[Any]] = set()

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        def transact() -> T:
            self._connection.execute("BEGIN")
            try:
                return query(self._connection)
            finally:
                self._connection.rollback()

        answer = self._thread.submit(transact)
        if self._head_start and not self.under_way:
            wait([answer], self._head_start)
        self.under_way.add(awaited := asyncio.wrap_future(answer))
        try:
            return await awaited
        finally:
            self.under_way.remove(awaited)

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.exists():
                path.touch(mode=0o600)
            self._writer = sqlite3.connect(path, check_same_thread=False)
            try:
                _check_pages(self._writer)
                migrate(self._writer, str(path))
                self._writer.execute("PRAGMA journal_mode = WAL")
                # An agent drops what we acknowledge, so it must survive a power cut.
                self._writer.execute("PRAGMA synchronous = FULL")
                self._writer.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
            except BaseException:
                self._writer.close()
                raise
        except (OSError, sqlite3.Error) as error:
            raise unreadable(path, error) from error
        self._queries = _Reader(path, "database-read", HEAD_START_SECONDS)
        self._chores = _Reader(path, "database-chores")
        self.direct = sqlite3.connect(path)
        """For the event loop's own rare reads, which must not let another task in between."""
        self._write_thread = ThreadPoolExecutor(1, "database-write")
        self._expected_until = 0.0

    async def write(self, statements: Iterable[Statement]) -> None:
        """Runs the statements as one transaction."""

        def execute(db: sqlite3.Connection) -> None:
            for sql, values in joined(statements):
                db.execute(sql, values)

        await self.change(execute)

    async def change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Runs `work` as one transaction."""

        def transact() -> T:
            with self._writer:
                return work(self._writer)

        return await asyncio.get_running_loop().run_in_executor(self._write_thread, transact)

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Runs a query against one snapshot."""
        return await self._queries.read(query)

    async def read_aside(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """For the server's own chores, behind which no user should wait."""
        if self._queries.under_way:
            await asyncio.wait(self._queries.under_way, timeout=CHORE_DELAY_SECONDS)
        return await self._chores.read(query)

    def expect_query(self) -> None:
        self._expected_until = time.monotonic() + APPROACH_SECONDS

    def is_queried(self) -> bool:
        return bool(self._queries.under_way) or time.monotonic() < self._expected_until

    def close(self) -> None:
        self._queries.close()
        self._chores.close()
        self._write_thread.shutdown()
        for connection in (self.direct, self._writer):
            connection.close()
