"""The connections. Writes and queries each have a thread, so a slow disk stalls no stream."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from rankwatch_server.errors import StartupError
from rankwatch_server.store.rows import Statement, joined
from rankwatch_server.store.schema import migrate

T = TypeVar("T")

# After a burst, the write-ahead log is cut back to this.
WAL_BYTES = 16 << 20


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
        self._reader = sqlite3.connect(path, check_same_thread=False)
        # SQLite's own lower() knows only ASCII.
        self._reader.create_function("casefold", 1, str.casefold, deterministic=True)
        self.direct = sqlite3.connect(path)
        """For the event loop's own rare reads, which must not let another task in between."""
        self._write_thread = ThreadPoolExecutor(1, "database-write")
        self._read_thread = ThreadPoolExecutor(1, "database-read")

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

        def transact() -> T:
            self._reader.execute("BEGIN")
            try:
                return query(self._reader)
            finally:
                self._reader.rollback()

        return await asyncio.get_running_loop().run_in_executor(self._read_thread, transact)

    def close(self) -> None:
        self._read_thread.shutdown()
        self._write_thread.shutdown()
        for connection in (self.direct, self._reader, self._writer):
            connection.close()
