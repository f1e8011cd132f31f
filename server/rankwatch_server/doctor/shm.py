"""/dev/shm, through which DataLoader workers, NCCL and Ray's object store pass data."""

import math
from collections.abc import Iterator, Sequence

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.inspection_pb2 import ShmFiles
from rankwatch_protos.v1.node_pb2 import Filesystem
from rankwatch_protos.wording.units import GIB, MIB, format_bytes
from rankwatch_server.doctor.survey import Figures, Notes, Place, Problem, Skipped, Survey, spread

HOPELESS_BYTES = 128 * MIB
SMALL_BYTES = GIB
# Of a node's memory: /dev/shm can't usefully be larger than that, and Ray's store takes 30%.
SMALL_SHARE, WANTED_SHARE = 0.25, 0.33
FULL_BYTES, EXHAUSTED_BYTES = 256 * MIB, 16 * MIB
LEFTOVER_BYTES, LEFTOVER_SHARE = 64 * MIB, 0.1
LEFTOVER_SECONDS = 10.0
GROUPS_SHOWN = 5
IN_MEMORY = ("tmpfs", "ramfs", "hugetlbfs")


def check_shm(survey: Survey) -> Notes:
    fills = []
    for place in survey.places:
        seen = place.seen
        if not seen.HasField("shm"):
            yield place.unknown("shm")
        elif "shm_contents" in seen.blind_spots:
            yield place.unknown("shm_contents")
        if problem := _unwritable(place):
            yield problem
            continue
        fill = seen.shm.filesystem if seen.HasField("shm") else place.ray.shm
        if fill.total_bytes:  # One with no limit has the size 0.
            fills.append(fill)
            small = list(_small(place, fill))
            yield from small
            yield from _full(place, fill, ["enlarge it"] if small else _enlarge(place, fill))
        yield from _leftovers(place, fill)
    yield from spread([fill.total_bytes for fill in fills], format_bytes, "{}")
    yield from spread([fill.free_bytes for fill in fills], format_bytes, "{} free")


def check_object_store(survey: Survey) -> Notes:
    places = [place for place in survey.places if place.has_ray]
    if not places:
        yield Skipped("no Ray runs")
    kinds = set()
    for place in places:
        store = place.seen.object_store
        if not store.filesystem_type:
            yield place.unknown("object store")
        elif store.filesystem_type in IN_MEMORY or store.path == "/dev/shm":
            kinds.add("in shared memory")
        else:
            kinds.add("on a disk")
            yield Problem(
                place,
                pb.FINDING_KIND_OBJECT_STORE_ON_DISK,
                f"Ray's object store of {format_bytes(store.size_bytes)} is on a disk, in "
                f"{store.path}, which slows Ray Data and every large object",
                [*_enlarge(place), "then restart Ray, without --plasma-directory if you gave it"],
                evidence=[
                    "Ray falls back to its temp folder when /dev/shm has less free than the store "
                    f"takes; it has {format_bytes(place.ray.shm.free_bytes)} free now"
                ]
                * place.ray.HasField("shm"),
            )
    if kinds:
        yield Figures(" or ".join(sorted(kinds)))


def _unwritable(place: Place) -> Problem | None:
    shm = place.seen.shm
    if shm.existing_path != shm.path:
        what, advice = "there is no /dev/shm", "mount -t tmpfs -o mode=1777 tmpfs /dev/shm"
    elif shm.write_error:
        what = f"uid {place.seen.uid} can't write to /dev/shm ({shm.write_error})"
        is_read_only = shm.write_error.startswith("Read-only")
        advice = "mount -o remount,rw /dev/shm" if is_read_only else "chmod 1777 /dev/shm"
    else:
        return None
    return Problem(
        place,
        pb.FINDING_KIND_SHM_UNWRITABLE,
        f"{what}, so a DataLoader with workers fails",
        [
            f"as root: {advice}",
            "Docker: drop --ipc=none, and any read-only volume at /dev/shm",
            "Kubernetes: at /dev/shm, mount an emptyDir (medium: Memory) that is not readOnly",
        ],
        fails_job=True,
        case=advice,
    )


