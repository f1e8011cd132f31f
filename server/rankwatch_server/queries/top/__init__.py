"""What `rankwatch top` shows, at a cost that no number of callers raises."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator

from rankwatch_protos.clock import now
from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE
from rankwatch_protos.v1.node_service_pb2 import GetClusterOverviewRequest, GetTopRequest
from rankwatch_protos.v1.top_pb2 import Top
from rankwatch_server.queries.overview.cluster import ClusterLook
from rankwatch_server.queries.overview.situation import Situation
from rankwatch_server.queries.paging import DEFAULT_PAGE_SIZE
from rankwatch_server.queries.top.failures import latest_failures
from rankwatch_server.queries.top.findings import add_findings
from rankwatch_server.queries.top.gpus import add_gpus
from rankwatch_server.queries.top.ranks import add_ranks
from rankwatch_server.queries.top.runs import add_runs, under_way
from rankwatch_server.store.database import Database
from rankwatch_server.tracking.tracker import Tracker

TOP_CPU_SHARE = 0.05
TURN_SECONDS = 0.005


class Tops:
    """One is handed out again until its making has been TOP_CPU_SHARE of the time."""

    def __init__(
        self, db: Database, tracker: Tracker, situation: Callable[[], Awaitable[Situation]]
    ) -> None:
        self._db = db
        self._tracker = tracker
        self._situation = situation
        self._latest = Top()
        self._limit = 0
        self._good_until = -math.inf
        self._one_at_a_time = asyncio.Lock()

    async def get(self, request: GetTopRequest) -> Top:
        limit = min(request.limit or DEFAULT_PAGE_SIZE, PAGE_SIZE)
        top = await self._db.read(lambda db: latest_failures(db, limit))
        async with self._one_at_a_time:
            if limit > self._limit or time.monotonic() >= self._good_until:
                await self._renew(limit)
            top.MergeFrom(self._latest)
        for rows in (top.cluster.nodes, top.gpus, top.runs, top.ranks, top.findings):
            del rows[limit:]
        return top

    async def _renew(self, limit: int) -> None:
        top = Top(create_time=now())
        spent = await _in_turns(self._fill(top, await self._situation(), limit))
        self._latest, self._limit = top, limit
        self._good_until = time.monotonic() + spent / TOP_CPU_SHARE - spent

    def _fill(self, top: Top, situation: Situation, limit: int) -> Iterator[None]:
        """Yields wherever the event loop may have a turn."""
        tracker, nodes = self._tracker, list(situation.nodes.values())
        heard = {node.id for node in nodes if node.state == NODE_STATE_ONLINE}
        top.cluster.CopyFrom(
            ClusterLook(situation).overview(GetClusterOverviewRequest(node_limit=limit))
        )
        yield from add_gpus(top, nodes, situation, limit)
        going = yield from under_way(tracker, heard)
        yield from add_runs(top, going, tracker, limit)
        yield from add_ranks(top, going, tracker, limit)
        add_findings(top, going, situation, limit)


async def _in_turns(steps: Iterator[None]) -> float:
    """Returns the processor time that the steps took."""
    spent, began = 0.0, time.thread_time()
    for _ in steps:
        if (took := time.thread_time() - began) >= TURN_SECONDS:
            await asyncio.sleep(0)
            spent, began = spent + took, time.thread_time()
    return spent + time.thread_time() - began
