"""The only processes that the agent looks into on request: Ray Train's workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch_agent import procfs
from rankwatch_agent.host import host_memory
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER

ENDED = "its process has ended"
# The share of a limit at which Ray kills workers, by default.
RAYS_THRESHOLD = 0.95


@dataclass(frozen=True)
class Target:
    process: RayProcess
    session: SessionFolder | None

    @property
    def pid(self) -> int:
        return self.process.stat.pid

    @property
    def running(self) -> bool:
        """False too once the pid has gone to another process, or while it frees its memory."""
        stat = procfs.read_stat(self.pid)
        return bool(stat and stat.rss_bytes) and procfs.is_running(*self.process.key)

    @property
    def stopped(self) -> bool:
        try:
            with open(f"/proc/{self.pid}/stat", "rb") as file:
                return file.read().rpartition(b") ")[2][:1] in (b"T", b"t")
        except OSError:
            return False

    def spare_bytes(self) -> int:
        """How much more memory it can take before Ray or the kernel kills something."""
        limits = [host_memory(), self.process.cgroup and self.process.cgroup.tightest()]
        return min(
            max(0, int(RAYS_THRESHOLD * limit.total_bytes) - limit.used_bytes)
            for limit in limits
            if limit
        )


def find_target(table: ProcessTable, sessions: Sequence[SessionFolder], pid: int) -> Target:
    process = table.get(pid)
    if process is None or process.role != PROCESS_ROLE_WORKER:
        raise ValueError("its agent knows no Ray Train worker with its pid")
    target = Target(process, process.home(sessions))
    if not target.running:
        raise ValueError(ENDED)
    return target
