"""The parts of a simulated node's sample that belong to one rank."""

from benchmarks.fleet.training import Stand
from rankwatch_protos.v1 import pulse_pb2
from rankwatch_protos.v1.gpu_pb2 import Gpu
from rankwatch_protos.v1.process_pb2 import Process
from rankwatch_protos.wording.units import GIB, MIB

HANG_FRAME = pulse_pb2.Frame(function="train", file="/job/train.py", line=41)


class Resident:
    """Reading a message is slow, so its sums are kept beside it."""

    def __init__(
        self,
        rank: int,
        process: Process,
        loaders: list[Process],
        pulse: pulse_pb2.Pulse,
        gpu: Gpu | None,
    ) -> None:
        self.rank, self.beats = rank, 0
        self.cores, self.memory_bytes = 0.0, (1 + len(loaders)) * GIB
        self._process, self._loaders, self._pulse, self._gpu = process, loaders, pulse, gpu
        self._beat, self._spent = pulse.beat, pulse.beat.spent
        self._computed = self._waited = self._cpu_seconds = self._moving_seconds = 0.0
        self._stand: Stand | None = None

    def beat(self, stand: Stand, seconds: float, share: float) -> None:
        beat, spent, before, self._stand = self._beat, self._spent, self._stand, stand
        waits = stand.hung_rank not in (None, self.rank)
        if before is None:
            self._group = beat.groups.add(name="0", backend="nccl", size=stand.world_size)
            beat.activity = pulse_pb2.ACTIVITY_COMPUTING
        if before is None or before.step_seconds != stand.step_seconds:
            beat.rhythm_seconds = beat.recent_rhythm_seconds = stand.step_seconds
        self._group.completed, self._group.entered = stand.collectives, stand.collectives + waits
        beat.sequence = self.beats = self.beats + 1
        beat.uptime_seconds, beat.report_count = stand.uptime, stand.steps
        spent.computing_seconds = self._computed = self._computed + seconds * share
        spent.collective_seconds = self._waited = self._waited + seconds * (1 - share)
        spent.sample_count = int(20 * stand.uptime)
        if stand.hung_rank is None:
            self._pulse.cpu_seconds = self._cpu_seconds = self._cpu_seconds + 3 * seconds * share
            self._moving_seconds += seconds
            self._pulse.io_bytes = int(self._moving_seconds * 40 * MIB)
            return
        beat.still_seconds = beat.stack_still_seconds = stand.still_seconds
        if not beat.stack:
            beat.stack.append(HANG_FRAME)
            beat.activity = pulse_pb2.ACTIVITY_COLLECTIVE if waits else pulse_pb2.ACTIVITY_COMPUTING
            self._group.pending_operation = "all_reduce" * waits

    def use(self, share: float, noise: float) -> None:
        own, each = share * (1.6 + noise / 5), share * (0.5 + noise / 4)
        size = 11 * GIB + int(noise * 400) * MIB
        self._process.cpu_cores, self._process.rss_bytes = own, size
        for loader in self._loaders:
            loader.cpu_cores = each
        self.cores = own + each * len(self._loaders)
        self.memory_bytes = size + GIB * len(self._loaders)
        if gpu := self._gpu:
            gpu.utilization_percent = int(share * (92 + 8 * noise))
            gpu.power_watts = 90 + 580 * share * (0.9 + noise / 10)
            gpu.temperature_celsius = int(35 + 35 * share + 3 * noise)
            held = 61 * GIB + int(noise * 900) * MIB
            gpu.processes[0].memory_bytes = gpu.memory_used_bytes = held
