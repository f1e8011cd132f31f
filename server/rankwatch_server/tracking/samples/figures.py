"""Which figures of a node and of a worker are kept. NaN stands for unknown."""

import functools
import sys
from collections.abc import Collection, Mapping
from math import nan

from rankwatch_protos.v1 import timeline_pb2 as pb
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_server.placement.use.readings import Figures
from rankwatch_server.store.blocks import Column

Layout = Mapping[Column, float]
"""The columns in the order of their values, each with its limit or 0."""


def node_values(node: Node) -> tuple[list[float], list[str]]:
    """With the UUIDs of the GPUs among them. A field that is not 0 is set, which saves asking."""
    cpu, memory, shm = node.cpu, node.memory, node.shm
    values = [
        cpu.used_cores or (0 if cpu.HasField("used_cores") else nan),
        memory.used_bytes if memory.total_bytes else nan,
        shm.used_bytes if shm.total_bytes else nan,
    ]
    gpus = {uuid: gpu for gpu in node.gpus if (uuid := gpu.uuid)}
    for gpu in gpus.values():
        values += (
            gpu.utilization_percent or (0 if gpu.HasField("utilization_percent") else nan),
            gpu.memory_used_bytes or (0 if gpu.HasField("memory_used_bytes") else nan),
            gpu.temperature_celsius or (0 if gpu.HasField("temperature_celsius") else nan),
        )
    return values, list(gpus)


def node_layout(node: Node) -> Layout:
    layout: dict[Column, float] = {
        Column(pb.MEASURE_CPU_CORES): node.cpu.core_count,
        Column(pb.MEASURE_MEMORY_BYTES): node.memory.total_bytes,
        Column(pb.MEASURE_SHM_BYTES): node.shm.total_bytes,
    }
    for gpu in node.gpus:
        if uuid := sys.intern(gpu.uuid):
            layout[Column(pb.MEASURE_GPU_UTILIZATION_PERCENT, uuid)] = 0
            layout[Column(pb.MEASURE_GPU_MEMORY_BYTES, uuid)] = gpu.memory_total_bytes
            layout[Column(pb.MEASURE_GPU_TEMPERATURE_CELSIUS, uuid)] = 0
    return layout


def worker_values(figures: Figures, gpu_count: int) -> list[float]:
    get = figures.get
    # One that was given no GPU has no line for what it holds, until it holds something.
    held = get("gpu_memory_bytes", nan)
    return [
        get("cpu_cores", nan),
        get("memory_bytes", nan),
        get("summed_memory_bytes", nan),
        get("busy_gpus", nan) * 100 / (gpu_count or 1),
        get("device_memory_bytes", nan),
        held if held or gpu_count else nan,
    ]


def worker_layout(node: Node, ray_node_id: str, gpu_uuids: Collection[str]) -> Layout:
    limits = (ray.memory.total_bytes for ray in node.ray_nodes if ray.id == ray_node_id)
    gpu_bytes = 0
    for gpu in node.gpus if gpu_uuids else ():
        if gpu.uuid in gpu_uuids:
            gpu_bytes += gpu.memory_total_bytes
        elif gpu.mig_enabled:
            gpu_bytes += sum(p.memory_total_bytes for p in gpu.mig_devices if p.uuid in gpu_uuids)
    return _worker_layout(next(limits, 0) or node.memory.total_bytes, gpu_bytes)


@functools.lru_cache(256)
def _worker_layout(memory_bytes: int, gpu_bytes: int) -> Layout:
    """Thousands of workers share one."""
    return {
        Column(pb.MEASURE_CPU_CORES): 0,
        Column(pb.MEASURE_MEMORY_BYTES): memory_bytes,
        Column(pb.MEASURE_SUMMED_MEMORY_BYTES): 0,
        Column(pb.MEASURE_GPU_UTILIZATION_PERCENT): 0,
        Column(pb.MEASURE_GPU_MEMORY_BYTES): gpu_bytes,
        Column(pb.MEASURE_HELD_GPU_MEMORY_BYTES): gpu_bytes,
    }