def _small(place: Place, fill: Filesystem) -> Iterator[Problem]:
    size, memory = fill.total_bytes, place.ray.memory.total_bytes or math.inf
    if size <= HOPELESS_BYTES or size < min(SMALL_BYTES, SMALL_SHARE * memory):
        yield Problem(
            place,
            pb.FINDING_KIND_SHM_SMALL,
            f"/dev/shm is only {format_bytes(size)}"
            + ", a container's default" * (size == 64 * MIB)
            + ": DataLoader workers die of a bus error when it fills, and NCCL needs it too",
            _enlarge(place),
            fails_job=size <= HOPELESS_BYTES,
        )


def is_full(fill: Filesystem) -> bool:
    return fill.free_bytes < min(FULL_BYTES, fill.total_bytes / 4)


def describe_fill(fill: Filesystem) -> str:
    free, total = format_bytes(fill.free_bytes), format_bytes(fill.total_bytes)
    return f"/dev/shm has only {free} free of {total}"


def _full(place: Place, fill: Filesystem, enlarge: Sequence[str]) -> Iterator[Problem]:
    if is_full(fill):
        groups = sorted(place.seen.shm_contents.groups, key=lambda group: -group.size_bytes)
        yield Problem(
            place,
            pb.FINDING_KIND_SHM_FULL,
            describe_fill(fill),
            ["end the processes or remove the files that fill it, or", *enlarge],
            fails_job=fill.free_bytes < EXHAUSTED_BYTES,
            evidence=[*_describe(groups), *_unexplained(fill, groups)],
        )


def _leftovers(place: Place, fill: Filesystem) -> Iterator[Problem]:
    groups = place.seen.shm_contents.groups
    left = [group for group in groups if group.abandoned and group.idle_seconds >= LEFTOVER_SECONDS]
    size = sum(group.size_bytes for group in left)
    if left and size >= min(LEFTOVER_BYTES, LEFTOVER_SHARE * fill.total_bytes or math.inf):
        yield Problem(
            place,
            pb.FINDING_KIND_SHM_LEFTOVERS,
            f"dead workers left {format_bytes(size)} in /dev/shm, which counts as memory in use",
            ["while no job runs there: rm " + " ".join(f"/dev/shm/{g.name}" for g in left)],
            evidence=_describe(left),
        )


def _describe(groups: Sequence[ShmFiles]) -> list[str]:
    lines = []
    for group in [group for group in groups if group.size_bytes][:GROUPS_SHOWN]:
        files = group.name + f" ({group.count} files)" * (group.count > 1)
        holder = "held by no process that could be seen"
        if group.HasField("holder_pid"):
            holder = f"held by {group.holder_name} (pid {group.holder_pid})"
        elif group.abandoned:
            holder = "held by no process"
        unlinked = "deleted, but still " * group.unlinked
        lines.append(f"{format_bytes(group.size_bytes)} in {files}, {unlinked}{holder}")
    return lines


def _unexplained(fill: Filesystem, groups: Sequence[ShmFiles]) -> list[str]:
    rest = fill.used_bytes - sum(group.size_bytes for group in groups)
    text = f"{format_bytes(rest)} in smaller files, or held by processes that could not be seen"
    return [text] * (rest > 0.1 * fill.used_bytes)


def _enlarge(place: Place, full: Filesystem | None = None) -> list[str]:
    needs = (
        WANTED_SHARE * place.ray.memory.total_bytes,
        1.1 * place.seen.object_store.size_bytes,
        1.5 * full.total_bytes if full else 0,
    )
    wanted = max(1, math.ceil(max(needs) / GIB))
    return [
        f"enlarge /dev/shm, say to {wanted} GiB:",
        f"  Docker: docker run --shm-size={wanted}g",
        f"  Kubernetes: at /dev/shm, mount an emptyDir (medium: Memory, sizeLimit: {wanted}Gi)",
        f"  a machine of its own: mount -o remount,size={wanted}G /dev/shm",
    ]
