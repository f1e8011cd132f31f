"""Which of a node's GPUs a worker has.

A worker's `gpu_ids` are entries of its raylet's CUDA_VISIBLE_DEVICES, or else numbers from 0. So a
number is always in CUDA's order, which puts faster models first and then goes by PCI address.
"""

from collections.abc import Sequence
from functools import cached_property

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.gpu_pb2 import Gpu, GpuProcess
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.scene_pb2 import Scene
from rankwatch_server.diagnosis.gpu_devices import Device, devices_of

# A process that has merely touched a GPU holds up to about this much on it.
CONTEXT_BYTES = 1536 << 20
OWN_DEVICE = (
    "take each rank's device from ray.train.torch.get_device(), never a fixed cuda:0, and give "
    "torch.load a map_location"
)


class GpuMap:
    """One sample of a node, indexed once for all its workers."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.gpus = node.gpus[:]
        self.devices = [device for gpu in self.gpus for device in devices_of(gpu)]
        self._named: dict[tuple[str, ...], list[Device]] = {}

    def owner(self, process: GpuProcess) -> int | None:
        """Its pid as the agent sees it, or for a child that of the Ray process above it."""
        if not process.HasField("local_pid"):
            return None
        return self._owners.get(process.local_pid, process.local_pid)

    def held(self, worker: Worker) -> dict[Device, int | None]:
        """Where it or a child is seen, with the bytes held."""
        return self._held.get(node_pid(worker), {})

    def held_by_gpu(self, worker: Worker) -> list[tuple[Gpu, int | None]]:
        """The same in the node's order, with the MIG devices of a GPU added up."""
        held: dict[str, tuple[Gpu, int | None]] = {}
        for device, size in self.held(worker).items():
            gpu, before = held.get(device.gpu.uuid, (device.gpu, 0))
            held[gpu.uuid] = gpu, _add(before, size)
        return list(held.values())

    def named(self, worker: Worker) -> list[Device]:
        """What its `gpu_ids` stand for, as far as that is safe to say."""
        if (names := tuple(worker.gpu_ids[:])) not in self._named:
            self._named[names] = list(dict.fromkeys(filter(None, map(self._find, names))))
        return self._named[names]

    def computing(self, worker: Worker) -> list[Device]:
        """Where its work is, without the small context that many a rank opens on GPU 0."""
        held = self.held(worker)
        large = [device for device, size in held.items() if (size or 0) > CONTEXT_BYTES]
        if len(large) == 1:
            return large
        most = max(1, len(worker.gpu_ids))
        if not large:
            # A small model looks like a context, unless the rank is surely nowhere else.
            is_all = len(held) <= most and self._lists_all
            return [device for device in held if is_all and device.gpu.utilization_percent]
        named = self.named(worker)
        return sorted(large, key=lambda d: (d not in named, -(held[d] or 0)))[:most]

    def granted(self, worker: Worker) -> list[Device]:
        """Where it is seen outweighs a number, unless it is on another worker's GPU there."""
        named, held, count = self.named(worker), self.held(worker), len(worker.gpu_ids)
        is_settled = len(named) == count and all(device in held for device in named)
        if is_settled or not all(name.strip().isdecimal() for name in worker.gpu_ids):
            return named
        seen = self.computing(worker) or ([] if named else list(held))
        is_own = share_of(worker) < 1 or not any(self._has_another(d, worker) for d in seen)
        return seen if len(seen) == count and is_own else named

    def used(self, worker: Worker) -> list[Device]:
        """Those whose faults are its concern."""
        devices = [*self.granted(worker), *self.computing(worker)] or self.held(worker)
        return list(dict.fromkeys(devices))

    def _has_another(self, device: Device, worker: Worker) -> bool:
        """Whether another worker has more there than a context beside its own GPU."""
        return any(
            pid != node_pid(worker)
            and device in (held := self._held.get(pid, {}))
            and ((len(held) == 1 and self._lists_all) or (held[device] or 0) > CONTEXT_BYTES)
            for pid in self.worker_pids
        )

    def _find(self, name: str) -> Device | None:
        name = name.strip()
        if name.isdecimal():
            return self._by_number.get(name)
        # CUDA takes the beginning of a UUID. Old drivers name a part MIG-GPU-UUID/1/0.
        if name.startswith("MIG-GPU-"):
            name = name.removeprefix("MIG-").partition("/")[0]
        found = [device for device in self.devices if device.uuid.startswith(name)]
        return found[0] if name and len(found) == 1 else None

    @cached_property
    def worker_pids(self) -> set[int]:
        return {p.pid for p in self.node.processes if p.role == PROCESS_ROLE_WORKER}

    @cached_property
    def _lists_all(self) -> bool:
        return all(gpu.processes_complete for gpu in self.gpus)

    @cached_property
    def _by_number(self) -> dict[str, Device]:
        gpus, whole = self.gpus, [d for d in self.devices if d.uuid == d.gpu.uuid]
        is_mixed = len({gpu.model for gpu in gpus} - {""}) > 1
        if is_mixed or (len(gpus) > 1 and any(gpu.mig_enabled for gpu in gpus)):
            return {}
        if all(gpu.pci_bus_id for gpu in gpus):
            whole.sort(key=lambda device: device.gpu.pci_bus_id.lower())
            return {str(number): device for number, device in enumerate(whole)}
        return {str(d.gpu.index): d for d in whole if d.gpu.HasField("index")}

    @cached_property
    def _owners(self) -> dict[int, int]:
        return {p.pid: p.owner_pid for p in self.node.processes if p.owner_pid}

    @cached_property
    def _held(self) -> dict[int, dict[Device, int | None]]:
        held: dict[int, dict[Device, int | None]] = {}
        for device in self.devices:
            for process in device.processes:
                if owner := self.owner(process):
                    own = held.setdefault(owner, {})
                    size = process.memory_bytes if process.HasField("memory_bytes") else None
                    own[device] = _add(own.get(device, 0), size)
        return held


def map_scene(scene: Scene, workers: Sequence[Worker], worker: Worker) -> GpuMap:
    """The GPUs as they were when `worker` failed. `workers` are those on its node."""
    node = Node(gpus=scene.gpus)
    for other in workers:
        node.processes.add(pid=node_pid(other), role=PROCESS_ROLE_WORKER)
    listed = [process for gpu in node.gpus for process in gpu.processes]
    # With no `local_pid` at all, the agent's having found the rank shows that the pids are its own.
    is_found = scene.gpu_uuids and any(process.pid == node_pid(worker) for process in listed)
    if is_found and not any(process.HasField("local_pid") for process in listed):
        for process in listed:
            process.local_pid = process.pid
    return GpuMap(node)


def granted_gpus(worker: Worker, node: Node) -> list[Gpu]:
    """Those that Ray gave it; for a MIG device, its GPU. One that can't be told is left out."""
    return list({id(device.gpu): device.gpu for device in GpuMap(node).granted(worker)}.values())


def share_of(worker: Worker) -> float:
    """How much of a GPU it takes itself to have. Only a fraction asks to share one."""
    return worker.requested.gpus if 0 < worker.requested.gpus < 1 else 1.0


def is_overbooked(workers: Sequence[Worker]) -> bool:
    """Whether they can't all have been meant for one GPU. Ray counts in ten-thousandths."""
    return round(sum(map(share_of, workers)), 3) > 1


def _add(size: int | None, more: int | None) -> int | None:
    return None if size is None or more is None else size + more
