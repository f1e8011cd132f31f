"""One simulated node's sample. It is built once, and its figures are changed in place."""

import random
import time
from dataclasses import dataclass

from benchmarks.fleet.shape import Shape
from benchmarks.fleet.training import Training
from rankwatch_protos.clock import now
from rankwatch_protos.v1 import gpu_pb2, node_pb2, process_pb2, pulse_pb2
from rankwatch_protos.v1.agent_pb2 import LinkRequest
from rankwatch_protos.wording.units import GIB, MIB

SESSION_ID = "session_simulated"
RAYLET_PID, FIRST_WORKER_PID = 900, 1000
CORES_PER_RANK = 8
HANG_FRAME = pulse_pb2.Frame(function="train", file="/job/train.py", line=41)


@dataclass
class Resident:
    """The parts of the sample that belong to one rank."""

    rank: int
    process: process_pb2.Process
    loaders: list[process_pb2.Process]
    pulse: pulse_pb2.Pulse
    gpu: gpu_pb2.Gpu | None


class Host:
    def __init__(self, shape: Shape, number: int) -> None:
        self.shape, self.number = shape, number
        self.name = f"{shape.name}-{number:04}"
        self.id, self.ray_id = f"id-{self.name}", f"ray-{self.name}"
        self.ip = f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"
        self.ranks = range(number * shape.ranks_per_node, (number + 1) * shape.ranks_per_node)
        self.is_silent = False
        self._random = random.Random(number)
        self._request = LinkRequest(sample=self._idle_node())
        self._residents: list[Resident] = []
        self._sampled = time.monotonic()

    def pid_of(self, rank: int) -> int:
        return FIRST_WORKER_PID + (rank - self.ranks.start) * (1 + self.shape.loaders_per_rank)

    def start_workers(self) -> None:
        self._residents = [self._add_worker(rank) for rank in self.ranks]

    def end_workers(self) -> None:
        self._request, self._residents = LinkRequest(sample=self._idle_node()), []

    def sample(self, training: Training | None) -> LinkRequest:
        node, moment = self._request.sample, time.monotonic()
        seconds, self._sampled = moment - self._sampled, moment
        for resident in self._residents if training else ():
            assert training is not None
            share = min(1, training.working_share(resident.rank) * self._random.uniform(0.97, 1.03))
            _beat(resident, training, seconds, share)
            self._use(resident, share if training.hung_rank is None else 0)
        node.sample_time.CopyFrom(now())
        node.cpu.used_cores = sum([process.cpu_cores for process in node.processes])
        used = 20 * GIB + sum([process.rss_bytes for process in node.processes])
        node.memory.used_bytes = node.host_memory.used_bytes = used
        node.ray_nodes[0].memory.used_bytes = used
        return self._request

    def _use(self, resident: Resident, share: float) -> None:
        noise = self._random.random()
        resident.process.cpu_cores = share * (1.6 + noise / 5)
        resident.process.rss_bytes = 11 * GIB + int(noise * 400) * MIB
        for loader in resident.loaders:
            loader.cpu_cores = share * (0.5 + noise / 4)
        if gpu := resident.gpu:
            gpu.utilization_percent = int(share * (92 + 8 * noise))
            gpu.power_watts = 90 + 580 * share * (0.9 + noise / 10)
            gpu.temperature_celsius = int(35 + 35 * share + 3 * noise)
            gpu.processes[0].memory_bytes = gpu.memory_used_bytes = (
                61 * GIB + int(noise * 900) * MIB
            )

    def _add_worker(self, rank: int) -> Resident:
        node, pid = self._request.sample, self.pid_of(rank)
        role = process_pb2.PROCESS_ROLE_WORKER
        process = self._add_process(pid, RAYLET_PID, role, "ray::RayTrainWorker")
        loaders = [
            self._add_process(pid + 1 + n, pid, process_pb2.PROCESS_ROLE_CHILD, "pt_data_worker")
            for n in range(self.shape.loaders_per_rank)
        ]
        for loader in loaders:
            loader.owner_pid = pid
        gpu = node.gpus[rank - self.ranks.start] if node.gpus else None
        if gpu:
            gpu.processes.add(pid=pid, local_pid=pid, name=process.name, memory_bytes=GIB)
        return Resident(rank, process, loaders, node.pulses.add(pid=pid), gpu)

    def _add_process(
        self, pid: int, parent: int, role: process_pb2.ProcessRole.ValueType, name: str
    ) -> process_pb2.Process:
        return self._request.sample.processes.add(
            pid=pid, parent_pid=parent, role=role, name=name, ray_node_id=self.ray_id, rss_bytes=GIB
        )

    def _idle_node(self) -> node_pb2.Node:
        memory = node_pb2.Memory(total_bytes=2048 * GIB, source=node_pb2.MEMORY_SOURCE_HOST)
        shm, cores = _filesystem("/dev/shm", 1024 * GIB), 2 * CORES_PER_RANK * len(self.ranks)
        gpu_count = self.shape.gpus_per_node
        raylet = process_pb2.Process(
            pid=RAYLET_PID, role=process_pb2.PROCESS_ROLE_RAYLET, name="raylet", rss_bytes=GIB
        )
        ray_node = node_pb2.RayNode(
            id=self.ray_id,
            session_id=SESSION_ID,
            ip=self.ip,
            head=self.number == 0,
            pid=RAYLET_PID,
            resources={"CPU": cores, "GPU": gpu_count, "memory": 1400 * GIB},
            memory=memory,
            shm=shm,
            disks=[_filesystem("/tmp/ray", 4096 * GIB)],
        )
        return node_pb2.Node(
            hostname=self.name,
            memory=memory,
            host_memory=memory,
            cpu=node_pb2.Cpu(core_count=cores),
            shm=shm,
            nvml_state=gpu_pb2.NVML_STATE_WORKING if gpu_count else gpu_pb2.NVML_STATE_NO_LIBRARY,
            gpus=[self._idle_gpu(index) for index in range(gpu_count)],
            ray_nodes=[ray_node],
            processes=[raylet],
        )

    def _idle_gpu(self, index: int) -> gpu_pb2.Gpu:
        return gpu_pb2.Gpu(
            index=index,
            uuid=f"GPU-{self._random.getrandbits(128):032x}",
            model="NVIDIA H100 80GB HBM3",
            pci_bus_id=f"00000000:{0x18 + index:02X}:00.0",
            state=gpu_pb2.GPU_STATE_ANSWERING,
            memory_total_bytes=80 * GIB,
            memory_used_bytes=0,
            utilization_percent=0,
            temperature_celsius=33,
            power_watts=70,
            power_limit_watts=700,
            processes_complete=True,
            uncorrected_ecc_count=0,
            throttling=gpu_pb2.Throttling(clock_megahertz=1980, max_clock_megahertz=1980),
            nvlinks=[gpu_pb2.NvLink(index=link, active=True) for link in range(18)],
        )


