"""What the kernel's log says about OOM kills."""

import re
from dataclasses import dataclass

from rankwatch_protos.pids import describe_pid
from rankwatch_protos.v1.scene_pb2 import Scene
from rankwatch_protos.wording.units import format_bytes

KILL = re.compile(r"^(.*)Killed process (\d+) \((.*?)\)(?:.*?anon-rss:(\d+)kB)?", re.MULTILINE)


@dataclass(frozen=True)
class OomKill:
    pid: int
    """As the scene's process would name it. 0 for one outside its container."""
    host_pid: int | None
    name: str
    """Cut to 15 characters."""
    anonymous_bytes: int
    by_cgroup: bool

    @property
    def text(self) -> str:
        held = f", which held {format_bytes(self.anonymous_bytes)}" * bool(self.anonymous_bytes)
        pid = describe_pid(self) if self.pid else f"pid {self.host_pid} of the host"
        return f"the kernel's log says that it killed {pid} ({self.name}){held}"


def oom_kills(scene: Scene) -> list[OomKill]:
    return [
        OomKill(*_pids(int(pid), scene), name, int(kilobytes or 0) << 10, "cgroup" in before)
        for before, pid, name, kilobytes in KILL.findall(scene.kernel_log)
    ]


def _pids(pid: int, scene: Scene) -> tuple[int, int | None]:
    """The kernel gives the host's pids."""
    return (scene.container_pids.get(pid, 0), pid) if scene.container_pids else (pid, None)
