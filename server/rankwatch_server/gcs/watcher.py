"""Keeps the tracker's view of the cluster current."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from rankwatch_protos.v1.job_pb2 import Scaling
from rankwatch_protos.v1.plan_pb2 import FIT_IF_GROWN, Plan
from rankwatch_server.errors import FailedPrecondition
from rankwatch_server.gcs.calls import Gcs, GcsUnavailable
from rankwatch_server.gcs.fates import read_fates
from rankwatch_server.gcs.owners import Owners
from rankwatch_server.gcs.reading import Autoscaling, Reading, name_nodes, read_demands, read_nodes
from rankwatch_server.placement.cluster import Cluster, Host
from rankwatch_server.placement.planner import plan
from rankwatch_server.tracking.tracker import Tracker

T = TypeVar("T")

log = logging.getLogger(__name__)

GCS_POLL_SECONDS = 1.0
# Reading a large cluster costs more, and is done more rarely: it gets this share of one core.
CPU_SHARE = 0.03
# About what a reading takes for each node and each bundle.
NODE_SECONDS, HOLD_SECONDS = 30e-6, 5e-6
# A question gets a reading of its own where that takes no longer than this.
QUICK_SECONDS = 0.02
AUTOSCALING_SECONDS = 60.0
# A Ray that has just started takes a few seconds to say where its GCS is, and whether it grows.
YOUNG_SECONDS = 12.0
RETRY_SECONDS = 0.25
TURN_SECONDS = 0.001
# A plan for more can take long, and gets a thread.
QUICK_WORKERS = 20_000


class GcsNotFoundYet(GcsUnavailable):
    """Ray's dashboard does not know where the GCS is, as in the first seconds."""


@dataclass(frozen=True)
class GcsSource:
    find_address: Callable[[], Awaitable[str]]
    """Raises FailedPrecondition."""
    find_token: Callable[[], str]
    nodes_may_join: bool
    """Something other than Ray's autoscaler adds nodes."""


async def _in_turns(items: Iterable[T]) -> list[T]:
    """Lets calls in between. On a thread, the work would slow each of them to half speed."""
    done, began = [], time.monotonic()
    for item in items:
        done.append(item)
        if time.monotonic() - began > TURN_SECONDS:
            await asyncio.sleep(TURN_SECONDS)
            began = time.monotonic()
    return done


