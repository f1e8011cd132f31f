"""Why a node needs attention. The thresholds are those of the doctor and of the live findings."""

from collections.abc import Iterable, Iterator, Sequence

from rankwatch_protos.v1 import overview_pb2 as pb
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.overview_pb2 import Concern
from rankwatch_protos.wording.nodes import culprits_note, growth_note
from rankwatch_protos.wording.text import duration
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.gpu_health import unhealthy
from rankwatch_server.diagnosis.pressure import is_pressed
from rankwatch_server.doctor import capacity, shm
from rankwatch_server.doctor.coverage import START_AN_AGENT
from rankwatch_server.placement.cluster import Host
from rankwatch_server.queries.overview.situation import Situation

NODES_SHOWN = 3
ADVICE = {
    pb.CONCERN_KIND_SILENT: "see whether the machine is up, and whether `rankwatch agent` runs",
    pb.CONCERN_KIND_NO_AGENT: START_AN_AGENT,
}


def concerns_of(node: Node, situation: Situation) -> list[Concern]:
    """The gravest first."""
    if situation.has_departed(node):
        return []
    found = [*_on_record(node, situation), *_kept_off(node, situation.hosts(node), situation)]
    found += _in_sample(node) if node.state == NODE_STATE_ONLINE else [_silence(node, situation)]
    for concern in found:
        concern.node_id, concern.hostname = node.id, node.hostname
    return sorted(found, key=gravity)


def concerns_of_unwatched(host: Host, situation: Situation) -> list[Concern]:
    summary = "no agent reports on this Ray node, so a failure there would have no evidence"
    found = [*_kept_off(host, [host], situation)]
    found.append(Concern(kind=pb.CONCERN_KIND_NO_AGENT, summary=summary))
    for concern in found:
        concern.hostname = host.name
    return found


def gravity(concern: Concern) -> tuple[bool, int]:
    return not concern.grave, concern.kind


def grouped(by_node: Iterable[Sequence[Concern]]) -> list[pb.ConcernGroup]:
    by_kind: dict[pb.ConcernKind.ValueType, list[Concern]] = {}
    for concerns in by_node:
        for kind, concern in {each.kind: each for each in reversed(concerns)}.items():
            by_kind.setdefault(kind, []).append(concern)
    groups = [
        pb.ConcernGroup(
            kind=kind,
            node_count=len(alike),
            first=sorted(alike, key=gravity)[:NODES_SHOWN],
            advice=ADVICE.get(kind, ""),
        )
        for kind, alike in by_kind.items()
    ]
    return sorted(groups, key=lambda group: gravity(group.first[0]))


def _silence(node: Node, situation: Situation) -> Concern:
    heard = node.last_seen_time.seconds
    summary = f"last heard {duration(situation.seconds - heard)} ago" if heard else "no sample yet"
    is_lost = node.state == NODE_STATE_LOST
    if is_lost and situation.hosts(node):
        summary += "; Ray still lists it, so perhaps only its agent is down"
    return Concern(kind=pb.CONCERN_KIND_SILENT, summary=summary, grave=is_lost)


def _on_record(node: Node, situation: Situation) -> Iterator[Concern]:
    for finding in unhealthy(situation.faults(node)):
        yield Concern(kind=pb.CONCERN_KIND_GPU_UNHEALTHY, summary=finding.summary, grave=True)
    if (count := situation.culprits.get(node.id)) and (note := culprits_note(count)):
        yield Concern(kind=pb.CONCERN_KIND_REPEAT_CULPRIT, summary=note)


def _kept_off(subject: Node | Host, hosts: list[Host], situation: Situation) -> Iterator[Concern]:
    for quarantine in situation.quarantines(subject):
        what = f"Ray node {quarantine.ray_node_id[:8]}" if quarantine.ray_node_id else "it"
        summary = f"new attempts keep off {what}: {quarantine.reason}"
        yield Concern(kind=pb.CONCERN_KIND_QUARANTINED, summary=summary)
    if any(host.draining for host in hosts):
        summary = "Ray is emptying it, and places nothing more on it"
        yield Concern(kind=pb.CONCERN_KIND_DRAINING, summary=summary)


def _in_sample(node: Node) -> Iterator[Concern]:
    for trend in filter(is_pressed, node.memory_trends):
        total, used = trend.memory.total_bytes, trend.memory.used_bytes
        summary = f"memory is at {format_bytes(used)} of {format_bytes(total)}"
        if trend.growth_bytes_per_second > 0:
            summary = growth_note(total, used, trend.growth_bytes_per_second)
        is_deadly = used >= capacity.RAYS_SHARE * total
        yield Concern(kind=pb.CONCERN_KIND_MEMORY_LOW, summary=summary, grave=is_deadly)
    if shm.is_full(node.shm):
        is_exhausted = node.shm.free_bytes < shm.EXHAUSTED_BYTES
        summary = shm.describe_fill(node.shm)
        yield Concern(kind=pb.CONCERN_KIND_SHM_FULL, summary=summary, grave=is_exhausted)
    disks = (disk for ray in node.ray_nodes for disk in ray.disks if disk.total_bytes)
    if low := list(filter(capacity.is_low, disks)):
        disk = min(low, key=lambda disk: disk.free_bytes)
        is_exhausted = disk.free_bytes < capacity.EXHAUSTED_DISK_BYTES
        summary = capacity.describe_disk(disk)
        yield Concern(kind=pb.CONCERN_KIND_DISK_LOW, summary=summary, grave=is_exhausted)
    if node.ray_error:
        yield Concern(kind=pb.CONCERN_KIND_AGENT_BLIND, summary=node.ray_error)
