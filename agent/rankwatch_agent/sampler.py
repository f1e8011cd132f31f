"""Puts together one sample of the node."""

import contextlib
import functools
import hashlib
import os
import time
from importlib.metadata import version
from pathlib import Path

from rankwatch_agent import host
from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.cpu_quota import QuotaMeter
from rankwatch_agent.drivers import DriverFinder
from rankwatch_agent.gpus import Gpus
from rankwatch_agent.mounts import SHM, read_fill
from rankwatch_agent.owners import open_session
from rankwatch_agent.probe import Probe, Unavailable
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.raylets import Raylet
from rankwatch_agent.sight import BE_RAYS_USER, Sight
from rankwatch_protos.clock import now
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Filesystem, Memory, Node, RayNode

MACHINE_ID = Path("/etc/machine-id")
FIRST_READING_SECONDS = 5.0
CPU_SPAN_SECONDS = 0.25


def node_id(name: str) -> str:
    """Derived, not stored, so that it survives the loss of the agent's files."""
    try:
        machine = MACHINE_ID.read_bytes().strip()
    except OSError:
        machine = b""
    return hashlib.sha256(b"rankwatch\0%s\0%s" % (machine, name.encode())).hexdigest()[:16]


class Sampler:
    def __init__(self, name: str, table: ProcessTable, cgroups: Cgroups) -> None:
        self._identity = Node(id=node_id(name), hostname=name, agent_version=version("rankwatch"))
        self._table = table
        self._cgroups = cgroups
        self._cpu = host.CpuMeter()
        self.gpus = Gpus()
        self._disks: dict[tuple[int, str], Probe[Filesystem]] = {}
        self._drivers: dict[tuple[int, str], DriverFinder] = {}
        self._sight = Sight()
        self._quotas: dict[int, QuotaMeter] = {}

    def warm_up(self) -> None:
        """Blocks until a sample would be whole: rates need two readings, and NVML a moment."""
        self.sample()
        time.sleep(CPU_SPAN_SECONDS)
        deadline = time.monotonic() + FIRST_READING_SECONDS
        while not self.gpus.answered and time.monotonic() < deadline:
            time.sleep(0.02)

    def sample(self) -> Node:
        node = Node(
            state=NODE_STATE_ONLINE,
            sample_time=now(),
            host_memory=host.host_memory(),
            cpu=host.host_cpu(self._cpu),
        )
        node.MergeFrom(self._identity)
        self._table.scan()
        raylets = self._table.raylets()
        lacks = [self._sight.lack(raylets), *self._find_drivers(raylets)]
        node.blind_spots.extend(dict.fromkeys(filter(None, lacks)))
        node.ray_error = next(iter(node.blind_spots), "")
        node.processes.extend(process.message() for process in self._table)
        self._quotas = {
            raylet.pid: self._quotas.get(raylet.pid) or QuotaMeter(self._cgroups, raylet.pid)
            for raylet in raylets
        }
        node.ray_nodes.extend([self._ray_node(node, raylet) for raylet in raylets])
        for key in self._disks.keys() - {key for raylet in raylets for key in _disk_keys(raylet)}:
            self._disks.pop(key).close()
        first = node.ray_nodes[0] if raylets else self._surroundings(node, os.getpid())
        for field, value in first.ListFields():
            if field.name in ("memory", "shm"):
                getattr(node, field.name).CopyFrom(value)
        self.gpus.fill(node)
        return node

    def close(self) -> None:
        self.gpus.close()
        for probe in self._disks.values():
            probe.close()
        for finder in self._drivers.values():
            finder.close()

    def _find_drivers(self, raylets: list[Raylet]) -> list[str]:
        """Returns why any session folder can't be read."""
        wanted, errors = {(raylet.pid, raylet.session_dir): raylet for raylet in raylets}, []
        for key in self._drivers.keys() - wanted:
            self._drivers.pop(key).close()
        for key, raylet in wanted.items():
            path = raylet.session_dir
            try:
                if key not in self._drivers:
                    self._drivers[key] = DriverFinder(open_session(path, raylet))
                self._drivers[key].find(self._table)
            except OSError as error:
                lack = f"can't read {path} ({error.strerror}), so its runs are not seen"
                errors.append(lack + f"; {BE_RAYS_USER}" * isinstance(error, PermissionError))
        return errors

    def _ray_node(self, node: Node, raylet: Raylet) -> RayNode:
        ray_node = RayNode(
            id=raylet.node_id,
            session_id=raylet.session_id,
            ip=raylet.ip,
            head=raylet.head,
            pid=raylet.pid,
            session_dir=raylet.session_dir,
            resources=raylet.resources,
            cpu_quota=self._quotas[raylet.pid].read(),
        )
        ray_node.MergeFrom(self._surroundings(node, raylet.pid))
        for pid, path in _disk_keys(raylet):
            if (pid, path) not in self._disks:
                read = functools.partial(_read_disk, pid, path)
                self._disks[pid, path] = Probe(f"the disk under {path}", read)
            try:
                ray_node.disks.append(self._disks[pid, path].latest())
            except Unavailable as error:
                node.blind_spots.append(str(error))
        return ray_node

    def _surroundings(self, node: Node, pid: int) -> RayNode:
        """The memory and /dev/shm that a process has."""
        shm = None
        try:
            shm = read_fill(pid, SHM).filesystem
        except OSError as error:
            node.blind_spots.append(f"can't read {SHM}: {error.strerror}")
        return RayNode(memory=self._memory(node, pid), shm=shm)

    def _memory(self, node: Node, pid: int) -> Memory:
        if (cgroup := self._cgroups.of(pid)) is not None:
            with contextlib.suppress(OSError):
                return host.applicable_memory(node.host_memory, cgroup)
        node.blind_spots.append(
            f"can't read the cgroup of pid {pid}: a lower memory limit may apply"
        )
        return node.host_memory


def _disk_keys(raylet: Raylet) -> list[tuple[int, str]]:
    """Each folder has a probe of its own, so that one that hangs or is missing hides no other."""
    paths = dict.fromkeys(filter(None, [raylet.session_dir, raylet.spill_dir]))
    return [(raylet.pid, path) for path in paths]


def _read_disk(pid: int, path: str) -> Filesystem:
    try:
        return read_fill(pid, path).filesystem
    except OSError as error:
        raise Unavailable(f"can't read the disk under {path}: {error.strerror}") from error