class ClusterWatcher:
    def __init__(self, tracker: Tracker, source: GcsSource) -> None:
        self._tracker = tracker
        self._source = source
        self._link: tuple[Gcs, Owners] | None = None
        self._session_id = ""
        self._autoscaling: Autoscaling | None = None
        self._autoscaling_read = 0.0
        self._cost = 0.0
        self._readings: list[Reading] = []
        self._hosts: dict[str, Host] = {}
        self._reading = asyncio.Lock()
        self._complaint = ""
        self._first_seen = time.monotonic()

    async def run(self) -> None:
        try:
            while True:
                try:
                    if self._tracker.sessions.answering:
                        await self._refresh()
                    else:
                        self._forget()
                except FailedPrecondition:
                    pass
                except Exception:
                    log.exception("can't read the cluster's resources; trying again")
                await asyncio.sleep(max(GCS_POLL_SECONDS, self._cost / CPU_SHARE))
        finally:
            await self._hang_up()

    async def current(self) -> Cluster:
        """The cluster now, or as last read if it is large. Raises FailedPrecondition."""
        if self._tracker.cluster is not None and self._cost > QUICK_SECONDS:
            return self._tracker.cluster
        while True:
            try:
                # A caller that hangs up must not cut a reading short.
                return await asyncio.shield(self._refresh())
            except GcsNotFoundYet:
                if not self._is_young():
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    def absence(self) -> str:
        """Why the tracker has no cluster. Empty if it has one."""
        if self._tracker.cluster is not None:
            return ""
        if not self._tracker.sessions.answering:
            return (
                "Ray does not answer the server. Start it with `ray start --head`, "
                "or give `rankwatch server` the right --ray-address."
            )
        return self._complaint or "Ray's GCS has not answered yet."

    async def plan(self, scaling: Scaling) -> Plan:
        """Raises FailedPrecondition."""
        while True:
            cluster = await self.current()
            if max(scaling.workers, scaling.max_workers) <= QUICK_WORKERS:
                answer = plan(scaling, cluster)
            else:
                answer = await asyncio.to_thread(plan, scaling, cluster)
            is_known = self._autoscaling is not None and self._autoscaling.is_known
            if answer.fit != FIT_IF_GROWN or is_known or not self._is_young():
                return answer
            await asyncio.sleep(RETRY_SECONDS)

    def _forget(self) -> None:
        self._tracker.cluster = None
        self._tracker.nodes.take_fates({})

    def _is_young(self) -> bool:
        return time.monotonic() - self._first_seen < YOUNG_SECONDS

    async def _refresh(self) -> Cluster:
        async with self._reading:
            try:
                cluster = self._tracker.cluster = await self._read()
            except Exception as error:
                self._forget()
                await self._hang_up()
                is_early = self._is_young() and isinstance(error, GcsNotFoundYet)
                is_news = str(error) != self._complaint and not is_early
                if isinstance(error, GcsUnavailable) and is_news:
                    log.warning("%s", error)
                    self._complaint = str(error)
                raise
        self._complaint = ""
        return cluster

    async def _read(self) -> Cluster:
        if self._tracker.sessions.answering not in ("", self._session_id):
            self._session_id, self._first_seen = self._tracker.sessions.answering, time.monotonic()
            await self._hang_up()
        gcs, owners = self._link or await self._connect()
        state = await gcs.resources()
        if self._tracker.sessions.answering not in ("", state.cluster_session_name):
            raise GcsUnavailable(
                f"the GCS at {gcs.address} is that of {state.cluster_session_name}, and the "
                f"dashboard that of {self._session_id}. Check --ray-gcs-address."
            )
        nodes = self._tracker.nodes
        nodes.take_fates(await read_fates(gcs, state, nodes.fates))
        readings = self._readings = await _in_turns(read_nodes(state, self._readings))
        hostnames = {
            ray_node.id: node.hostname
            for node in nodes.by_id.values()
            for ray_node in node.ray_nodes
        }
        named = zip(
            readings, name_nodes(readings, hostnames), await owners.holds(readings), strict=True
        )
        hosts = await _in_turns(
            self._kept(reading.host(name, holds)) for reading, name, holds in named
        )
        self._hosts = {host.id: host for host in hosts}
        self._cost = sum(NODE_SECONDS + HOLD_SECONDS * len(host.holds) for host in hosts)
        node_types = (await self._read_autoscaling(gcs)).node_types(readings)
        return Cluster(
            hosts=sorted(hosts, key=lambda host: (host.name, host.id)),
            node_types=None if self._source.nodes_may_join else node_types,
            demands=read_demands(state),
        )

    def _kept(self, host: Host) -> Host:
        """The earlier one if it is the same, so that its sums need not be worked out again."""
        if host.id in self._tracker.avoided:
            host = replace(host, quarantined=True)
        known = self._hosts.get(host.id)
        return known if known is not None and known == host else host.summed()

    async def _read_autoscaling(self, gcs: Gcs) -> Autoscaling:
        known, age = self._autoscaling, time.monotonic() - self._autoscaling_read
        if known is None or not known.is_known or age > AUTOSCALING_SECONDS:
            values = await asyncio.gather(
                gcs.value(b"__autoscaler_cluster_config", b"__autoscaler"),
                gcs.value(b"__autoscaler_v2_enabled", b"__autoscaler"),
                gcs.value(b"__autoscaling_status"),
            )
            known = self._autoscaling = await asyncio.to_thread(Autoscaling.read, *values)
            self._autoscaling_read = time.monotonic()
        return known

    async def _connect(self) -> tuple[Gcs, Owners]:
        gcs = Gcs(await self._source.find_address(), self._source.find_token)
        self._link = gcs, Owners(gcs, self._tracker)
        await gcs.greet()
        return self._link

    async def _hang_up(self) -> None:
        link, self._link, self._autoscaling = self._link, None, None
        if link is not None:
            await link[0].close()
