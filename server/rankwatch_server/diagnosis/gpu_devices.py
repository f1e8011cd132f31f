"""The devices that a GPU offers, the processes on them, and the names of both."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch_protos.v1.gpu_pb2 import Gpu, GpuProcess
from rankwatch_protos.v1.scene_pb2 import GpuEvent

# The beginnings of names, since the kernel cuts them at 15 characters.
HOUSEKEEPERS = (
    *("nvidia-cuda-mps", "nvidia-persist", "nv-hostengine", "nv-fabricmanage", "dcgm-exporter"),
    *("Xorg", "Xwayland", "gnome-", "kwin", "mutter", "plasmashell"),
)


@dataclass(eq=False, slots=True)
class Device:
    """What CUDA calls a device: a GPU, or a part of one that is split with MIG."""

    gpu: Gpu
    uuid: str
    processes: Sequence[GpuProcess]
    total_bytes: int
    used_bytes: int | None
    part: int | None = None
    """Its number among the GPU's MIG devices."""

    @property
    def name(self) -> str:
        whole = name_gpu(self.gpu)
        return whole if self.part is None else f"MIG device {self.part} of {whole}"


def processes_on(gpu: Gpu) -> list[GpuProcess]:
    return [process for device in devices_of(gpu) for process in device.processes]


def is_same_gpu(one: Gpu, other: Gpu | GpuEvent) -> bool:
    if one.uuid and other.uuid:
        return one.uuid == other.uuid
    return one.HasField("index") and other.HasField("index") and one.index == other.index


def name_gpu(gpu: Gpu | GpuEvent) -> str:
    return f"GPU {gpu.index}" if gpu.HasField("index") else gpu.uuid or "a GPU"


def name_process(process: GpuProcess) -> str:
    return f"pid {process.local_pid}" + f" ({process.name})" * bool(process.name)


def is_housekeeper(process: GpuProcess) -> bool:
    """MPS, NVIDIA's daemons and display servers are nobody's rivals."""
    return process.name.startswith(HOUSEKEEPERS)


def devices_of(gpu: Gpu) -> list[Device]:
    """The GPU itself comes first, with the processes that none of its parts lists."""
    used = gpu.memory_used_bytes if gpu.HasField("memory_used_bytes") else None
    whole = Device(gpu, gpu.uuid, gpu.processes[:], gpu.memory_total_bytes, used)
    if not gpu.mig_devices:
        return [whole]
    parts = [
        Device(
            gpu,
            part.uuid,
            part.processes,
            part.memory_total_bytes,
            part.memory_used_bytes if part.HasField("memory_used_bytes") else None,
            number,
        )
        for number, part in enumerate(gpu.mig_devices)
    ]
    in_parts = {process.pid for part in parts for process in part.processes}
    whole.processes = [process for process in whole.processes if process.pid not in in_parts]
    return [whole, *parts]
