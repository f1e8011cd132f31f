"""Keeps the node's recent past, and notes a process's surroundings when it raises or dies."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterable

from rankwatch_agent import mounts, procfs
from rankwatch_agent.cgroups import MemoryCgroup
from rankwatch_agent.history import History
from rankwatch_agent.kernel_log import RECENT_SECONDS, KernelLog, killed_pids
from rankwatch_agent.memory_trends import MemoryTrends
from rankwatch_agent.nvml.usage import holders
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_protos.v1.node_pb2 import Filesystem, Node
from rankwatch_protos.v1.scene_pb2 import FilesystemTrend, Scene

HOST_OOM_SAMPLES = 3


class Scenes:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self.kernel = KernelLog()
        self._memory = MemoryTrends()
        self._sample = Node()
        self._fills: dict[tuple[int, str], History] = {}
        self._cgroup_kills: dict[MemoryCgroup, deque[int]] = {}
        self._host_kills: deque[int | None] = deque(maxlen=HOST_OOM_SAMPLES)

    def follow(self, sample: Node) -> None:
        """Takes in each second's sample, and adds the memory trends to it."""
        moment, processes = time.monotonic(), list(self._table)
        sample.memory_trends.extend(self._memory.update(sample.host_memory, processes))
        self._sample = sample
        self.kernel.read()
        self._host_kills.append(procfs.host_oom_kill_count())
        self._follow_processes(processes, moment)
        self._follow_fills(moment)
        counts = {c: c.oom_kill_count() for c in {p.cgroup for p in processes if p.cgroup}}
        earlier, self._cgroup_kills = self._cgroup_kills, {}
        for cgroup, count in counts.items():
            if count is not None:
                past = earlier.get(cgroup, deque(maxlen=round(RECENT_SECONDS)))
                past.append(count)
                self._cgroup_kills[cgroup] = past

    def capture(self, process: RayProcess, named_file: str | None = None) -> Scene:
        """Disks are looked at only for an exception, which may name a file."""
        top, pid = process.owner or process, process.stat.pid
        if alive := procfs.is_running(*process.key):
            _read_files(process, anew=True)
        scene = Scene(
            memory=self._memory.around(process),
            own_memory=top.memory.rise(),
            child_count=top.child_count,
            kernel_log=self.kernel.recent(),
            open_file_count=process.open_file_count,
            open_file_limit=process.limits.get("open files"),
            thread_count=process.stat.thread_count,
            process_limit=process.limits.get("processes"),
            gpus=self._sample.gpus,
            gpu_uuids=sorted(top.gpu_uuids),
        )
        self._add_oom_kills(scene, process.cgroup)
        self._add_container_pids(scene, process)
        # A process that has gone leaves no view of its mounts. Its raylet has the same.
        raylet = next((p.raylet for p in self._table if _runs_under(process, p)), None)
        if viewer := pid if alive else raylet and raylet.pid:
            with contextlib.suppress(OSError):
                scene.shm.CopyFrom(mounts.read_fill(viewer, mounts.SHM))
            if named_file is not None:
                scene.disks.extend(mounts.suspect_disks(viewer, named_file))
        for ray_node in self._sample.ray_nodes:
            if raylet and ray_node.pid == raylet.pid:
                self._add_fills(
                    [scene.shm] if scene.HasField("shm") else [], raylet.pid, [ray_node.shm]
                )
                self._add_fills(scene.disks, raylet.pid, ray_node.disks)
        return scene

    def close(self) -> None:
        self.kernel.close()

    def _follow_processes(self, processes: list[RayProcess], moment: float) -> None:
        sizes: Counter[RayProcess] = Counter()
        counts: Counter[RayProcess] = Counter()
        for process in processes:
            sizes[process.owner or process] += process.stat.rss_bytes
            counts[process.owner or process] += process.owner is not None
        for process, size in sizes.items():
            if process.cgroup is not None:
                process.memory.add(moment, size)
                process.child_count = counts[process]
                _read_files(process)
        for gpu in self._sample.gpus:
            for uuid, held in holders(gpu):
                if held.HasField("local_pid") and (holder := self._table.get(held.local_pid)):
                    (holder.owner or holder).gpu_uuids.update(filter(None, (gpu.uuid, uuid)))

    def _follow_fills(self, moment: float) -> None:
        earlier, self._fills = self._fills, {}
        for ray_node in self._sample.ray_nodes:
            for filesystem in (ray_node.shm, *ray_node.disks):
                key = ray_node.pid, filesystem.path
                self._fills[key] = earlier.get(key) or History()
                self._fills[key].add(moment, filesystem.used_bytes)

    def _add_fills(
        self, trends: Iterable[FilesystemTrend], raylet_pid: int, followed: Iterable[Filesystem]
    ) -> None:
        # A sample names a folder and a scene a mount point, so they are matched by size.
        paths = {filesystem.total_bytes: filesystem.path for filesystem in followed}
        for trend in trends:
            history = self._fills.get((raylet_pid, paths.get(trend.filesystem.total_bytes, "")))
            if history and (rise := history.rise()):
                trend.history.CopyFrom(rise)

    def _add_container_pids(self, scene: Scene, process: RayProcess) -> None:
        if process.host_pid is None:
            return
        for pid in killed_pids(scene.kernel_log):
            inner = self._table.inner_of(pid)
            if inner is not None and inner.namespace == process.inner.namespace:
                scene.container_pids[pid] = inner.pid
        scene.container_pids[process.host_pid] = process.own_pid

    def _add_oom_kills(self, scene: Scene, cgroup: MemoryCgroup | None) -> None:
        if cgroup in self._cgroup_kills and (count := cgroup.oom_kill_count()) is not None:
            scene.cgroup_oom_kill_count = max(0, count - self._cgroup_kills[cgroup][0])
        before = self._host_kills[0] if self._host_kills else None
        if before is not None and (count := procfs.host_oom_kill_count()) is not None:
            scene.host_oom_kill_count = max(0, count - before)


def _runs_under(process: RayProcess, other: RayProcess) -> bool:
    if (raylet := other.raylet) is None or other.inner.namespace != process.inner.namespace:
        return False
    if process.ray_node_id:
        return process.ray_node_id == raylet.node_id
    return process.session_id == raylet.session_id


def _read_files(process: RayProcess, *, anew: bool = False) -> None:
    """Read while it lives: a Ray worker that has run out of files dies before it can say so."""
    count = procfs.count_open_files(process.stat.pid)
    if count and (anew or count != process.open_file_count):
        process.open_file_count = count
        process.limits = procfs.read_limits(process.stat.pid) or process.limits
