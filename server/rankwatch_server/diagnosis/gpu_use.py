"""Findings on how a run uses the GPUs of one node. Each holds for one sample."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.gpu_pb2 import GpuProcess
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import format_seconds
from rankwatch_server.diagnosis.gpu_devices import Device, is_housekeeper, name_process
from rankwatch_server.diagnosis.gpu_health import unregistered
from rankwatch_server.diagnosis.gpu_map import (
    CONTEXT_BYTES,
    OWN_DEVICE,
    GpuMap,
    is_overbooked,
    share_of,
)

REQUEST = "set use_gpu=True in ScalingConfig, or submit a function with --gpus-per-worker 1"
IDLE_SECONDS = 120.0
SHOWN = 4


@dataclass(frozen=True)
class RunView:
    """What the rules need to know of the whole run."""

    own: Collection[tuple[str, int]] = ()
    """The node and pid of its processes, other than its workers."""
    free_gpus: Mapping[str, float] | None = None
    """By Ray node, if Ray says."""

    @classmethod
    def of(
        cls, case: Case, own: Iterable[tuple[str, int]], free_gpus: Mapping[str, float] | None
    ) -> "RunView":
        heads = [(p.node_id, node_pid(p)) for p in (case.job.job.driver, case.run.run.controller)]
        return cls({*own, *heads}, free_gpus)


def find(
    run: RunView, workers: Sequence[Worker], gpus: GpuMap, idle: Collection[str]
) -> list[pb.Finding]:
    """`workers` are those on this node, and `idle` the GPUs that did nothing for IDLE_SECONDS."""
    # Else the agent numbers processes otherwise than the workers do, and can't tell whose is which.
    pids_agree = gpus.worker_pids.issuperset(map(node_pid, workers))
    shared = list(_misassigned(workers, gpus)) if pids_agree else []
    found = [*shared, *(_foreign(run, workers, gpus) if pids_agree else ())]
    if not shared:  # That explains an idle GPU.
        found += _unused(run, workers, gpus, idle)
    for finding in found:
        finding.node_id = gpus.node.id
    return found


def _misassigned(workers: Sequence[Worker], gpus: GpuMap) -> Iterator[pb.Finding]:
    users: dict[Device, list[Worker]] = {}
    for worker in workers:
        for device in gpus.computing(worker):
            users.setdefault(device, []).append(worker)
    crowded = {device: crowd for device, crowd in users.items() if is_overbooked(crowd)}
    if not crowded:
        return
    (first, crowd), more = next(iter(crowded.items())), len(crowded) - 1
    finding = pb.Finding(
        kind=pb.FINDING_KIND_GPU_MISASSIGNED,
        ranks=sorted({worker.world_rank for crowd in crowded.values() for worker in crowd}),
        summary=f"{_who(crowd)} compute on {first.name} of {gpus.node.hostname}, which they did "
        "not ask to share" + f" (and so on {more} more)" * bool(more),
        advice=[OWN_DEVICE] if _has_a_gpu(crowd[0]) else [REQUEST, OWN_DEVICE],
    )
    for worker in crowd[: 2 * SHOWN]:
        size, given = gpus.held(worker)[first], ", ".join(worker.gpu_ids)
        held = "is on it" if size is None else f"holds {format_bytes(size)} of it"
        unnamed = "a GPU that is not known" if worker.requested.gpus else "no GPU"
        text = f"{_who([worker])} {held}; Ray gave it " + (f"GPU {given}" if given else unnamed)
        finding.evidence.add(source=pb.EVIDENCE_SOURCE_GPU, text=text)
    yield finding


def _foreign(run: RunView, workers: Sequence[Worker], gpus: GpuMap) -> Iterator[pb.Finding]:
    node, pids = gpus.node, set(map(node_pid, workers))

    def is_foreign(process: GpuProcess) -> bool:
        owner = gpus.owner(process)
        if not owner or owner in pids or (node.id, owner) in run.own or is_housekeeper(process):
            return False
        # The ranks of other runs open their contexts on GPU 0 too.
        return owner not in gpus.worker_pids or process.memory_bytes > CONTEXT_BYTES

    hits = [
        (worker, device, process)
        for worker in workers
        if share_of(worker) == 1
        for device in gpus.granted(worker)
        for process in sorted(filter(is_foreign, device.processes), key=lambda p: p.local_pid)
    ]
    if not hits:
        return
    (worker, device, first), more = hits[0], len({p.local_pid for _, _, p in hits}) - 1
    finding = pb.Finding(
        kind=pb.FINDING_KIND_GPU_FOREIGN_PROCESS,
        ranks=sorted({worker.world_rank for worker, _, _ in hits}),
        summary=f"{name_process(first)}, which is no part of this run, is on {device.name} of "
        f"{node.hostname}, which Ray gave to {_who([worker])}" + f" (and {more} more)" * bool(more),
        advice=[
            f"see whose it is with `ps -o user,lstart,cmd -p {first.local_pid}` there, and end it",
            "if it must stay, keep that GPU from Ray: start Ray under a CUDA_VISIBLE_DEVICES "
            "without it",
        ],
    )
    for _, device, process in hits[:SHOWN]:
        if process.HasField("memory_bytes"):
            size = format_bytes(process.memory_bytes)
            text = f"{name_process(process)} holds {size} of {device.name}"
            finding.evidence.add(source=pb.EVIDENCE_SOURCE_GPU, text=text)
    yield finding


def _unused(
    run: RunView, workers: Sequence[Worker], gpus: GpuMap, idle: Collection[str]
) -> list[pb.Finding]:
    if any(map(_has_a_gpu, workers)):
        found = list(_granted_and_idle(workers, gpus, idle)) or unregistered(gpus.node)
    elif any(gpus.held(worker) for worker in workers):
        found = []
    else:
        found = unregistered(gpus.node) or list(_not_requested(run, workers, gpus))
    for finding in found:
        finding.ranks[:] = finding.ranks or [worker.world_rank for worker in workers]
    return found


def _granted_and_idle(
    workers: Sequence[Worker], gpus: GpuMap, idle: Collection[str]
) -> Iterator[pb.Finding]:
    pairs = [(w, d) for w in workers for d in gpus.granted(w) if d.uuid in idle] if idle else []
    if idle and all(gpu.uuid in idle for gpu in gpus.gpus):  # Then which is whose does not matter.
        owners, names = list(workers), [device.name for _, device in pairs]
    elif pairs and (any(map(gpus.held, workers)) or not _is_partly_offered(gpus)):
        owners, names = [worker for worker, _ in pairs], [device.name for _, device in pairs]
    else:
        return
    which = ", ".join(dict.fromkeys(names)) or "any GPU"
    yield pb.Finding(
        kind=pb.FINDING_KIND_GPU_UNUSED,
        ranks=sorted({worker.world_rank for worker in owners}),
        summary=f"{_who(owners)} ran nothing on {which} of {gpus.node.hostname} for over "
        f"{format_seconds(IDLE_SECONDS)} of training",
        advice=[
            "move the model and each batch there: ray.train.torch.prepare_model and "
            "prepare_data_loader do so",
            "if they are there, the ranks wait for data or for each other: read their logs",
        ],
    )


def _is_partly_offered(gpus: GpuMap) -> bool:
    """Ray may then be in a container that numbers its GPUs from 0."""
    return 0 < _offered(gpus) < len(gpus.gpus)


def _offered(gpus: GpuMap) -> float:
    return sum(raylet.resources.get("GPU", 0) for raylet in gpus.node.ray_nodes)


def _not_requested(run: RunView, workers: Sequence[Worker], gpus: GpuMap) -> Iterator[pb.Finding]:
    """Only where none is in use: a job for CPUs may well fill the gaps of a busy GPU node."""
    node, offered = gpus.node, _offered(gpus)
    in_use = any(not is_housekeeper(p) for d in gpus.devices for p in d.processes)
    is_idle = all(
        g.HasField("utilization_percent") and not g.utilization_percent for g in gpus.gpus
    )
    free = run.free_gpus
    is_reserved = free is not None and sum(free.get(r.id, 0) for r in node.ray_nodes) < offered
    if offered and is_idle and not in_use and not is_reserved:
        yield pb.Finding(
            kind=pb.FINDING_KIND_GPU_UNUSED,
            summary=f"{node.hostname} has {offered:g} idle GPU{'s' * (offered > 1)}, but the run "
            f"asked for none, so {_who(workers)} can use only CPUs",
            advice=[REQUEST],
        )


def _who(workers: Iterable[Worker]) -> str:
    return name_ranks(worker.world_rank for worker in workers)


def _has_a_gpu(worker: Worker) -> bool:
    """With no hook, only its request is known."""
    return bool(worker.gpu_ids or worker.requested.gpus)
