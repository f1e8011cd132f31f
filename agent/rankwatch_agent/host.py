"""The machine's memory and processors."""

import os
import time
from pathlib import Path

import psutil

from rankwatch_agent.cgroups import MemoryCgroup, read_pressure
from rankwatch_protos.v1.node_pb2 import MEMORY_SOURCE_HOST, Cpu, Memory

# The kernel counts CPU time in ticks of 10 ms, so a shorter span says nothing.
SHORTEST_SPAN_SECONDS = 0.1


def host_memory() -> Memory:
    memory = psutil.virtual_memory()
    return Memory(
        total_bytes=memory.total,
        used_bytes=memory.total - memory.available,
        source=MEMORY_SOURCE_HOST,
        pressure=read_pressure(Path("/proc/pressure/memory")),
    )


def applicable_memory(host: Memory, cgroup: MemoryCgroup) -> Memory:
    limited = cgroup.tightest()
    if limited is None or limited.total_bytes >= host.total_bytes:
        return host
    if not limited.HasField("pressure") and host.HasField("pressure"):
        limited.pressure.CopyFrom(host.pressure)  # Version 1 has none of its own.
    return limited


class CpuMeter:
    """Turns a running total of CPU seconds into cores in use."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self.cores: float | None = None

    def update(self, cpu_seconds: float) -> None:
        moment = time.monotonic()
        if self._last is not None:
            span = moment - self._last[0]
            if span < SHORTEST_SPAN_SECONDS:
                return
            self.cores = round(max(0.0, cpu_seconds - self._last[1]) / span, 3)
        self._last = moment, cpu_seconds


def host_cpu(meter: CpuMeter) -> Cpu:
    times = psutil.cpu_times()
    meter.update(times.user + times.nice + times.system + times.irq + times.softirq)
    count = os.cpu_count() or 1
    return Cpu(
        core_count=count, used_cores=None if meter.cores is None else min(meter.cores, count)
    )
