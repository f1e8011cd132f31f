"""Lets all who ask about a large cluster share one look at it."""

import time
from collections.abc import Awaitable, Callable

from rankwatch_server.queries.overview.cluster import ClusterLook
from rankwatch_server.queries.overview.situation import Situation

# A look takes about 50 µs for each node, so this keeps it to about 3% of one core.
KEEP_SECONDS_PER_NODE = 0.0015
ALWAYS_FRESH_NODES = 128


class RecentLook:
    def __init__(self, situation: Callable[[], Awaitable[Situation]]) -> None:
        self._situation = situation
        self._kept: tuple[ClusterLook, float, object] | None = None

    async def get(self, premises: object) -> ClusterLook:
        """`premises` holds what must show at once when it changes."""
        if self._kept is not None:
            look, until, earlier = self._kept
            if time.monotonic() < until and earlier == premises:
                return look
        look = ClusterLook(await self._situation())
        until = time.monotonic() + KEEP_SECONDS_PER_NODE * look.size
        self._kept = (look, until, premises) if look.size > ALWAYS_FRESH_NODES else None
        return look