def _filesystem(path: str, size: int) -> node_pb2.Filesystem:
    return node_pb2.Filesystem(
        path=path, total_bytes=size, used_bytes=size // 8, free_bytes=size - size // 8
    )


def _beat(resident: Resident, training: Training, seconds: float, share: float) -> None:
    pulse, shape, steps = resident.pulse, training.shape, training.steps
    beat, is_stalled = pulse.beat, training.hung_rank is not None
    waits = is_stalled and training.hung_rank != resident.rank
    group = beat.groups[0] if beat.groups else beat.groups.add(name="0", backend="nccl")
    group.size, group.completed = shape.ranks, int(steps * shape.collectives_per_step)
    group.entered = group.completed + waits
    beat.sequence += 1
    beat.uptime_seconds, beat.report_count = training.uptime, int(steps)
    beat.still_seconds = beat.stack_still_seconds = training.still_seconds
    beat.rhythm_seconds = beat.recent_rhythm_seconds = training.step_seconds
    beat.activity = pulse_pb2.ACTIVITY_COLLECTIVE if waits else pulse_pb2.ACTIVITY_COMPUTING
    beat.spent.computing_seconds += seconds * share
    beat.spent.collective_seconds += seconds * (1 - share)
    beat.spent.sample_count += int(20 * seconds)
    pulse.cpu_seconds += 0 if is_stalled else 3 * seconds * share
    pulse.io_bytes += 0 if is_stalled else int(seconds * 40 * MIB)
    if is_stalled and not beat.stack:
        beat.stack.append(HANG_FRAME)
        group.pending_operation = "all_reduce" * waits
