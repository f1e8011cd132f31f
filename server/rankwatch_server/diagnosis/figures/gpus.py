"""Who held a GPU's memory, and whether they were meant to."""

import re
from collections.abc import Sequence

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.gpu_pb2 import GpuProcess
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.scene_pb2 import Scene
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.gpu_devices import Device, name_process
from rankwatch_server.diagnosis.gpu_map import (
    CONTEXT_BYTES,
    OWN_DEVICE,
    GpuMap,
    is_overbooked,
    map_scene,
)

HOLDERS_SHOWN = 4
LARGE_SHARE = 0.1
DUPLICATE = re.compile(r"rank (\d{1,9}) and rank (\d{1,9}) both on CUDA device ([0-9a-fA-F]+)")
NOT_HEX = re.compile(r"[^0-9a-fA-F]")


def add_gpu_memory(failure: pb.Failure, case: Case, who: str, scene: Scene) -> None:
    """Makes it GPU_MISASSIGNED if another rank filled a GPU that was not theirs to share."""
    workers = _workers_on(case, failure.node_id)
    host_pid = next(
        (host for host, own in scene.container_pids.items() if own == failure.pid), None
    )
    named = Worker(pid=failure.pid, host_pid=host_pid)
    worker = next((w for w in workers if node_pid(w) == node_pid(named)), named)
    gpus = map_scene(scene, workers, worker)
    held, computing = gpus.held(worker), gpus.computing(worker)
    devices = computing or [d for d in gpus.granted(worker) if d in held or not held] or list(held)
    # A rank that failed at its first allocation has left NVML's list, but the agent remembers.
    devices = devices or [device for device in gpus.devices if device.uuid in scene.gpu_uuids]
    devices = [device for device in devices if device.used_bytes is not None]
    if not devices:
        failure.blind_spots.append("who held the GPU's memory: NVML did not list this process")
    # Of several, the fullest is the likeliest to have refused.
    for device in sorted(devices, key=lambda d: d.total_bytes - (d.used_bytes or 0))[:1]:
        _add_holders(failure, case, device, worker)
        siblings = [
            other
            for other in workers
            if other is not worker and _is_large(gpus.held(other).get(device), device)
        ]
        is_there = device in held or device in gpus.named(worker)
        if siblings and is_there and worker in workers and is_overbooked([worker, *siblings]):
            _blame_sharing(failure, who, device, siblings, gpus)
            if device not in gpus.named(worker) and (held[device] or 0) <= CONTEXT_BYTES:
                failure.confidence = min(failure.confidence, pb.CONFIDENCE_MEDIUM)
                failure.blind_spots.append("which GPU refused: NVML showed little of this rank")
            _add_grants(failure, [worker, *siblings])


def add_sharing(failure: pb.Failure, case: Case, record: WorkerRecord) -> None:
    """NCCL names two ranks and a PCI address."""
    worker, traces = record.worker, record.traces
    texts = worker.exception.message, traces.at_end.log_tail, case.attempt.ending.exception.message
    if not (named := next(filter(None, map(DUPLICATE.search, texts)), None)):
        return
    for gpu in traces.at_raise.gpus or traces.at_end.gpus:
        if int(NOT_HEX.sub("", gpu.pci_bus_id) or "-1", 16) == int(named[3], 16):
            text = f"NCCL found both on GPU {gpu.index} of {worker.hostname} ({gpu.uuid})"
            failure.evidence.add(source=pb.EVIDENCE_SOURCE_GPU, text=text)
    ranks = int(named[1]), int(named[2])
    pair = [w for w in _workers_on(case, worker.node_id) if w.world_rank in ranks]
    _add_grants(failure, pair)
    if len(pair) == 2 and not is_overbooked(pair) and pair[0].gpu_ids == pair[1].gpu_ids:
        failure.advice[:] = [
            f"each asked for {pair[0].requested.gpus:g} of a GPU, and NCCL can't share one: ask "
            'for whole GPUs, or use TorchConfig(backend="gloo")'
        ]


def _add_holders(failure: pb.Failure, case: Case, device: Device, worker: Worker) -> None:
    def name(process: GpuProcess) -> str:
        if not process.HasField("local_pid"):
            return f"NVML's pid {process.pid}"
        return case.name_of(failure.node_id, process.local_pid) or name_process(process)

    holders = sorted(device.processes, key=lambda held: -held.memory_bytes)
    listed = ", ".join(
        name(held) + f" ({format_bytes(held.memory_bytes)})" * held.HasField("memory_bytes")
        for held in holders[:HOLDERS_SHOWN]
    ) + f" and {len(holders) - HOLDERS_SHOWN} more" * (len(holders) > HOLDERS_SHOWN)
    used, total = format_bytes(device.used_bytes or 0), format_bytes(device.total_bytes)
    text = f"{device.name} had {used} of {total} in use when last read" + f": {listed}" * bool(
        listed
    )
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_GPU, text=text)
    if not holders or not all(held.HasField("local_pid") for held in holders):
        failure.blind_spots.append("whose that memory was: the agent can't place NVML's pids")
    for held in reversed(holders[:HOLDERS_SHOWN]):
        is_another = held.HasField("local_pid") and held.local_pid != node_pid(worker)
        if is_another and _is_large(held.memory_bytes, device):
            size = format_bytes(held.memory_bytes)
            failure.advice.insert(0, f"{name(held)} held {size} of {device.name} too; move it off")


def _blame_sharing(
    failure: pb.Failure, who: str, device: Device, siblings: Sequence[Worker], gpus: GpuMap
) -> None:
    size = format_bytes(sum(gpus.held(other)[device] or 0 for other in siblings))
    failure.cause = pb.CAUSE_GPU_MISASSIGNED
    failure.summary = (
        f"{who} ran out of memory on {device.name}, of which "
        f"{name_ranks(other.world_rank for other in siblings)} held {size}: "
        "they did not ask to share it"
    )
    failure.advice[:] = [OWN_DEVICE]


def _add_grants(failure: pb.Failure, workers: Sequence[Worker]) -> None:
    grants = [
        f"rank {w.world_rank} " + (f"GPU {', '.join(w.gpu_ids)}" if w.gpu_ids else "no GPU")
        for w in sorted(workers, key=lambda w: w.world_rank)[: 2 * HOLDERS_SHOWN]
        if w.gpu_ids or not w.requested.gpus
    ]
    if grants:
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_RAY, text=f"Ray gave {'; '.join(grants)}")


def _is_large(size: int | None, device: Device) -> bool:
    return (size or 0) > max(CONTEXT_BYTES, LARGE_SHARE * device.total_bytes)


def _workers_on(case: Case, node_id: str) -> list[Worker]:
    return [record.worker for record in case.workers if record.worker.node_id == node_id]
