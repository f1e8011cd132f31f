"""A head that is too small, disks that are nearly full, and low limits."""

from collections.abc import Iterator

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import Filesystem
from rankwatch_protos.wording.units import GIB, MIB, format_bytes
from rankwatch_server.diagnosis.figures.memory import more_for_the_head
from rankwatch_server.doctor.survey import Figures, Notes, Place, Problem, Survey, Unknown, spread

# Past this share Ray's memory monitor kills workers, and Ray spills no objects to a disk.
RAYS_SHARE = 0.95
SMALL_HEAD_BYTES = 3 * GIB
# A driver and a controller each import torch.
JOB_BYTES = GIB
LOW_DISK_BYTES, EXHAUSTED_DISK_BYTES = 2 * GIB, 100 * MIB
# `ray start` leaves the usual limit as it is, which does for a small cluster. `ray.init` warns
# below the second.
USUAL_FILES, RAYS_FILES, WANTED_FILES = 1024, 4096, 65536
MANY_CPUS, MANY_NODES = 64, 32
TASKS_FOR_RAY, TASKS_FOR_EACH_CPU = 512, 64
HOPELESS_LIMIT = 256
NEAR_SHARE = 0.9


def check_head(survey: Survey) -> Notes:
    # With no Ray, a machine that is checked on its own is about to be a head.
    heads = [p for p in survey.places if p.ray.head or (survey.local and not p.has_ray)]
    if not heads:
        yield Unknown(None, "the head is not among the nodes that were checked")
    for place in heads:
        memory, cores = place.ray.memory, _cores(place)
        if memory.total_bytes:
            free = format_bytes(max(0, memory.total_bytes - memory.used_bytes))
            yield Figures(f"{free} of {format_bytes(memory.total_bytes)} free")
            yield from _short_of_memory(place)
        else:
            yield place.unknown("memory")
        if cores:
            yield Figures(f"{cores:g} core{'s' * (cores != 1)}")
            yield from _short_of_cpu(survey, place, cores)
        else:
            yield place.unknown("CPU")


def check_disks(survey: Survey) -> Notes:
    free = []
    for place in survey.places:
        disks = list(place.ray.disks)
        disks += [place.seen.temp.filesystem] * place.seen.HasField("temp")
        if not disks:
            yield Unknown(place, "the disk under Ray's session folder")
        elif sized := [disk for disk in disks if disk.total_bytes]:
            free.append(min(disk.free_bytes for disk in sized))
            if low := [disk for disk in sized if is_low(disk)]:
                yield _low_disk(place, min(low, key=lambda disk: disk.free_bytes))
    yield from spread(free, format_bytes, "{} free for Ray's logs and spilled objects")


def check_limits(survey: Survey) -> Notes:
    for place in survey.places:
        if place.seen.HasField("limits"):
            yield from _few_files(survey, place)
            yield from _few_tasks(place)
        else:
            yield place.unknown("limits")
    files = [place.seen.limits.open_files for place in survey.places]
    tasks = [min(limits) for p in survey.places if (limits := _task_limits(p).values())]
    yield from spread([*filter(None, files)], "{:.0f}".format, "{} open files")
    yield from spread(tasks, "{:.0f}".format, "{} processes and threads")


def _cores(place: Place) -> float:
    counts = (place.ray.cpu_quota.cores, place.seen.limits.core_count, place.node.cpu.core_count)
    return min(filter(None, counts), default=0)


def _short_of_memory(place: Place) -> Iterator[Problem]:
    total, used = place.ray.memory.total_bytes, place.ray.memory.used_bytes
    room = RAYS_SHARE * total - used
    if total < SMALL_HEAD_BYTES or room < JOB_BYTES:
        largest = sorted(place.node.processes, key=lambda process: -process.rss_bytes)[:3]
        names = ", ".join(f"{p.name} ({format_bytes(p.rss_bytes)})" for p in largest)
        yield Problem(
            place,
            pb.FINDING_KIND_MEMORY_PRESSURE,
            f"the head has {format_bytes(total)} of memory with {format_bytes(used)} in use; each "
            "job's driver and controller run there, and Ray kills processes at 95%",
            ["end what holds it, or"] * (total >= SMALL_HEAD_BYTES) + more_for_the_head(total),
            fails_job=room <= 0,
            evidence=[f"Ray's largest processes are {names}"] * bool(largest),
        )


