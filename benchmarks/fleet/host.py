"""One simulated node's sample. It is built once, and its figures are changed in place."""

import math
import random
import time

from benchmarks.fleet.resident import Resident
from benchmarks.fleet.shape import Shape
from benchmarks.fleet.training import Training
from rankwatch_protos.clock import now
from rankwatch_protos.v1 import gpu_pb2, node_pb2, process_pb2
from rankwatch_protos.v1.agent_pb2 import LinkRequest
from rankwatch_protos.wording.units import GIB

SESSION_ID = "session_simulated"
RAYLET_PID, FIRST_WORKER_PID = 900, 1000
CORES_PER_RANK = 8
# Past these, ranks take turns at having their use drawn anew, or the fleet would starve the server.
REDRAWN_RANKS = 4096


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
        if training is not None:
            self._train(training, seconds)
        node.sample_time.CopyFrom(now())
        node.cpu.used_cores = sum([resident.cores for resident in self._residents])
        used = 21 * GIB + sum([resident.memory_bytes for resident in self._residents])
        node.memory.used_bytes = node.host_memory.used_bytes = used
        node.ray_nodes[0].memory.used_bytes = used
        return self._request

    def _train(self, training: Training, seconds: float) -> None:
        stand, draw = training.stand(), self._random.random
        turns = math.ceil(self.shape.ranks / REDRAWN_RANKS)
        for resident in self._residents:
            share = min(1, training.working_share(resident.rank) * (0.97 + 0.06 * draw()))
            resident.beat(stand, seconds, share)
            if resident.beats == 1 or (resident.rank + resident.beats) % turns == 0:
                resident.use(share if stand.hung_rank is None else 0, draw())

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
