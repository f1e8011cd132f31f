"""What an attempt's workers use at one moment, by their nodes' latest samples."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.gpu_pb2 import Gpu
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.process_pb2 import Process
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.diagnosis.gpu_devices import Device, processes_on
from rankwatch_server.diagnosis.gpu_map import GpuMap

Figures = dict[str, Any]
"""The fields of a ResourceUse that are known. A dict is several times quicker to work on."""


@dataclass
class Reading:
    """What was not seen has no entry."""

    workers: dict[int, Figures] = field(default_factory=dict)
    ray_nodes: dict[str, Figures] = field(default_factory=dict)
    gpu_uuids: dict[int, list[str]] = field(default_factory=dict)
    throttled_shares: dict[str, float] = field(default_factory=dict)
    """By Ray node."""
    heard_at: dict[str, int] = field(default_factory=dict)
    """By node, when the sample that was read had come, in milliseconds."""
    is_whole: bool = True

    @property
    def total(self) -> Figures:
        return _added(list(self.ray_nodes.values())) if self.is_whole and self.ray_nodes else {}


def add_to_reading(reading: Reading, workers: Sequence[Worker], nodes: Mapping[str, Node]) -> None:
    """The workers of one Ray node must come in one call."""
    gpus: dict[int, list[Device]] = {}
    for node_id, residents in grouped(workers, lambda worker: worker.node_id).items():
        node = nodes.get(node_id)
        if node is not None and node.state == NODE_STATE_ONLINE:
            _read_node(node, residents, reading, gpus)
    for ray_node_id, residents in grouped(workers, lambda worker: worker.ray_node_id).items():
        seen = [worker.world_rank for worker in residents if worker.world_rank in reading.workers]
        if len(seen) < len(residents) and any(
            w.world_rank not in reading.workers and not w.HasField("exit") for w in residents
        ):
            reading.is_whole = False
        elif seen:
            figures = _added([reading.workers[rank] for rank in seen])
            # Workers with a fraction of a GPU each report the whole of it.
            shared = {device.uuid: device for rank in seen for device in gpus.get(rank, ())}
            reading.ray_nodes[ray_node_id] = figures | _of_devices(shared.values())


def grouped(workers: Iterable[Worker], key: Callable[[Worker], str]) -> dict[str, list[Worker]]:
    groups: dict[str, list[Worker]] = defaultdict(list)
    for worker in workers:
        groups[key(worker)].append(worker)
    return dict(groups)


def heard_at(node: Node) -> int:
    heard = node.last_seen_time
    return heard.seconds * 1000 + heard.nanos // 1_000_000


def _read_node(
    node: Node, workers: list[Worker], reading: Reading, gpus: dict[int, list[Device]]
) -> None:
    reading.heard_at[node.id] = heard_at(node)
    own: dict[int, Process] = {}
    children: dict[int, list[Process]] = {node_pid(worker): [] for worker in workers}
    for process in node.processes:
        if (siblings := children.get(process.owner_pid or -1)) is not None:
            siblings.append(process)
        elif process.pid in children:
            own[process.pid] = process
    seen = {
        worker.world_rank: _of_family(own[node_pid(worker)], children[node_pid(worker)])
        for worker in workers
        if node_pid(worker) in own
    }
    _discount_mapped_files(seen.values(), node)
    reading.workers.update(seen)
    if node.gpus:
        gpu_map = GpuMap(node)
        for worker in workers:
            rank, granted = worker.world_rank, gpu_map.granted(worker)
            gpus[rank] = granted
            reading.gpu_uuids[rank] = [sys.intern(device.uuid) for device in granted]
            if rank in seen:
                seen[rank] |= _of_devices(granted) | _held(worker, gpu_map, granted)
    for ray_node in node.ray_nodes:
        if ray_node.cpu_quota.HasField("throttled_share"):
            reading.throttled_shares[ray_node.id] = ray_node.cpu_quota.throttled_share


def _of_family(process: Process, children: list[Process]) -> Figures:
    sizes = [process.rss_bytes, *(child.rss_bytes for child in children)]
    figures: Figures = {
        "memory_bytes": max(sizes),
        "summed_memory_bytes": sum(sizes),
        "child_count": len(children),
    }
    if process.HasField("cpu_cores"):
        figures["cpu_cores"] = process.cpu_cores + sum(child.cpu_cores for child in children)
    return figures


def _discount_mapped_files(workers: Collection[Figures], node: Node) -> None:
    """A mapped data set is resident in each worker, yet is only cache that the kernel can drop."""
    resident = sum(figures["memory_bytes"] for figures in workers)
    if 0 < (used := node.host_memory.used_bytes) < resident:
        for figures in workers:
            figures["memory_bytes"] = figures["memory_bytes"] * used // resident


def _of_devices(devices: Collection[Device]) -> Figures:
    figures: Figures = {}
    if devices and all(device.gpu.HasField("utilization_percent") for device in devices):
        figures["busy_gpus"] = sum(device.gpu.utilization_percent for device in devices) / 100
    if devices and all(device.used_bytes is not None for device in devices):
        figures["device_memory_bytes"] = sum(device.used_bytes or 0 for device in devices)
    return figures


def _held(worker: Worker, gpu_map: GpuMap, granted: list[Device]) -> Figures:
    """A worker that NVML does not list holds nothing only if all whom it lists can be told."""
    if held := list(gpu_map.held(worker).values()):
        is_known = None not in held
    else:
        is_known = all(map(_is_transparent, [device.gpu for device in granted] or gpu_map.gpus))
    return {"gpu_memory_bytes": sum(filter(None, held))} if is_known else {}


def _is_transparent(gpu: Gpu) -> bool:
    return gpu.processes_complete and all(p.HasField("local_pid") for p in processes_on(gpu))


def _added(parts: list[Figures]) -> Figures:
    """A sum with an unknown part is unknown."""
    names = set(parts[0]).intersection(*parts)
    return {name: sum([part[name] for part in parts]) for name in names}
