"""Maps pids between the agent's namespace and those of the containers below it."""

import math
import os
import time
from collections import defaultdict
from typing import NamedTuple

from rankwatch_agent import procfs

# A process has its start time a moment before /proc lists it.
LISTING_SECONDS = 1.0


class Inner(NamedTuple):
    """A process as it knows itself."""

    namespace: int
    """The inode of its pid namespace. 0 if that is not ours and we may not read it."""
    pid: int


def locate(pid: int) -> Inner | None:
    """None if it has gone."""
    if (pids := procfs.read_nested_pids(pid)) is None:
        return None
    if len(pids) > 1:
        return Inner(_namespace_of(pid), pids[-1])
    return Inner(procfs.pid_namespace(), pid)


def find_thread(pid: int, own_thread_id: int) -> int | None:
    """Our number for a thread of a process in a container."""
    try:
        threads = [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return None
    return next((t for t in threads if (at := locate(t)) and at.pid == own_thread_id), None)


class Census:
    """Finds processes by their own pids. One pass over /proc serves for all that were there."""

    def __init__(self) -> None:
        self._own = procfs.pid_namespace()
        self._pids: dict[Inner, int] = {}
        self._unread: dict[int, list[int]] = {}
        """By namespace, since most containers of a host are not Ray's."""
        self._taken_at = -math.inf

    def take(self) -> None:
        self._taken_at = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._pids, self._unread = {}, defaultdict(list)
        for pid in procfs.list_pids():
            self._unread[_namespace_of(pid)].append(pid)

    def get(self, inner: Inner) -> int | None:
        """Our pid for it when the census was taken."""
        if inner.namespace == self._own:
            return inner.pid
        members = self._unread.pop(inner.namespace, []) if inner.namespace else []
        self._pids.update(
            (found, pid) for pid in members if (found := locate(pid)) and found.namespace
        )
        return self._pids.get(inner)

    def find(self, inner: Inner, start_ticks: int) -> int | None:
        """Our pid for it, if it runs."""
        if (pid := self._running(inner, start_ticks)) or inner.namespace == self._own:
            return pid
        started = start_ticks / procfs.TICKS_PER_SECOND
        if self._taken_at - LISTING_SECONDS <= started <= time.clock_gettime(time.CLOCK_BOOTTIME):
            self.take()
        return self._running(inner, start_ticks)

    def _running(self, inner: Inner, start_ticks: int) -> int | None:
        pid = self.get(inner)
        return pid if pid and procfs.is_running(pid, start_ticks) else None


def _namespace_of(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/ns/pid").st_ino
    except OSError:
        return 0
