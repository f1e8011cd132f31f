"""Deaths for lack of memory, at the hands of the kernel or of Ray."""

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_DRIVER,
    PROCESS_ROLE_RAYLET,
    PROCESS_ROLE_WORKER,
)
from rankwatch_server.diagnosis.deaths.end import End
from rankwatch_server.diagnosis.figures.memory import out_of_memory
from rankwatch_server.diagnosis.kernel import oom_kills

# Ray's memory monitor kills actors, and a driver goes with its supervisor.
MONITORED_ROLES = (PROCESS_ROLE_WORKER, PROCESS_ROLE_CONTROLLER, PROCESS_ROLE_DRIVER)
# The processes that each can't outlive, as the kernel names them.
LIFELINES = {
    PROCESS_ROLE_DRIVER: ("ray::JobSupervi",),
    PROCESS_ROLE_RAYLET: ("ray::DashboardA", "ray::RuntimeEnv"),
}


def ray_memory_kill(who: str, end: End) -> pb.Failure | None:
    if not (end.notice.memory_kill or end.ray_error.type == "ray.exceptions.OutOfMemoryError"):
        return None
    failure = pb.Failure(
        cause=pb.CAUSE_RAY_MEMORY_KILL,
        confidence=pb.CONFIDENCE_HIGH,
        summary=f"{who} was killed by Ray's memory monitor, since its node ran low on memory",
    )
    words = end.notice.text or end.ray_error.message.strip().partition("\n")[0][:300]
    failure.evidence.add(
        source=pb.EVIDENCE_SOURCE_RAY, text=f"Ray says: {words or 'out of memory'}"
    )
    return failure


def in_the_kernels_log(who: str, end: End) -> pb.Failure | None:
    kills = oom_kills(end.scene)
    own = next((kill for kill in kills if kill.pid == end.exit.pid), None)
    lifeline = next(
        (k for k in kills if k.pid and k.name in LIFELINES.get(end.exit.role, ())), None
    )
    if own is not None and end.may_be_sigkill:
        failure = out_of_memory(who, end.scene, end.exit, own)
    elif lifeline is not None:
        failure = out_of_memory(
            f"{lifeline.name}, which {who} needs,", end.scene, end.exit, lifeline
        )
        failure.confidence = pb.CONFIDENCE_MEDIUM
    else:
        return None
    add_count(failure, end)
    return failure


def counted_as_oom(who: str, end: End) -> pb.Failure | None:
    ended, scene = end.exit, end.scene
    own_count = ended.HasField("oom_kill_count")
    count = ended.oom_kill_count if own_count else scene.host_oom_kill_count
    # The kernel's log, which did not name this process, may account for every kill.
    if not end.may_be_sigkill or count <= len(oom_kills(scene)):
        return None
    failure = out_of_memory(who, scene, ended, None)
    add_count(failure, end)
    if not (own_count and end.has_status):
        failure.confidence = pb.CONFIDENCE_MEDIUM
        failure.blind_spots.append("the kernel's log, which would name the process that it killed")
    return failure


def unseen_memory_kills(end: End) -> list[str]:
    unseen, scene = [], end.scene
    if not scene.HasField("kernel_log"):
        if not (end.exit.HasField("oom_kill_count") or scene.HasField("host_oom_kill_count")):
            unseen.append("whether the kernel killed it: neither its log nor a count was seen")
        elif scene.host_oom_kill_count:
            unseen.append("the kernel's log, which would name the process it killed just then")
    if end.exit.role in MONITORED_ROLES and not (scene.ray_events_read or end.ray_error.type):
        unseen.append("whether Ray's memory monitor killed it: Ray's events were not read")
    return unseen


def add_count(failure: pb.Failure, end: End) -> None:
    if end.exit.HasField("oom_kill_count"):
        count, source = end.exit.oom_kill_count, "its cgroup's"
    elif end.scene.HasField("host_oom_kill_count"):
        count, source = end.scene.host_oom_kill_count, "the machine's"
    else:
        return
    if count or failure.cause != pb.CAUSE_OOM_KILLED:
        text = f"{source} oom_kill count {f'rose by {count}' if count else 'did not rise'}"
        if count and failure.cause != pb.CAUSE_OOM_KILLED:
            text += "".join(f"; {kill.text}" for kill in oom_kills(end.scene)[-2:])
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_CGROUP, text=text)
