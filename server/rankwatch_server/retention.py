"""Removes the oldest history that has ended, by age and by the database's size."""

import asyncio
import functools
import logging
import math
import sqlite3
from dataclasses import dataclass

from rankwatch_protos.clock import now
from rankwatch_protos.limits import KEEP_BYTES, KEEP_DAYS
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.store import pruning
from rankwatch_server.store.database import Database, used_bytes
from rankwatch_server.store.rows import microseconds
from rankwatch_server.store.samples import remove_node_blocks
from rankwatch_server.tracking.tracker import Tracker

log = logging.getLogger(__name__)

PRUNE_SECONDS = 60.0
# Between two batches, the disk is the others'.
REST_SECONDS = 0.01
STORIES_AT_ONCE = 200
# A watcher may still need these, and they are too small to matter.
RECENT_SECONDS = 3600
DAY_SECONDS = 86400


@dataclass(frozen=True)
class Retention:
    """None is the default, and infinity is no limit."""

    seconds: float | None = None
    size_bytes: float | None = None


class Pruner:
    def __init__(self, db: Database, tracker: Tracker, wanted: Retention) -> None:
        self._db = db
        self._tracker = tracker
        # Whoever upgrades has not asked for history to be deleted.
        inherited = pruning.is_inherited(db.direct)
        self._seconds = wanted.seconds or (math.inf if inherited else KEEP_DAYS * DAY_SECONDS)
        self._size_bytes = wanted.size_bytes or (math.inf if inherited else KEEP_BYTES)
        self._complaint = ""
        if inherited and wanted == Retention():
            log.warning(
                "this database is from a release that kept all history, so nothing is removed. "
                "To bound it, give --keep-for and --keep-size."
            )

    async def run(self) -> None:
        while True:
            try:
                await self.prune()
            except sqlite3.Error as error:
                self._complain(f"can't remove old history: {error}")
            except Exception:
                log.exception("can't remove old history; trying again")
            await asyncio.sleep(PRUNE_SECONDS)

    async def prune(self) -> None:
        moment = microseconds(now())
        horizon = await self._remove_stories(moment - self._seconds * 1e6)
        if await self._is_too_large():
            horizon = max(horizon, moment - RECENT_SECONDS * 1e6)
        await self._remove_cluster_events(horizon)
        while await self._db.change(functools.partial(remove_node_blocks, before=horizon)):
            await asyncio.sleep(REST_SECONDS)
        self._complain(
            f"the database is over --keep-size {format_bytes(self._size_bytes)}, and what it "
            "holds is still open or has only just ended"
            if await self._is_too_large()
            else ""
        )

    async def _remove_stories(self, horizon: float) -> float:
        """Returns the time up to which history is now gone."""
        too_old, count = horizon, 0
        oldest = functools.partial(pruning.oldest_stories, count=STORIES_AT_ONCE)
        may_be_more = True
        while may_be_more:
            may_be_more = False
            for story in await self._db.read_aside(oldest):
                is_due = story.is_begun or story.last_time < too_old
                if not (is_due or await self._is_too_large()):
                    may_be_more = False
                    break
                if await self._remove(story):
                    horizon, count, may_be_more = max(horizon, story.last_time), count + 1, True
        if count:
            log.info("retention removed the history of %d ended jobs or runs", count)
        return horizon

    async def _remove(self, story: pruning.Story) -> bool:
        """Gives way if late evidence has brought the story back into memory."""
        is_thin = False
        while not any(map(self._tracker.holds, story.ids)):
            if is_thin:
                self._tracker.removing = story.ids
                try:
                    await self._db.change(functools.partial(pruning.remove, story=story))
                finally:
                    self._tracker.removing = frozenset()
                return True
            is_thin = not await self._db.change(functools.partial(pruning.thin, story=story))
            await asyncio.sleep(REST_SECONDS)
        return False

    async def _remove_cluster_events(self, horizon: float) -> None:
        """Each node's last one before the horizon stays: an export needs its state back then."""
        latest: dict[str, int] = {}
        after = 0
        while events := await self._db.read_aside(
            functools.partial(pruning.cluster_events, after=after)
        ):
            old = [event for event in events if microseconds(event.event_time) < horizon]
            doomed = [event.sequence for event in old if not event.node.id]
            for event in (event for event in old if event.node.id):
                doomed += [latest[event.node.id]] if event.node.id in latest else []
                latest[event.node.id] = event.sequence
            if doomed:
                await self._db.change(functools.partial(pruning.remove_events, sequences=doomed))
            if len(old) < len(events):
                return
            after = events[-1].sequence
            await asyncio.sleep(REST_SECONDS)

    async def _is_too_large(self) -> bool:
        return await self._db.read_aside(used_bytes) > self._size_bytes

    def _complain(self, complaint: str) -> None:
        if complaint and complaint != self._complaint:
            log.warning("%s", complaint)
        self._complaint = complaint
