"""/dev/shm and disks: which was full, and how large it is."""

import math

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.scene_pb2 import FilesystemTrend, Scene
from rankwatch_protos.wording.units import GIB, format_bytes
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import curve, has_risen

FULL_SHARE = 0.95


def is_full(trend: FilesystemTrend) -> bool:
    """Now or a moment ago: a process that fails often frees what it had taken."""
    fill = trend.filesystem
    peak = max([fill.used_bytes, *trend.history.values[-1:]])
    room = fill.used_bytes + fill.free_bytes
    return trend.out_of_inodes or (room > 0 and peak >= FULL_SHARE * room)


def add_shm(failure: pb.Failure, case: Case, who: str, scene: Scene) -> None:
    if not scene.HasField("shm"):
        failure.blind_spots.append("the size of /dev/shm: no agent read it then")
        return
    failure.evidence.extend(_describe(scene.shm))
    size = scene.shm.filesystem.total_bytes
    wanted = max(2, math.ceil(2 * size / GIB))
    failure.advice[:] = [
        f"enlarge /dev/shm from {format_bytes(size)}, say to {wanted} GiB:",
        f"  Docker: docker run --shm-size={wanted}g",
        f"  Kubernetes: at /dev/shm, mount an emptyDir (medium: Memory, sizeLimit: {wanted}Gi)",
        f"  a machine of its own: mount -o remount,size={wanted}G /dev/shm",
        "or lower the DataLoader's num_workers, prefetch_factor or batch size",
    ]


def add_disks(failure: pb.Failure, case: Case, who: str, scene: Scene) -> None:
    disks = [disk for disk in scene.disks if disk.holds_named_file] or list(scene.disks)
    for disk in disks:
        failure.evidence.extend(_describe(disk))
    if not disks:
        failure.blind_spots.append("which disk: no local one was full when the agent looked")
    elif len(disks) == 1:
        fill = disks[0].filesystem
        what = "delete small files" if disks[0].out_of_inodes else "free space"
        failure.advice[:] = [
            f"{what} on {fill.path} ({format_bytes(fill.total_bytes)}), or write elsewhere",
            "if checkpoints fill it, keep fewer with CheckpointConfig(num_to_keep=...)",
        ]


def _describe(trend: FilesystemTrend) -> list[pb.Evidence]:
    fill = trend.filesystem
    size, peak = format_bytes(fill.total_bytes), max(trend.history.values[-1:], default=0)
    text = f"{fill.path} had {format_bytes(fill.free_bytes)} free of {size}"
    if peak > fill.used_bytes:
        text = f"{fill.path} had {format_bytes(peak)} of {size} in use just before"
    text += ", and no inodes left" * trend.out_of_inodes
    evidence = [pb.Evidence(source=pb.EVIDENCE_SOURCE_NODE, text=text)]
    return evidence + (
        curve(f"use of {fill.path}", trend.history) if has_risen(trend.history) else []
    )
