"""Holds callers to the limits on how many streams they open and how fast those run."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from rankwatch_protos.limits import (
    AGENT_STREAMS,
    ANONYMOUS_STREAMS,
    EXPORT_STREAMS,
    LOG_STREAMS,
    UPLOAD_STREAMS,
    WATCH_STREAMS,
)
from rankwatch_server.errors import ResourceExhausted

ANONYMOUS = "health watches and reflection"
KINDS = {
    "Link": "agents",
    "WatchRun": "watches",
    "WatchEvents": "watches",
    "StreamLog": "logs",
    "ExportRun": "exports",
    "UploadWorkingDir": "uploads",
    "Watch": ANONYMOUS,
    "ServerReflectionInfo": ANONYMOUS,
}


class Streams:
    def __init__(self) -> None:
        self.limits = {
            "agents": AGENT_STREAMS,
            "watches": WATCH_STREAMS,
            "logs": LOG_STREAMS,
            "exports": EXPORT_STREAMS,
            "uploads": UPLOAD_STREAMS,
            ANONYMOUS: ANONYMOUS_STREAMS,
        }
        self.open: Counter[str] = Counter()

    @contextlib.contextmanager
    def hold(self, method: str) -> Iterator[None]:
        """Counts a call while it lasts, if it is a stream. Raises ResourceExhausted at once."""
        kind = KINDS.get(method.rpartition("/")[2])
        if kind is None:
            yield
            return
        if self.open[kind] >= self.limits[kind]:
            raise ResourceExhausted(
                f"the server has {self.limits[kind]} streams open for {kind}, which is its limit. "
                "Try again when one has ended."
            )
        self.open[kind] += 1
        try:
            yield
        finally:
            self.open[kind] -= 1


class Throttle:
    """Slows one stream to a rate. What fits in a second goes at once."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._paid_until = 0.0

    def delay(self, amount: float, moment: float) -> float:
        self._paid_until = max(self._paid_until, moment - 1) + amount / self._per_second
        return max(0.0, self._paid_until - moment)

    async def spend(self, amount: float) -> None:
        """Always lets other tasks run."""
        await asyncio.sleep(self.delay(amount, time.monotonic()))
