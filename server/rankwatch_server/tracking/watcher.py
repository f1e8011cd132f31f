"""Sets each open run beside the latest samples. This is no evidence that delays a settling."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_server.placement.cluster import Cluster
from rankwatch_server.tracking import run_state
from rankwatch_server.tracking.family import Family, TrackedRun
from rankwatch_server.tracking.gpus import GpuWatch
from rankwatch_server.tracking.looks import BREATH_SECONDS, SLICE_RANKS, Looks
from rankwatch_server.tracking.pace import PaceWatch
from rankwatch_server.tracking.samples.recorder import Recorder
from rankwatch_server.tracking.stalls import StallWatch
from rankwatch_server.tracking.usage import watch_usage
from rankwatch_server.tracking.waits import WaitWatch

log = logging.getLogger(__name__)


@dataclass
class Watcher:
    nodes: Mapping[str, Node]
    gpus: GpuWatch
    pace: PaceWatch
    samples: Recorder
    cluster_of: Callable[[TrackedRun], Cluster | None]
    review: Callable[[list[Family]], None]
    save: Callable[[Family, TrackedRun], None]
    """Without deriving it."""
    looks: Looks
    _waits: WaitWatch = field(default_factory=WaitWatch)
    _stalls: StallWatch = field(default_factory=StallWatch)

    async def watch(self, families: list[Family]) -> None:
        """One round. Others get their turn between two runs."""
        # An install may have begun or ended.
        if runless := [family for family in families if family.job_is_open and not family.runs]:
            self.review(runless)
        runs = [(family, tracked) for family in families for tracked in family.runs.values()]
        going = [(family, tracked) for family, tracked in runs if _is_going(tracked)]
        crowd = sum(len(tracked.latest.workers) for _, tracked in going if tracked.latest)
        breathed = time.monotonic()
        for family, tracked in going:
            if time.monotonic() - breathed > BREATH_SECONDS:
                await asyncio.sleep(0)
                breathed = time.monotonic()
            if _is_going(tracked):
                tracked.crowd = crowd
                self._watch(family, tracked)
        if crowd > SLICE_RANKS:
            await asyncio.sleep(BREATH_SECONDS)
        unsettled = {t.record.run.id: t for _, t in runs if not t.record.run.settled}
        latest = (tracked.latest for tracked in unsettled.values())
        self.samples.take_workers([it for it in latest if it and it.watch])
        self._stalls.keep_only(unsettled)
        self.pace.keep_only(unsettled)

    def _watch(self, family: Family, tracked: TrackedRun) -> None:
        case, cluster = tracked.dossier(family.job, self.nodes).case(), self.cluster_of(tracked)
        run_id, attempt = tracked.record.run.id, tracked.latest

        def changed() -> None:
            tracked.has_news = True
            self.review([family])

        def measured() -> None:
            if tracked.is_well:
                self.save(family, tracked)
            else:
                changed()

        def is_wanted() -> bool:
            is_same = attempt is not None and attempt is tracked.latest
            return is_same and _is_going(tracked) and not case.attempt.HasField("ending")

        # A hang can't wait, so these are never put off.
        for watch in (self._waits.watch, self.gpus.watch, self._stalls.watch):
            try:
                if watch(tracked, case, cluster, time.monotonic()):
                    changed()
            except Exception:
                log.exception("can't watch run %s", run_id)
        for look in (watch_usage, self.gpus.watch_use, self.pace.watch):
            steps = look(tracked, case, cluster, time.monotonic())
            self.looks.take((run_id, look.__qualname__), steps, is_wanted, measured)


def _is_going(tracked: TrackedRun) -> bool:
    return tracked.record.run.state not in run_state.ENDED
