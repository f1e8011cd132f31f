"""The kernel's recent lines on OOM kills, crashes and GPUs. Reading them takes privilege."""

import math
import os
import re
import time
from collections import deque
from typing import NamedTuple

from rankwatch_agent import procfs

# The inode of the first pid namespace, whose pids the kernel's log uses.
HOST_PID_NAMESPACE = 0xEFFFFFFC
WANTED = re.compile(r"Killed process \d|segfault at|^traps: |NVRM: Xid|fallen off the bus")
RECENT_SECONDS = 15.0
LINES_KEPT = 1024
LINES_SENT = 32
RECORD_BYTES = 8192
# Bounds one pass, since a sick driver can log without end.
RECORDS_A_PASS = 4000
RECORDS_AT_START = 500_000


class _Line(NamedTuple):
    heard: float
    seconds: float
    """After boot."""
    text: str


def killed_pids(lines: str) -> list[int]:
    return [int(pid) for pid in re.findall(r"Killed process (\d{1,9}) ", lines)]


class KernelLog:
    def __init__(self, path: str = "/dev/kmsg") -> None:
        self._lines: deque[_Line] = deque(maxlen=LINES_KEPT)
        self._fd: int | None = None
        try:
            if procfs.pid_namespace() == HOST_PID_NAMESPACE:
                self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            self.close()
        self._read(RECORDS_AT_START, heard=-math.inf)

    def read(self) -> None:
        self._read(RECORDS_A_PASS, heard=time.monotonic())

    def _read(self, most: int, heard: float) -> None:
        for _ in range(most if self._fd is not None else 0):
            assert self._fd is not None
            try:
                record = os.read(self._fd, RECORD_BYTES).decode(errors="replace")
            except BrokenPipeError:  # The kernel has overwritten what we had not read.
                continue
            except OSError:
                return
            if not record:
                return
            header, _, rest = record.partition(";")
            line = rest.partition("\n")[0]
            # Programs can write here too, but never with the kernel's priorities, 0 to 7.
            if (stamp := re.match(r"[0-7],\d+,(\d+),", header)) and WANTED.search(line):
                self._lines.append(_Line(heard, int(stamp[1]) / 1e6, line))

    def recent(self) -> str | None:
        """None if the log can't be read."""
        self.read()
        oldest = time.monotonic() - RECENT_SECONDS
        lines = [line.text for line in self._lines if line.heard >= oldest]
        return None if self._fd is None else "\n".join(lines[-LINES_SENT:])

    def about(self, pid: int, start_ticks: int) -> str | None:
        """Its lines on one process, however old. None if there are none, which proves nothing."""
        self.read()
        started = start_ticks / procfs.TICKS_PER_SECOND
        lines = (line.text for line in self._lines if line.seconds >= started)
        return "\n".join(t for t in lines if f"process {pid} " in t or f"[{pid}]" in t) or None

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None
