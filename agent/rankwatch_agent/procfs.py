"""Single reads of /proc. A pass with psutil costs over ten times as much."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
READ_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Stat:
    """What /proc/PID/stat says."""

    pid: int
    comm: str
    zombie: bool
    parent_pid: int
    cpu_ticks: int
    thread_count: int
    start_ticks: int
    rss_bytes: int
    wait_status: int
    state: str = ""
    reaped_cpu_ticks: int = 0
    """Of the children that it has waited for."""

    @property
    def ended(self) -> bool:
        """A process whose main thread has left is a zombie too, while its other threads run."""
        return self.zombie and self.thread_count <= 1


@dataclass(frozen=True, slots=True)
class Mount:
    point: str
    device: str
    kind: str
    read_only: bool
    root: str
    """The folder of the file system that is mounted there."""
    options: tuple[str, ...]
    """The file system's own, such as a cgroup's controllers."""


def list_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def read_stat(pid: int, thread_id: int | None = None) -> Stat | None:
    path = f"/proc/{pid}/stat" if thread_id is None else f"/proc/{pid}/task/{thread_id}/stat"
    head, found, tail = _read(path).rpartition(b")")
    if not found:
        return None
    fields = tail.split()
    return Stat(
        pid=pid,
        comm=head.partition(b"(")[2].decode(errors="replace"),
        zombie=fields[0] in b"ZX",
        parent_pid=int(fields[1]),
        cpu_ticks=int(fields[11]) + int(fields[12]),
        thread_count=int(fields[17]),
        start_ticks=int(fields[19]),
        rss_bytes=int(fields[21]) * PAGE_BYTES,
        wait_status=int(fields[49]) if len(fields) > 49 else 0,
        state=fields[0].decode(),
        reaped_cpu_ticks=int(fields[13]) + int(fields[14]),
    )


def read_io_bytes(pid: int) -> int | None:
    """What it and the children that it has waited for have read and written, cached or not."""
    found = re.findall(rb"^[rw]char: (\d+)", _read(f"/proc/{pid}/io"), re.MULTILINE)
    return sum(map(int, found)) if found else None


def read_scheduling(pid: int, thread_id: int) -> tuple[float, int] | None:
    """Seconds that a thread has waited for a core, and how often it got one."""
    fields = _read(f"/proc/{pid}/task/{thread_id}/schedstat").split()
    is_kept = len(fields) > 2 and int(fields[2])  # A kernel that keeps none gives zeros.
    return (int(fields[1]) / 1e9, int(fields[2])) if is_kept else None


def is_running(pid: int, start_ticks: int) -> bool:
    stat = read_stat(pid)
    return stat is not None and stat.start_ticks == start_ticks and not stat.ended


def read_arguments(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/cmdline").rstrip(b"\0").decode(errors="replace").split("\0")


def read_users(pid: int) -> tuple[int, ...]:
    """Its real, effective, saved and file system user ids. Empty if it has gone."""
    match = re.search(rb"^Uid:(.*)$", _read(f"/proc/{pid}/status"), re.MULTILINE)
    return tuple(map(int, match[1].split())) if match else ()


def read_nested_pids(pid: int | Literal["self"]) -> list[int] | None:
    """Its pid in each namespace from that of /proc down, if the kernel says. None if it is gone."""
    status = _read(f"/proc/{pid}/status")
    match = re.search(rb"^NSpid:(.*)$", status, re.MULTILINE)
    return list(map(int, match[1].split() if match else ())) if status else None


def has_open(pid: int, file_name: str) -> bool:
    """Whether the process has a file of this name open."""
    return any(name == file_name for name, _ in open_files(pid))


def open_files(pid: int) -> Iterator[tuple[str, str]]:
    """The name of each, without its folder, and a path that leads to it."""
    try:
        links = [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return
    for link in links:
        with contextlib.suppress(OSError):
            yield os.path.basename(os.readlink(link)), link


def count_open_files(pid: int) -> int | None:
    try:
        # From Linux 6.2 the folder's size is the count.
        return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))
    except OSError:
        return None


def read_limits(pid: int) -> dict[str, int]:
    """Soft limits by name, such as "open files". What is unlimited is left out."""
    found = re.findall(rb"^Max (.+?) {2,}(\d+) ", _read(f"/proc/{pid}/limits"), re.MULTILINE)
    return {name.decode(): int(limit) for name, limit in found}


def read_mounts(pid: int | Literal["self"], proc: str = "/proc") -> list[Mount]:
    mounts = []
    for line in os.fsdecode(_read(f"{proc}/{pid}/mountinfo")).split("\n"):
        mount, found, filesystem = line.partition(" - ")
        if found:
            device, root, point, flags = map(_unescape, mount.split(" ")[2:6])
            kind, options = filesystem.partition(" ")[0], filesystem.rpartition(" ")[2].split(",")
            mounts.append(Mount(point, device, kind, flags.startswith("ro"), root, tuple(options)))
    return mounts


def _unescape(field: str) -> str:
    """In mountinfo, a path's spaces, tabs, newlines and backslashes are in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def host_oom_kill_count() -> int | None:
    match = re.search(rb"^oom_kill (\d+)", _read("/proc/vmstat"), re.MULTILINE)
    return int(match[1]) if match else None


def pid_namespace() -> int:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except FileNotFoundError:  # See `is_our_own`.
        return 0


def is_our_own() -> bool:
    """False if /proc is another pid namespace's, whose pids would mean other processes to us."""
    pids = read_nested_pids("self")
    return pids is not None and len(pids) <= 1


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            data = b""
            while more := os.read(fd, READ_BYTES):
                data += more
            return data
        finally:
            os.close(fd)
    except OSError:
        return b""
