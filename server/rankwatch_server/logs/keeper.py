"""Fetches the tails of logs when an attempt or a job ends, so that they outlast the cluster."""

import asyncio
import contextlib
import functools
import logging
import sqlite3
import time
from collections import defaultdict

from rankwatch_server.errors import ApiError
from rankwatch_server.launch.ray_api import RayApi
from rankwatch_server.links import Links
from rankwatch_server.logs import ledger, running
from rankwatch_server.logs.fetcher import THROUGH_RAY, TailFetcher, Unreachable
from rankwatch_server.logs.ledger import Wanted
from rankwatch_server.store.database import Database

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
REFETCH_SECONDS = 10.0
# So that the tails of thousands of nodes do not crowd out their samples.
NODES_AT_ONCE = 32
LOGS_A_WRITE = 32


class LogKeeper:
    def __init__(self, db: Database, links: Links, ray: RayApi) -> None:
        self._db = db
        self._links = links
        self._fetcher = TailFetcher(db, links, ray)
        self._turns = asyncio.Semaphore(NODES_AT_ONCE)
        self._fetching: dict[str, asyncio.Task[None]] = {}
        self._cursor: int | None = None
        self._refetch_at = 0.0
        self._failing = False

    async def run(self) -> None:
        """It never returns."""
        await asyncio.gather(self._keep_ended(), self._copy_running())

    async def _copy_running(self) -> None:
        await asyncio.sleep(running.ROUND_SECONDS)  # The agents are not back yet.
        while True:
            try:
                await running.copy_round(self._db, self._fetcher)
            except Exception as error:
                self._complain(error)
                await asyncio.sleep(running.ROUND_SECONDS)

    async def _keep_ended(self) -> None:
        try:
            while True:
                try:
                    await self._plan()
                    await self._start_fetches()
                    self._failing = False
                except Exception as error:
                    self._complain(error)
                await asyncio.sleep(TICK_SECONDS)
        finally:
            for task in self._fetching.values():
                task.cancel()

    async def _plan(self) -> None:
        if self._cursor is None:
            self._cursor = await self._db.read_aside(ledger.find_cursor)
        statements, cursor = await self._db.read_aside(
            functools.partial(ledger.plan, cursor=self._cursor)
        )
        if statements:
            await self._db.write(statements)
        self._cursor = cursor

    async def _start_fetches(self) -> None:
        if again := time.monotonic() >= self._refetch_at:
            self._refetch_at = time.monotonic() + REFETCH_SECONDS
        idle = {THROUGH_RAY, *self._links.connected} - self._fetching.keys()
        by_node = defaultdict(list)
        for wanted in await self._db.read_aside(lambda db: ledger.find_owed(db, idle, again=again)):
            by_node[wanted.node_id].append(wanted)
        for node_id, owed in by_node.items():
            self._fetching[node_id] = asyncio.create_task(self._keep(node_id, owed[:LOGS_A_WRITE]))

    async def _keep(self, node_id: str, owed: list[Wanted]) -> None:
        statements, link = [], self._fetcher.link(node_id)
        try:
            async with self._turns:
                with contextlib.suppress(Unreachable):
                    for wanted in owed:
                        statements.append(
                            ledger.put_kept(wanted, await self._fetcher.fetch(wanted))
                        )
                if statements:
                    await self._db.write(statements)
        except Exception as error:
            self._complain(error)
            statements = []
        if len(statements) < len(owed) and link is not None and self._fetcher.link(node_id) is link:
            await asyncio.sleep(REFETCH_SECONDS)  # The agent is silent, or the disk is full.
        del self._fetching[node_id]

    def _complain(self, error: Exception) -> None:
        if not self._failing:
            is_expected = isinstance(error, sqlite3.Error | ApiError)
            log.warning("can't keep logs for now: %s", error, exc_info=not is_expected)
        self._failing = True
