"""The whole cluster at a glance. Only the nodes that are returned are looked at in full."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_protos.v1 import overview_pb2 as pb
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.node_service_pb2 import GetClusterOverviewRequest
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.wording.nodes import is_amount
from rankwatch_server.doctor.survey import unwatched_hosts
from rankwatch_server.placement.allocations import HOLDERS_SHOWN, resource_names
from rankwatch_server.placement.cluster import Host
from rankwatch_server.placement.holders import holders_on
from rankwatch_server.queries.overview import concerns
from rankwatch_server.queries.overview.gpus import GpuTally
from rankwatch_server.queries.overview.situation import Situation
from rankwatch_server.queries.paging import DEFAULT_PAGE_SIZE

RESOURCES_SHOWN = 16


class Entry(NamedTuple):
    subject: Node | Host
    """A Host is a Ray node that no agent reports."""
    name: str
    concerns: list[pb.Concern]
    has_departed: bool = False


class ClusterLook:
    """All that takes a walk over every node. Any number of requests can be answered from it."""

    def __init__(self, situation: Situation) -> None:
        self._situation = situation
        self._entries = sorted(_entries(situation), key=_order)
        self.size = len(self._entries)
        self._whole = pb.ClusterOverview(
            totals=_totals(self._entries, situation),
            concerns=concerns.grouped(entry.concerns for entry in self._entries),
            reservations=_reservations(situation.cluster.hosts) if situation.cluster else None,
        )

    def overview(self, request: GetClusterOverviewRequest) -> pb.ClusterOverview:
        search, kinds = request.search.casefold(), set(request.concerns)
        matches = [
            entry
            for entry in self._entries
            if (not kinds or any(concern.kind in kinds for concern in entry.concerns))
            and (not search or any(search in name.casefold() for name in _names(entry)))
        ]
        shown = matches[request.skip :][: min(request.node_limit or DEFAULT_PAGE_SIZE, PAGE_SIZE)]
        overview = pb.ClusterOverview(
            nodes=[_brief(entry, self._situation) for entry in shown], match_count=len(matches)
        )
        overview.MergeFrom(self._whole)
        return overview


def _entries(situation: Situation) -> Iterator[Entry]:
    for node in situation.nodes.values():
        found = concerns.concerns_of(node, situation)
        yield Entry(node, node.hostname, found, situation.has_departed(node))
    watched = [ray for node in situation.nodes.values() for ray in node.ray_nodes]
    for host in unwatched_hosts(situation.cluster, watched):
        yield Entry(host, host.name, concerns.concerns_of_unwatched(host, situation))


def _order(entry: Entry) -> tuple[object, ...]:
    gravest = [concerns.gravity(concern) for concern in entry.concerns[:1]]
    return entry.has_departed, not gravest, gravest, entry.name, entry.subject.id


def _names(entry: Entry) -> Iterator[str]:
    yield from (entry.name, entry.subject.id)
    for ray in entry.subject.ray_nodes if isinstance(entry.subject, Node) else [entry.subject]:
        yield from (ray.id, ray.ip)


def _totals(entries: Sequence[Entry], situation: Situation) -> pb.ClusterTotals:
    nodes = [e.subject for e in entries if isinstance(e.subject, Node) and not e.has_departed]
    online = [node for node in nodes if node.state == NODE_STATE_ONLINE]
    gpus = GpuTally()
    for node in nodes:
        gpus.add(node, situation.faults(node))
    totals = pb.ClusterTotals(
        online_count=len(online),
        silent_count=len(nodes) - len(online),
        unwatched_count=sum(isinstance(entry.subject, Host) for entry in entries),
        departed_count=sum(entry.has_departed for entry in entries),
        gpus=gpus.counts(),
    )
    if limits := [node.memory for node in online if node.HasField("memory")]:
        totals.memory.total_bytes = min(sum(limit.total_bytes for limit in limits), 2**64 - 1)
        totals.memory.used_bytes = min(sum(limit.used_bytes for limit in limits), 2**64 - 1)
    return totals


def _brief(entry: Entry, situation: Situation) -> pb.NodeBrief:
    node = entry.subject
    hosts = situation.hosts(node) if isinstance(node, Node) else [node]
    holders = holders_on(hosts, _amounts(hosts))[:HOLDERS_SHOWN]
    brief = pb.NodeBrief(hostname=entry.name, concerns=entry.concerns, holders=holders)
    if not isinstance(node, Node):
        return brief
    brief.node_id, brief.state = node.id, node.state
    brief.head = any(ray.head for ray in node.ray_nodes)
    if node.HasField("last_seen_time"):
        brief.last_seen_time.CopyFrom(node.last_seen_time)
    if node.state == NODE_STATE_ONLINE:
        brief.MergeFrom(_figures(node, situation))
    return brief


def _figures(node: Node, situation: Situation) -> pb.NodeBrief:
    ranks = sum(process.role == PROCESS_ROLE_WORKER for process in node.processes)
    has_gpus = node.gpus or not node.gpu_error
    return pb.NodeBrief(
        cpu=node.cpu if node.HasField("cpu") else None,
        memory=node.memory if node.HasField("memory") else None,
        shm=node.shm if node.HasField("shm") else None,
        gpus=GpuTally().add(node, situation.faults(node)).counts() if has_gpus else None,
        gpu_error=node.gpu_error,
        rank_count=None if node.ray_error and not ranks else ranks,
    )


def _reservations(hosts: Sequence[Host]) -> pb.Reservations:
    names = _amounts(hosts)
    holders = holders_on(hosts, names)
    reservations = pb.Reservations(holders=holders[:HOLDERS_SHOWN], holder_count=len(holders))
    usable = [host for host in hosts if host.takes_work]
    for name in names:
        total = sum(host.total.get(name, 0) for host in hosts)
        reserved = total - sum(host.free.get(name, 0) for host in hosts)
        free = [host.free.get(name, 0) for host in usable]
        reservations.resources.add(
            name=name,
            total=total,
            reserved=max(0, round(reserved, 4)),
            free=round(sum(free), 4),
            largest_free=max(free, default=0),
        )
    return reservations


def _amounts(hosts: Sequence[Host]) -> list[str]:
    return list(filter(is_amount, resource_names(hosts)))[:RESOURCES_SHOWN]
