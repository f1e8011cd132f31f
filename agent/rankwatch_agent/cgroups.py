"""The limits on memory and CPU that really apply to a process, under cgroup v1 and v2."""

import contextlib
import functools
import os
import re
import weakref
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rankwatch_agent.procfs import read_mounts
from rankwatch_protos.v1.node_pb2 import (
    MEMORY_SOURCE_CGROUP_V1,
    MEMORY_SOURCE_CGROUP_V2,
    Memory,
    MemoryPressure,
    MemorySource,
)

# Version 1 writes "no limit" as a number just under 2**63.
NO_LIMIT = 1 << 60
# These hold a quota and then its period, in microseconds.
V1_CPU_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
V2_CPU_FILES = ("cpu.max",)
CGROUPS_REMEMBERED = 256


@dataclass(frozen=True)
class Layout:
    """What one version calls things."""

    source: MemorySource.ValueType
    limit: str
    usage: str
    file_cache: tuple[str, str]
    events: str


V1 = Layout(
    MEMORY_SOURCE_CGROUP_V1,
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_inactive_file", "total_active_file"),
    "memory.oom_control",
)
V2 = Layout(
    MEMORY_SOURCE_CGROUP_V2,
    "memory.max",
    "memory.current",
    ("inactive_file", "active_file"),
    "memory.events",
)


class _Held:
    """A folder that stays in reach after the process through whose root it was found has died."""

    def __init__(self, folder: Path) -> None:
        fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        weakref.finalize(self, os.close, fd)
        self.path = Path(f"/proc/self/fd/{fd}")


@dataclass(frozen=True)
class MemoryCgroup:
    """A process's memory cgroup, and those above it as far as they are mounted."""

    layout: Layout
    folders: tuple[Path, ...]
    held: _Held | None = field(default=None, compare=False)

    def tightest(self) -> Memory | None:
        """The smallest limit with the use that counts against it, or None if there is none.

        Raises OSError if there is a limit whose use can't be read.
        """
        limit, folder = self._smallest_limit()
        if limit is None:
            return None
        usage = _number(folder / self.layout.usage)
        if usage is None:
            raise OSError(f"can't read {folder / self.layout.usage}")
        cache = sum(_keyed(folder / "memory.stat", key) or 0 for key in self.layout.file_cache)
        return Memory(
            total_bytes=limit,
            used_bytes=max(0, usage - cache),
            source=self.layout.source,
            pressure=read_pressure(folder / "memory.pressure"),
        )

    def limit_bytes(self) -> int | None:
        return self._smallest_limit()[0]

    def limit_folder(self) -> Path:
        return self._smallest_limit()[1]

    def oom_kill_count(self) -> int | None:
        """Kills so far in the nearest cgroup that counts them."""
        # On v1 only the victim's own cgroup counts. On v2 a leaf may lack the controller.
        for folder in self.folders[:1] if self.layout is V1 else self.folders:
            count = _keyed(folder / self.layout.events, "oom_kill")
            if count is not None:
                return count
        return None

    def _smallest_limit(self) -> tuple[int | None, Path]:
        limits = [(_number(folder / self.layout.limit), folder) for folder in self.folders]
        # Of equal limits the outer is reached first, since more counts against it.
        limited = [(n, f) for n, f in reversed(limits) if n is not None and n < NO_LIMIT]
        return min(limited, key=lambda pair: pair[0]) if limited else (None, self.folders[0])


@dataclass(frozen=True)
class CpuLimit:
    """One cgroup's quota: so much CPU time in each period."""

    folder: Path
    cores: float
    period_seconds: float

    def throttled_count(self) -> int | None:
        """The periods so far in which the quota ran out."""
        return _keyed(self.folder / "cpu.stat", "nr_throttled")


class Cgroups:
    """Finds processes' cgroups among our own mounts."""

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._mounts = [m for m in read_mounts("self", str(proc)) if m.kind.startswith("cgroup")]
        self._held = weakref.WeakValueDictionary[tuple[int, int], _Held]()
        self._places = functools.lru_cache(CGROUPS_REMEMBERED)(self._find_places)

    def of(self, pid: int) -> MemoryCgroup | None:
        is_v1, folders = self._folders(pid, "memory", V1.limit, V2.limit)
        if not folders or not str(folders[0]).startswith(f"{self._proc}/"):
            return MemoryCgroup(V1 if is_v1 else V2, folders) if folders else None
        try:
            found = folders[0].stat()
            key = found.st_dev, found.st_ino
            held = self._held[key] = self._held.get(key) or _Held(folders[0])
        except OSError:
            return None
        return MemoryCgroup(V1 if is_v1 else V2, (held.path,), held)

    def cpu_limits(self, pid: int) -> list[CpuLimit]:
        """Each quota above the process."""
        is_v1, folders = self._folders(pid, "cpu", V1_CPU_FILES[0], V2_CPU_FILES[0])
        limits = []
        for folder in folders:
            texts = (_text(folder / name) for name in (V1_CPU_FILES if is_v1 else V2_CPU_FILES))
            # With no limit the quota is "-1" or "max".
            if match := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", "".join(texts)):
                quota, period = map(int, match.groups())
                limits.append(CpuLimit(folder, quota / period, period / 1e6))
        return limits

    def _folders(
        self, pid: int, controller: str, v1_file: str, v2_file: str
    ) -> tuple[bool, tuple[Path, ...]]:
        """Whether version 1 has the controller, and the process's cgroup with those above it."""
        membership = self._membership(pid, controller)
        if membership is None:
            return False, ()
        is_v1, name = membership
        for folders in self._places(controller, is_v1, name):
            if folders[0].is_dir():
                return is_v1, folders
        # In another container, its own cgroup is what it has mounted.
        theirs = self._proc / str(pid) / "root/sys/fs/cgroup" / (controller if is_v1 else "")
        return is_v1, (theirs,) if _text(theirs / (v1_file if is_v1 else v2_file)) else ()

    def _find_places(self, controller: str, is_v1: bool, name: str) -> list[tuple[Path, ...]]:
        """Where each mount would have that cgroup and those above it."""
        path, places = PurePosixPath(name), []
        for mount in self._mounts:
            has_it = controller in mount.options if is_v1 else mount.kind == "cgroup2"
            if has_it and path.is_relative_to(mount.root) and ".." not in path.parts:
                point, inside = Path(mount.point), path.relative_to(mount.root)
                places.append(tuple(point / part for part in (inside, *inside.parents)))
        return places

    def _membership(self, pid: int, controller: str) -> tuple[bool, str] | None:
        unified = None
        for line in _lines(f"{self._proc}/{pid}/cgroup"):
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                return True, path
            if not controllers:
                unified = False, path
        return unified


def read_pressure(path: Path) -> MemoryPressure | None:
    """Reads a pressure stall file, whose lines are like `some avg10=0.12 avg60=...`."""
    shares = dict(re.findall(r"(some|full) avg10=(\d+\.\d+)", _text(path)))
    if "some" not in shares or "full" not in shares:
        return None
    return MemoryPressure(some_percent=float(shares["some"]), full_percent=float(shares["full"]))


def _text(path: Path | str) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""


def _lines(path: Path | str) -> list[str]:
    # Not splitlines(), which also splits at characters that a folder's name may hold.
    return [line for line in _text(path).split("\n") if line]


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdigit() else None


def _keyed(path: Path, key: str) -> int | None:
    for line in _lines(path):
        name, _, value = line.partition(" ")
        if name == key:
            return int(value)
    return None
