"""The file systems of one process that could explain a failed write."""

import contextlib
import os
from pathlib import PurePosixPath

from rankwatch_agent import procfs
from rankwatch_agent.roots import path_seen_by
from rankwatch_protos.v1.node_pb2 import Filesystem
from rankwatch_protos.v1.scene_pb2 import FilesystemTrend

SHM = "/dev/shm"
# Asking a network file system can block for good.
LOCAL_TYPES = ("btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")
NEARLY_FULL_SHARE = 0.95
MOST_DISKS = 6


def read_fill(pid: int, point: str) -> FilesystemTrend:
    """Of the file system that holds what the process calls `point`."""
    fill = os.statvfs(path_seen_by(pid, point))
    filesystem = Filesystem(
        path=os.fsencode(point).decode(errors="replace"),
        total_bytes=fill.f_blocks * fill.f_frsize,
        used_bytes=(fill.f_blocks - fill.f_bfree) * fill.f_frsize,
        free_bytes=fill.f_bavail * fill.f_frsize,
    )
    return FilesystemTrend(
        filesystem=filesystem, out_of_inodes=fill.f_files > 0 and fill.f_favail == 0
    )


def suspect_disks(pid: int, named_file: str) -> list[FilesystemTrend]:
    """The one that holds the file, then those that are nearly full. Never /dev/shm."""
    mounts = {mount.point: mount for mount in procfs.read_mounts(pid)}
    above = (point for point in mounts if PurePosixPath(named_file).is_relative_to(point))
    holder = max(above, key=len, default=None)
    disks: dict[str, FilesystemTrend] = {}
    for mount in sorted(mounts.values(), key=lambda m: (m.point != holder, len(m.point))):
        usable = mount.kind in LOCAL_TYPES and not mount.read_only
        if usable and mount.point != SHM and mount.device not in disks:
            with contextlib.suppress(OSError):
                disk = disks[mount.device] = read_fill(pid, mount.point)
                disk.holds_named_file = mount.point == holder
    return [disk for disk in disks.values() if disk.holds_named_file or _is_full(disk)][:MOST_DISKS]


def _is_full(disk: FilesystemTrend) -> bool:
    used, free = disk.filesystem.used_bytes, disk.filesystem.free_bytes
    return disk.out_of_inodes or (used > 0 and used >= NEARLY_FULL_SHARE * (used + free))