def _short_of_cpu(survey: Survey, place: Place, cores: float) -> Iterator[Problem]:
    wanted = 1 if survey.is_one_host(survey.places) else 2
    if cores < wanted:
        yield Problem(
            place,
            pb.FINDING_KIND_CPU_STARVED,
            f"the head has only {cores:g} core{'s' * (cores != 1)} for the GCS, the dashboard and "
            "each job's driver; if the GCS falls behind, Ray takes healthy nodes for dead",
            [
                "give it 2 or more: Docker: --cpus=2; KubeRay: cpu: 2 in headGroupSpec's container",
                "`ray start --head --num-cpus=0` keeps workers off it",
            ],
        )


def is_low(disk: Filesystem) -> bool:
    return disk.free_bytes < max(LOW_DISK_BYTES, (1 - RAYS_SHARE) * disk.total_bytes)


def describe_disk(disk: Filesystem) -> str:
    free, total = format_bytes(disk.free_bytes), format_bytes(disk.total_bytes)
    return f"the disk under {disk.path} has only {free} free of {total}"


def _low_disk(place: Place, disk: Filesystem) -> Problem:
    return Problem(
        place,
        pb.FINDING_KIND_DISK_LOW,
        f"{describe_disk(disk)}; Ray keeps logs and packages there, and stops spilling "
        "objects at 95%",
        ["free space there, or use a larger disk: ray start --head --temp-dir=FOLDER"],
        fails_job=disk.free_bytes < EXHAUSTED_DISK_BYTES,
    )


def _few_files(survey: Survey, place: Place) -> Iterator[Problem]:
    limits = place.seen.limits
    limit, count = limits.open_files, limits.open_file_count * place.has_ray
    nodes = max(len(survey.watched), len(survey.cluster.hosts) if survey.cluster else 0)
    is_large = place.ray.resources.get("CPU", 0) >= MANY_CPUS or nodes >= MANY_NODES
    if limit and (limit < (RAYS_FILES if is_large else USUAL_FILES) or count >= NEAR_SHARE * limit):
        wanted = max(WANTED_FILES, 2 * limit)
        yield Problem(
            place,
            pb.FINDING_KIND_LIMIT_LOW,
            f"each process may open only {limit} files, and every connection and every tensor "
            "from a DataLoader worker takes one",
            [
                f"`ulimit -n {wanted}` before `ray start`; Docker: --ulimit nofile={wanted}; "
                f"systemd: LimitNOFILE={wanted}"
            ],
            fails_job=limit < HOPELESS_LIMIT or count >= limit,
            evidence=[f"the raylet has {count} open"] * bool(count),
            case="files",
        )


def _task_limits(place: Place) -> dict[str, int]:
    limits, found = place.seen.limits, {}
    if limits.HasField("user_tasks") and place.seen.HasField("uid") and place.seen.uid != 0:
        found["user"] = limits.user_tasks
    if limits.HasField("cgroup_tasks"):
        found["cgroup"] = limits.cgroup_tasks
    return found


def _few_tasks(place: Place) -> Iterator[Problem]:
    cpus = place.ray.resources.get("CPU", 0) if place.has_ray else _cores(place)
    needed = int(TASKS_FOR_RAY + TASKS_FOR_EACH_CPU * cpus)
    for whose, limit in _task_limits(place).items():
        count = place.seen.limits.cgroup_task_count * (whose == "cgroup")
        if limit < needed or count >= NEAR_SHARE * limit:
            wanted = max(4 * needed, 2 * limit)
            fix = f"`ulimit -u {wanted}` before `ray start`; systemd: LimitNPROC={wanted}"
            if whose == "cgroup":
                fix = f"Docker: --pids-limit={wanted}; Kubernetes: the kubelet's podPidsLimit; "
                fix += f"systemd: TasksMax={wanted}"
            yield Problem(
                place,
                pb.FINDING_KIND_LIMIT_LOW,
                f"Ray's {whose} may have only {limit} processes and threads, with {cpus:g} CPUs "
                "to run workers on",
                [fix],
                fails_job=limit < HOPELESS_LIMIT or count >= limit,
                evidence=[f"{count} are in use"] * bool(count),
                case=whose,
            )
