"""The GPUs, worst first. Only nodes that may have one to show are looked at in full."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rankwatch_protos.v1 import overview_pb2 as pb
from rankwatch_protos.v1.gpu_pb2 import Gpu
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.top_pb2 import Top, TopGpu
from rankwatch_server.queries.overview.gpus import gpu_statuses, is_read
from rankwatch_server.queries.overview.situation import Situation

FIGURES = (
    "utilization_percent",
    "memory_total_bytes",
    "memory_used_bytes",
    "temperature_celsius",
    "power_watts",
)


def add_gpus(top: Top, nodes: Sequence[Node], situation: Situation, limit: int) -> Iterator[None]:
    present = [node for node in nodes if not situation.has_departed(node)]
    present.sort(key=lambda node: (node.hostname, node.id))
    top.gpu_count = sum(len(node.gpus) for node in present)
    yield
    candidates = {
        pb.GPU_HEALTH_UNHEALTHY: filter(situation.faults, present),
        pb.GPU_HEALTH_UNSPECIFIED: (n for n in present if not all(is_read(n, g) for g in n.gpus)),
        pb.GPU_HEALTH_HEALTHY: iter(present),
    }
    rows = (
        _row(node, gpu, status)
        for health, its_nodes in candidates.items()
        for node in its_nodes
        for gpu, status in zip(
            node.gpus, gpu_statuses(node, situation.faults(node), {}), strict=True
        )
        if status.health == health
    )
    for row in islice(rows, limit):
        top.gpus.append(row)
        yield


def _row(node: Node, gpu: Gpu, status: pb.GpuStatus) -> TopGpu:
    row = TopGpu(hostname=node.hostname, model=gpu.model, health=status.health, notes=status.notes)
    for field, value in gpu.ListFields():
        if field.name == "index" or (field.name in FIGURES and is_read(node, gpu)):
            setattr(row, field.name, value)
    if node.state != NODE_STATE_ONLINE:
        row.notes.append("its node is not heard")
    return row
