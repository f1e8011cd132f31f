"""Each Ray node's total, reserved and used resources."""

from collections.abc import Iterable

from rankwatch_protos.v1.allocation_pb2 import Allocation
from rankwatch_protos.v1.node_pb2 import MEMORY_SOURCE_HOST, NODE_STATE_ONLINE, Node
from rankwatch_server.placement.cluster import Host
from rankwatch_server.placement.holders import holders_on

FIRST = ("CPU", "GPU", "memory")
HOLDERS_SHOWN = 50


def resource_names(hosts: Iterable[Host]) -> list[str]:
    offered = {name for host in hosts for name in host.total}
    # Every node has a resource that only names it.
    others = sorted(n for n in offered if n not in FIRST and not n.startswith("node:"))
    return [name for name in (*FIRST, *others) if name in offered]


def allocation_of(host: Host, node: Node | None) -> Allocation:
    """`node` is what the agent beside its raylet reports."""
    names = resource_names([host])
    used = _used(host, node) if node and node.state == NODE_STATE_ONLINE else {}
    allocation = Allocation(
        ray_node_id=host.id,
        ip=host.ip,
        node_id=node.id if node else "",
        name=host.name,
        draining=host.draining,
        quarantined=host.quarantined,
        labels=host.labels,
        holders=holders_on([host], names)[:HOLDERS_SHOWN],
    )
    for name in names:
        reserved = max(0, round(host.total[name] - host.free.get(name, 0), 4))
        allocation.resources.add(
            name=name, total=host.total[name], reserved=reserved, used=used.get(name)
        )
    return allocation


def _used(host: Host, node: Node) -> dict[str, float]:
    used = {}
    own = [process for process in node.processes if process.ray_node_id == host.id]
    if any(process.HasField("cpu_cores") for process in own):
        used["CPU"] = round(sum(process.cpu_cores for process in own), 2)
    ray_node = next(ray_node for ray_node in node.ray_nodes if ray_node.id == host.id)
    if len(node.ray_nodes) > 1 and ray_node.memory.source == MEMORY_SOURCE_HOST:
        if own:  # The host's figure holds the other raylets' too.
            used["memory"] = min(ray_node.memory.used_bytes, sum(p.rss_bytes for p in own))
    elif ray_node.HasField("memory"):
        used["memory"] = ray_node.memory.used_bytes
    # Where Ray has only some of the GPUs, nothing says which.
    has_all = node.gpus and len(node.gpus) == host.total.get("GPU")
    if has_all and all(gpu.HasField("utilization_percent") for gpu in node.gpus):
        used["GPU"] = sum(gpu.utilization_percent for gpu in node.gpus) / 100
    return used
