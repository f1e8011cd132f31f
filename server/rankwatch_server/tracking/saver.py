"""Writes changes in batches, and tells those who wait for the disk."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable

from rankwatch_server.errors import ResourceExhausted
from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import Statement

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
# A batch that took longer to make is followed by a longer pause, in which agents are heard.
QUICK_SECONDS = 0.05
PAUSE_FACTOR = 3
LONGEST_PAUSE_SECONDS = 1.0


class Saver:
    """What happens during one commit goes into the next, so load makes batches, not queues."""

    def __init__(self, db: Database, collect: Callable[[], list[Statement]]) -> None:
        self._db = db
        self._collect = collect
        self._wanted = asyncio.Event()
        self._unsaved: list[Statement] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._collecting_seconds = 0.0
        self.problem = ""
        """Why the last batch was not written. No other is made until it has been."""
        self.next_commit = asyncio.Event()
        """Set by the next commit. Take it before reading, so that none is missed."""

    @property
    def idle(self) -> bool:
        return not self._unsaved

    def wake(self) -> None:
        self._wanted.set()

    async def saved(self) -> None:
        """Returns once all changes so far are on disk. Raises ResourceExhausted if not."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self.wake()
        await waiter

    async def writable(self) -> None:
        """Returns once there is no problem."""
        while self.problem:
            with contextlib.suppress(ResourceExhausted):
                await self.saved()

    async def write_now(self, statements: list[Statement]) -> None:
        """Writes outside the batches. If that fails, it is not tried again."""
        if self.problem:
            raise ResourceExhausted(self.problem)
        await self._write(statements)

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            await self._flush()
            if self.problem:
                await asyncio.sleep(RETRY_SECONDS)
                self.wake()
            elif self._collecting_seconds > QUICK_SECONDS:
                await asyncio.sleep(
                    min(PAUSE_FACTOR * self._collecting_seconds, LONGEST_PAUSE_SECONDS)
                )

    async def _flush(self) -> None:
        waiters, self._waiters = self._waiters, []
        try:
            await self._write_unsaved()
            began = time.thread_time()
            self._unsaved = self._collect()
            self._collecting_seconds = time.thread_time() - began
            await self._write_unsaved()
        except ResourceExhausted as error:
            if not self.problem:
                log.error(
                    "%s Until it can, it launches nothing and agents keep their events.", error
                )
            self.problem = str(error)
        else:
            if self.problem:
                log.info("the server can write its database again")
            self.problem = ""
        for waiter in (waiter for waiter in waiters if not waiter.done()):
            if self.problem:
                waiter.set_exception(ResourceExhausted(self.problem))
            else:
                waiter.set_result(None)

    async def _write_unsaved(self) -> None:
        if self._unsaved:
            await self._write(self._unsaved)
            self._unsaved = []

    async def _write(self, statements: list[Statement]) -> None:
        try:
            await self._db.write(statements)
        except sqlite3.Error as error:
            raise ResourceExhausted(
                f"the server can't write its database: {error}. Check the disk under its home."
            ) from error
        self.next_commit.set()
        self.next_commit = asyncio.Event()
