"""Tracks that are done and wait for the disk. They go beside the saver's batches, never in them."""

import asyncio
import itertools
import logging
import sqlite3
from collections import deque
from collections.abc import Callable

from rankwatch_server.store.database import Database
from rankwatch_server.store.samples import add_blocks
from rankwatch_server.tracking.samples.track import Track

log = logging.getLogger(__name__)

WRITE_SECONDS = 1.0
# An agent's event may wait for one such transaction.
BATCH_TRACKS = 64
# Past these the oldest are dropped: while the disk is slow, and while it takes nothing.
MOST_TRACKS = 32_768
STUCK_TRACKS = 2048


class Backlog:
    def __init__(self, db: Database, is_stuck: Callable[[], bool]) -> None:
        self.tracks: deque[Track] = deque(maxlen=MOST_TRACKS)
        """Oldest first. Each stays until it is on disk."""
        self._db = db
        self._is_stuck = is_stuck
        self._writing = asyncio.Lock()
        self._has_complained = False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(WRITE_SECONDS)
            await self.write()

    async def write(self) -> None:
        async with self._writing:
            while self.tracks and not self._is_stuck() and await self._write_batch():
                pass
            while len(self.tracks) > STUCK_TRACKS:
                self.tracks.popleft()

    async def _write_batch(self) -> bool:
        batch = set(order := list(itertools.islice(self.tracks, BATCH_TRACKS)))
        blocks = ((track.subject, track.block()) for track in order)
        try:
            await self._db.change(lambda db: add_blocks(db, blocks))
        except sqlite3.Error as error:
            if not self._has_complained:
                log.warning("can't store the history of samples, so charts may get gaps: %s", error)
            self._has_complained = True
            return False
        except Exception:
            log.exception("can't store some of the history of samples, so it is dropped")
        self._has_complained = False
        while self.tracks and self.tracks[0] in batch:
            self.tracks.popleft()
        return True
