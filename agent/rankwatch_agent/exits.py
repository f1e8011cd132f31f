"""Sees watched processes end, at once where the kernel has pidfds and else within a second."""

import asyncio
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass

from rankwatch_agent import procfs
from rankwatch_agent.cgroups import Cgroups, MemoryCgroup
from rankwatch_agent.exit_status import wait_status
from rankwatch_agent.namespaces import Inner
from rankwatch_agent.processes import RayProcess
from rankwatch_protos.clock import now
from rankwatch_protos.v1.process_pb2 import ProcessExit

NO_STATUS = "the kernel gave no exit status; it does from Linux 6.15"


@dataclass
class _Watch:
    process: RayProcess
    pidfd: int | None
    oom_kills: int | None = None
    earlier_oom_kills: int | None = None
    """The count one pass before: a large process can take a while to die after it is counted."""
    ending: bool = False


class ExitWatcher:
    def __init__(
        self, cgroups: Cgroups, on_exit: Callable[[RayProcess, ProcessExit], None]
    ) -> None:
        self._cgroups = cgroups
        self._on_exit = on_exit
        self._watches: dict[tuple[int, int], _Watch] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def is_watching(self, key: tuple[int, int]) -> bool:
        return key in self._watches

    def find(self, inner: Inner, start_ticks: int) -> RayProcess | None:
        """It may have ended, and not have been reported yet."""
        watched = (watch.process for watch in self._watches.values())
        return next((p for p in watched if (p.inner, p.key[1]) == (inner, start_ticks)), None)

    def watch(self, process: RayProcess) -> None:
        if process.key in self._watches:
            return
        pidfd = _open_pidfd(*process.key)
        watch = self._watches[process.key] = _Watch(process, pidfd)
        self._read_cgroup(watch, {})
        if pidfd is not None:
            asyncio.get_running_loop().add_reader(pidfd, self._ended, watch)

    def refresh(self) -> None:
        """Notes each cgroup's count of OOM kills, and polls the processes that have no pidfd."""
        counts: dict[MemoryCgroup, int | None] = {}
        for watch in list(self._watches.values()):
            if watch.ending:
                continue
            if watch.pidfd is None and not procfs.is_running(*watch.process.key):
                self._ended(watch)
            else:
                self._read_cgroup(watch, counts)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for watch in self._watches.values():
            if watch.pidfd is not None:
                asyncio.get_running_loop().remove_reader(watch.pidfd)
                os.close(watch.pidfd)
        self._watches.clear()

    def _read_cgroup(self, watch: _Watch, counts: dict[MemoryCgroup, int | None]) -> None:
        cgroup = self._cgroups.of(watch.process.stat.pid)
        # On v1 a dying process is shown in the root cgroup, and it has no memory left.
        if cgroup is None or (
            cgroup != watch.process.cgroup and not _holds_memory(*watch.process.key)
        ):
            return
        if cgroup not in counts:
            counts[cgroup] = cgroup.oom_kill_count()
        moved = cgroup != watch.process.cgroup or watch.oom_kills is None
        watch.earlier_oom_kills = counts[cgroup] if moved else watch.oom_kills
        watch.process.cgroup, watch.oom_kills = cgroup, counts[cgroup]

    def _ended(self, watch: _Watch) -> None:
        watch.ending = True
        if watch.pidfd is not None:
            asyncio.get_running_loop().remove_reader(watch.pidfd)
        task = asyncio.create_task(self._report(watch))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _report(self, watch: _Watch) -> None:
        process = watch.process
        ended = ProcessExit(
            pid=process.own_pid,
            host_pid=process.host_pid,
            role=process.role,
            exit_time=now(),
            last_rss_bytes=process.stat.rss_bytes or None,
            ray_node_id=process.ray_node_id,
            head_raylet=bool(process.raylet and process.raylet.head),
        )
        _add_memory(ended, watch)
        _add_status(ended, await wait_status(watch.pidfd, *process.key))
        try:
            self._on_exit(process, ended)
        finally:
            del self._watches[process.key]
            if watch.pidfd is not None:
                os.close(watch.pidfd)


def _open_pidfd(pid: int, start_ticks: int) -> int | None:
    try:
        pidfd = os.pidfd_open(pid)
    except (OSError, AttributeError):
        return None
    stat = procfs.read_stat(pid)
    if stat is not None and stat.start_ticks != start_ticks:  # The pid is another process's now.
        os.close(pidfd)
        return None
    return pidfd


def _holds_memory(pid: int, start_ticks: int) -> bool:
    stat = procfs.read_stat(pid)
    return stat is not None and stat.start_ticks == start_ticks and stat.rss_bytes > 0


def _add_memory(ended: ProcessExit, watch: _Watch) -> None:
    if watch.process.cgroup is None:
        return
    count = watch.process.cgroup.oom_kill_count()
    if count is not None and watch.earlier_oom_kills is not None:
        ended.oom_kill_count = max(0, count - watch.earlier_oom_kills)
    if (limit := watch.process.cgroup.limit_bytes()) is not None:
        ended.memory_limit_bytes = limit


def _add_status(ended: ProcessExit, status: int | None) -> None:
    if status is None:
        ended.unknown_reason = NO_STATUS
    elif os.WIFSIGNALED(status):
        ended.signal = os.WTERMSIG(status)
        known = ended.signal in set(signal.Signals)
        ended.signal_name = signal.Signals(ended.signal).name if known else f"signal {ended.signal}"
    else:
        ended.exit_code = os.WEXITSTATUS(status)
