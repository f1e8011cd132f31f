"""One process of Ray's, and what the agent keeps about it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rankwatch_agent import procfs
from rankwatch_agent.cgroups import MemoryCgroup
from rankwatch_agent.history import History
from rankwatch_agent.host import CpuMeter
from rankwatch_agent.namespaces import Inner, locate
from rankwatch_agent.procfs import Stat
from rankwatch_agent.raylets import Raylet
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1 import process_pb2 as pb

# Ray names a worker process after its actor. The kernel keeps 15 characters of that.
ROLES_BY_TITLE = {
    "ray::RayTrainWo": pb.PROCESS_ROLE_WORKER,
    "ray::TrainContr": pb.PROCESS_ROLE_CONTROLLER,
    "ray::DashboardA": pb.PROCESS_ROLE_SERVICE,
    "ray::RuntimeEnv": pb.PROCESS_ROLE_SERVICE,
}
# An actor takes the name of a named task while it runs one, as workers do in the rendezvous.
KEPT_ROLES = (pb.PROCESS_ROLE_WORKER, pb.PROCESS_ROLE_CONTROLLER)


@dataclass(eq=False)
class RayProcess:
    stat: Stat
    role: pb.ProcessRole.ValueType
    session_id: str = ""
    ray_node_id: str = ""
    raylet: Raylet | None = None
    """Set on the raylet itself."""
    owner: "RayProcess | None" = None
    """For a child, the driver, actor or worker that it descends from."""
    titled: bool = False
    """The raylet started it, so its title says what it is, and changes."""
    name: str = ""
    cpu: CpuMeter = field(default_factory=CpuMeter)
    cgroup: MemoryCgroup | None = None
    """Known once it is watched. What follows is kept only from then on."""
    memory: History = field(default_factory=History)
    """With its children's."""
    child_count: int = 0
    open_file_count: int | None = None
    limits: dict[str, int] = field(default_factory=dict)
    gpu_uuids: set[str] = field(default_factory=set)
    inner: Inner = field(init=False)

    def __post_init__(self) -> None:
        self.inner = locate(self.stat.pid) or Inner(procfs.pid_namespace(), self.stat.pid)
        self.host_pid = None if self.inner.namespace == procfs.pid_namespace() else self.stat.pid
        """Our pid for it, if it is in a container with pids of its own."""
        self.own_parent_pid = self.stat.parent_pid
        if self.host_pid:
            parent = locate(self.stat.parent_pid) or Inner(0, 0)
            self.own_parent_pid = parent.pid if parent.namespace == self.inner.namespace else 0

    @property
    def own_pid(self) -> int:
        """The one that Ray and its logs use."""
        return self.inner.pid

    @property
    def key(self) -> tuple[int, int]:
        return self.stat.pid, self.stat.start_ticks

    def home(self, sessions: Sequence[SessionFolder]) -> SessionFolder | None:
        """Its session folder. Each container of a cluster has one of the same name."""
        namespace, ray_node_id = self.inner.namespace, self.ray_node_id
        return max(
            (session for session in reversed(sessions) if session.id == self.session_id),
            key=lambda s: (namespace in s.namespaces, ray_node_id in s.ray_node_ids),
            default=None,
        )

    def update(self, stat: Stat) -> None:
        if stat.comm != self.stat.comm or not self.name:
            self.name = _name(stat)
            if self.titled and self.role not in KEPT_ROLES:
                self.role = ROLES_BY_TITLE.get(stat.comm, pb.PROCESS_ROLE_ACTOR)
        # A dying process shows no memory for as long as it takes to free it.
        self.stat = stat if stat.rss_bytes else replace(stat, rss_bytes=self.stat.rss_bytes)
        self.cpu.update(stat.cpu_ticks / procfs.TICKS_PER_SECOND)

    def message(self) -> pb.Process:
        return pb.Process(
            pid=self.stat.pid,
            start_ticks=self.stat.start_ticks,
            parent_pid=self.stat.parent_pid,
            role=self.role,
            name=self.name,
            rss_bytes=self.stat.rss_bytes,
            cpu_cores=self.cpu.cores,
            owner_pid=self.owner.stat.pid if self.owner else None,
            ray_node_id=self.ray_node_id,
            container_pid=self.host_pid and self.own_pid,
        )


def _name(stat: Stat) -> str:
    if not stat.comm.startswith("ray::"):
        return stat.comm
    title = os.path.basename(procfs.read_arguments(stat.pid)[0])
    # What follows the actor's name is the method that it happens to run.
    return title.partition(".")[0].strip() if title.startswith("ray::") else stat.comm
