"""What a process uses together with its helpers."""

import contextlib
import time
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Usage:
    cores: float
    pss_bytes: int


def measure(pid: int, seconds: float) -> Usage:
    before, began = cpu_seconds(pid), time.monotonic()
    time.sleep(seconds)
    return Usage((cpu_seconds(pid) - before) / (time.monotonic() - began), pss_bytes(pid))


def cpu_seconds(pid: int) -> float:
    """A helper that has ended counts with the parent that waited for it."""
    total = 0.0
    for member in _family(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def pss_bytes(pid: int) -> int:
    total = 0
    for member in _family(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += member.memory_full_info().pss
    return total


def _family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]
