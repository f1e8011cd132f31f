"""Finds Ray's processes and follows them.

Each pass lists /proc and then reads only new pids and Ray's own, so the cost does not grow
with the rest of the machine. A process stays known after its parent has gone.
"""

from collections.abc import Iterator

from rankwatch_agent import procfs
from rankwatch_agent.namespaces import Inner
from rankwatch_agent.procfs import Stat
from rankwatch_agent.ray_process import RayProcess
from rankwatch_agent.raylets import Raylet, parse_flags, parse_raylet
from rankwatch_protos.v1 import process_pb2 as pb

__all__ = ["ProcessTable", "RayProcess"]

# Between fork and exec a process looks like its parent, so a new one gets a few looks.
LOOKS = 3
ENDED_KEPT = 1024
DAEMON_NAMES = ("raylet", "gcs_server")
SERVICE_SCRIPTS = (
    "ray/dashboard/dashboard.py",
    "ray/_private/log_monitor.py",
    "ray/autoscaler/_private/monitor.py",
    "ray/autoscaler/v2/monitor.py",
    "ray.util.client.server",
)


class ProcessTable:
    """Ray's live processes on this node."""

    def __init__(self) -> None:
        self._processes: dict[int, RayProcess] = {}
        self._looks_left: dict[int, int] = {}
        self._ended: dict[int, Inner] = {}
        self._is_usable = procfs.is_our_own()

    def __iter__(self) -> Iterator[RayProcess]:
        return iter(list(self._processes.values()))

    def get(self, pid: int) -> RayProcess | None:
        return self._processes.get(pid)

    def inner_of(self, pid: int) -> Inner | None:
        """Also for one that has lately ended."""
        return self._processes[pid].inner if pid in self._processes else self._ended.get(pid)

    def raylets(self) -> list[Raylet]:
        found = (process.raylet for process in self if process.raylet)
        return sorted(found, key=lambda raylet: (not raylet.head, raylet.pid))

    def scan(self) -> None:
        if not self._is_usable:
            return
        for process in self:
            stat = procfs.read_stat(process.stat.pid)
            if stat is None or stat.ended or stat.start_ticks != process.stat.start_ticks:
                self._remove(process)
            elif stat.comm != process.stat.comm and stat.comm in DAEMON_NAMES:
                del self._processes[stat.pid]  # It was taken for a child before its exec.
            else:
                process.update(stat)
        others = procfs.list_pids() - self._processes.keys()
        self._looks_left = {pid: self._looks_left.get(pid, LOOKS) for pid in others}
        stats = [procfs.read_stat(pid) for pid, left in self._looks_left.items() if left]
        # Oldest first, so that a parent is known before its children.
        for stat in sorted(filter(None, stats), key=lambda stat: (stat.start_ticks, stat.pid)):
            self._looks_left[stat.pid] -= 1
            if not stat.ended and (found := self._recognize(stat)):
                self._add(found)

    def add_driver(self, stat: Stat, session_id: str) -> None:
        """Takes in a driver, which nothing in /proc tells from any other Python process."""
        known = self._processes.get(stat.pid)
        if known is None:
            self._add(RayProcess(stat, pb.PROCESS_ROLE_DRIVER, session_id))
            self._looks_left.clear()  # Its children were passed over.
        elif known.role == pb.PROCESS_ROLE_CHILD and _is_supervisor(known.owner):
            known.role, known.owner = pb.PROCESS_ROLE_DRIVER, None
            for other in self:
                if self._descends_from(other, known):
                    other.owner = known

    def _descends_from(self, process: RayProcess, ancestor: RayProcess) -> bool:
        parent = self._processes.get(process.stat.parent_pid)
        return parent is not None and (parent is ancestor or self._descends_from(parent, ancestor))

    def _add(self, process: RayProcess) -> None:
        process.update(process.stat)
        self._processes[process.stat.pid] = process

    def _remove(self, process: RayProcess) -> None:
        del self._processes[process.stat.pid]
        self._ended.pop(process.stat.pid, None)
        self._ended[process.stat.pid] = process.inner
        if len(self._ended) > ENDED_KEPT:
            del self._ended[next(iter(self._ended))]

    def _recognize(self, stat: Stat) -> RayProcess | None:
        parent = self._processes.get(stat.parent_pid)
        if stat.comm == "raylet" and not (parent and parent.raylet):
            raylet = parse_raylet(stat.pid, procfs.read_arguments(stat.pid))
            if raylet is None:
                return None
            return RayProcess(
                stat, pb.PROCESS_ROLE_RAYLET, raylet.session_id, raylet.node_id, raylet
            )
        if stat.comm == "gcs_server":
            flags = parse_flags(procfs.read_arguments(stat.pid))
            return RayProcess(stat, pb.PROCESS_ROLE_GCS, flags.get("session_name", ""))
        if parent is not None:
            return _child_of(parent, stat)
        if stat.comm.startswith("python"):
            arguments = procfs.read_arguments(stat.pid)
            if any(argument.endswith(SERVICE_SCRIPTS) for argument in arguments[1:3]):
                return RayProcess(stat, pb.PROCESS_ROLE_SERVICE)
        return None


def _child_of(parent: RayProcess, stat: Stat) -> RayProcess:
    child = RayProcess(stat, pb.PROCESS_ROLE_CHILD, parent.session_id, parent.ray_node_id)
    if parent.raylet is not None:
        child.titled = True
    elif parent.role == pb.PROCESS_ROLE_SERVICE:
        child.role = pb.PROCESS_ROLE_SERVICE
    else:
        child.owner = parent.owner or parent
    return child


def _is_supervisor(process: RayProcess | None) -> bool:
    return process is not None and process.stat.comm == "ray::JobSupervi"
