"""What a server costs, and how quickly it answers, while the fleet trains."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from benchmarks.fleet import Fleet
from benchmarks.usage import cpu_seconds

PROBE_SECONDS = 0.2


@dataclass(frozen=True)
class Steady:
    cores: float
    memory_bytes: int
    """The most that was resident."""
    samples_a_second: float
    fleet_cores: float
    latencies: list[float]
    """In milliseconds, sorted."""

    def percentile(self, share: float) -> float:
        return self.latencies[math.ceil(share * len(self.latencies)) - 1]


def measure(pid: int, fleet: Fleet, probe: Callable[[], object], seconds: float) -> Steady:
    """Each probe is timed from when it was due, so a stall counts for all that it holds up."""

    def counters() -> tuple[float, ...]:
        cpu = cpu_seconds(pid), cpu_seconds(fleet.process.pid)
        return time.monotonic(), fleet.sample_count(), *cpu

    before, process, memory, latencies = counters(), psutil.Process(pid), 0, []
    for number in range(round(seconds / PROBE_SECONDS)):
        due = before[0] + number * PROBE_SECONDS
        time.sleep(max(0.0, due - time.monotonic()))
        probe()
        latencies.append(1000 * (time.monotonic() - due))
        memory = max(memory, process.memory_info().rss)
    took, samples, own, theirs = (b - a for a, b in zip(before, counters(), strict=True))
    return Steady(own / took, memory, samples / took, theirs / took, sorted(latencies))
