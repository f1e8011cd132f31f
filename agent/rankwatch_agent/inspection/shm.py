"""What fills a /dev/shm: named files, and unlinked ones that processes still hold."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass

from rankwatch_agent import procfs
from rankwatch_agent.inspection.target import Target, printable
from rankwatch_agent.mounts import SHM
from rankwatch_agent.namespaces import locate
from rankwatch_protos.v1.inspection_pb2 import ShmContents, ShmFiles

# torch names a tensor's file after the process that made it. NCCL's names end at random.
WORKER_FILE = re.compile(r"torch_(?P<pid>\d+)_|nccl-")
MOST_ENTRIES = 50_000
MOST_GROUPS = 8


@dataclass
class _File:
    name: str
    size_bytes: int
    changed: float = 0.0
    owner: int = -1
    unlinked: bool = False
    holder: int | None = None


def read_shm(target: Target) -> ShmContents | None:
    """None if there is no reason to look: finding holders reads the maps of every process."""
    folder = target.root + SHM
    files = dict(_list(folder))
    fill = os.statvfs(folder)
    from_workers = any(WORKER_FILE.match(file.name) for file in files.values())
    if 2 * fill.f_bfree >= fill.f_blocks and not from_workers:
        return None
    device = os.stat(folder).st_dev
    for pid in sorted(procfs.list_pids()):
        with contextlib.suppress(OSError):
            _note_open(pid, device, files)
            _note_mapped(pid, device, files)
    groups: dict[tuple[str, bool, int | None, bool], list[_File]] = {}
    makers = _pids_beside(target)
    for file in files.values():
        abandoned = _is_abandoned(file, makers)
        pattern = match[0] + "*" if (match := WORKER_FILE.match(file.name)) else file.name
        if abandoned:
            pattern = re.sub(r"\d+_\*", "*", pattern)
        groups.setdefault((pattern, file.unlinked, file.holder, abandoned), []).append(file)
    found = sorted((_group(*key, alike) for key, alike in groups.items()), key=_order)
    return ShmContents(groups=found[:MOST_GROUPS])


def _order(group: ShmFiles) -> tuple[bool, int]:
    return not group.abandoned, -group.size_bytes


def _list(folder: str) -> Iterator[tuple[int, _File]]:
    """A file in a subfolder goes by that folder's name."""
    waiting, seen = [(folder, "")], 0
    while waiting and seen < MOST_ENTRIES:
        path, top = waiting.pop()
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if (seen := seen + 1) > MOST_ENTRIES:
                    return
                with contextlib.suppress(OSError):
                    found, name = entry.stat(follow_symlinks=False), top or entry.name
                    if stat.S_ISDIR(found.st_mode):
                        waiting.append((entry.path, top or f"{name}/"))
                    elif stat.S_ISREG(found.st_mode):
                        size = found.st_blocks * 512
                        yield found.st_ino, _File(name, size, found.st_mtime, found.st_uid)


def _note_open(pid: int, device: int, files: dict[int, _File]) -> None:
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            # The name comes first, since asking about a file on a network disk can hang.
            if (path := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith(f"{SHM}/"):
                found = os.stat(f"/proc/{pid}/fd/{fd}")
                if found.st_dev == device and stat.S_ISREG(found.st_mode):
                    file = _held(files, found.st_ino, path, pid, 0)
                    file.size_bytes = found.st_blocks * 512


def _note_mapped(pid: int, device: int, files: dict[int, _File]) -> None:
    ours = f"{os.major(device):02x}:{os.minor(device):02x}"
    with open(f"/proc/{pid}/maps", "rb") as maps:
        lines = [os.fsdecode(line).rstrip("\n") for line in maps if b" /dev/shm/" in line]
    for span, _, _, mapped_device, inode, path in (line.split(None, 5) for line in lines):
        if mapped_device == ours:
            start, end = (int(address, 16) for address in span.split("-"))
            size = end - start
            with contextlib.suppress(OSError):  # It takes privilege.
                size = os.stat(f"/proc/{pid}/map_files/{start:x}-{end:x}").st_blocks * 512
            _held(files, int(inode), path, pid, size)


def _held(files: dict[int, _File], inode: int, path: str, pid: int, size: int) -> _File:
    name = path.removeprefix(f"{SHM}/").removesuffix(" (deleted)")
    file = files.setdefault(inode, _File(name, size, unlinked=path.endswith(" (deleted)")))
    file.holder = file.holder or pid
    return file


def _pids_beside(target: Target) -> set[int] | None:
    """The pids in use in its namespace, as they are known there."""
    if target.shares("pid"):
        return procfs.list_pids()
    if (own := locate(target.pid)) is None or not own.namespace:
        return None
    found = filter(None, map(locate, procfs.list_pids()))
    # One whose namespace is closed to us may be in this one.
    return {inner.pid for inner in found if inner.namespace in (0, own.namespace)}


def _is_abandoned(file: _File, makers: set[int] | None) -> bool:
    match = WORKER_FILE.match(file.name)
    sees_holders = os.geteuid() in (0, file.owner)
    if match is None or file.holder or not sees_holders or file.name.endswith("/"):
        return False
    return not match["pid"] or (makers is not None and int(match["pid"]) not in makers)


def _group(
    pattern: str, unlinked: bool, holder: int | None, abandoned: bool, files: list[_File]
) -> ShmFiles:
    process = procfs.read_stat(holder) if holder else None
    newest = max(file.changed for file in files)
    return ShmFiles(
        name=printable(pattern if len(files) > 1 or abandoned else files[0].name),
        count=len(files),
        size_bytes=sum(file.size_bytes for file in files),
        unlinked=unlinked,
        holder_pid=holder,
        holder_name=process.comm if process else "",
        abandoned=abandoned,
        idle_seconds=max(0.0, time.time() - newest) if newest else 0.0,
    )
