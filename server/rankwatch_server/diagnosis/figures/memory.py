"""Memory: the limit, the curve, who held it, and how to get more."""

import math

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import MEMORY_SOURCE_HOST, MemoryConsumer, MemoryTrend
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_DRIVER,
    PROCESS_ROLE_GCS,
    ProcessExit,
)
from rankwatch_protos.v1.scene_pb2 import Scene
from rankwatch_protos.wording.units import GIB, format_bytes
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import curve, is_steady
from rankwatch_server.diagnosis.kernel import OomKill

HEAD_ROLES = (PROCESS_ROLE_DRIVER, PROCESS_ROLE_CONTROLLER, PROCESS_ROLE_GCS)
# The process that is killed need not be the one that took the memory.
OUTWEIGHS = 1.5
START_SECONDS = 120
# Ray's own daemons, a driver and a controller take about half of this.
SMALLEST_HEAD_GIB = 4


def out_of_memory(who: str, scene: Scene, ended: ProcessExit, kill: OomKill | None) -> pb.Failure:
    memory = scene.memory.memory
    in_cgroup = memory.source != MEMORY_SOURCE_HOST
    limit = ended.memory_limit_bytes or memory.total_bytes * in_cgroup
    if kill is not None:
        in_cgroup = kill.by_cgroup
    if in_cgroup and limit:
        reason = f"its container or cgroup reached the {format_bytes(limit)} memory limit"
    elif in_cgroup and kill is not None:
        reason = "its container or cgroup reached its memory limit"
    elif memory.source == MEMORY_SOURCE_HOST:
        reason = f"the machine ran out of its {format_bytes(memory.total_bytes)} of memory"
    else:
        reason = "memory ran out"
    failure = pb.Failure(
        cause=pb.CAUSE_OOM_KILLED,
        confidence=pb.CONFIDENCE_HIGH,
        summary=f"{who} was killed by the kernel: {reason}",
    )
    if kill is not None:
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_KERNEL, text=kill.text)
    return failure


def add_memory(failure: pb.Failure, case: Case, who: str, scene: Scene) -> None:
    count, trend = scene.child_count, scene.memory
    children = f" and its {count} children" if count > 1 else " and its child" * count
    failure.evidence.extend(curve(f"memory of {who}{children}", scene.own_memory))
    failure.evidence.extend(describe_trend(case, failure.node_id, trend))
    if not scene.HasField("memory"):
        failure.blind_spots.append("how its memory grew: no agent was following that")
    if failure.cause == pb.CAUSE_OOM_KILLED and failure.exception_type:
        return  # An allocation was refused, and its size says more than the curves do.
    advice = []
    top = trend.largest[0] if trend.largest else None
    if top and top.rss_bytes > OUTWEIGHS * max(scene.own_memory.values, default=top.rss_bytes):
        advice.append(f"look first at {_consumer(case, failure.node_id, top)}, which held the most")
    elif _looks_like_a_leak(scene):
        advice.append(f"{who}'s memory grew steadily, which suggests a leak or a growing list")
    if failure.role in HEAD_ROLES:
        if failure.role == PROCESS_ROLE_DRIVER:
            advice.append("load data and models inside the training function, not in the driver")
        advice += more_for_the_head(trend.memory.total_bytes)
    else:
        fewer = f"lower the DataLoader's num_workers from {count}, or " * (count > 1)
        advice.append(f"{fewer}use a smaller batch, or fewer ranks on each node")
        if failure.cause == pb.CAUSE_RAY_MEMORY_KILL and scene.own_memory.values:
            wanted = math.ceil(1.25 * max(scene.own_memory.values) / GIB)
            advice.append(
                f"reserve memory so that Ray spreads the load: {wanted}GiB or more a worker"
            )
        else:
            advice.append(more_for_a_worker(trend.memory.total_bytes))
    failure.advice[:] = advice


def describe_trend(case: Case, node_id: str, trend: MemoryTrend) -> list[pb.Evidence]:
    size = format_bytes(trend.memory.total_bytes)
    whole = f"machine's {size}" if trend.memory.source == MEMORY_SOURCE_HOST else f"{size} limit"
    evidence = curve(f"use of the {whole}", trend.history)
    if trend.largest:
        listed = ", ".join(_consumer(case, node_id, consumer) for consumer in trend.largest)
        evidence.append(pb.Evidence(source=pb.EVIDENCE_SOURCE_NODE, text=f"largest: {listed}"))
    return evidence


def more_for_the_head(limit_bytes: int) -> list[str]:
    wanted = max(SMALLEST_HEAD_GIB, _twice(limit_bytes or SMALLEST_HEAD_GIB * GIB))
    return [
        f"give the head node more memory, say {wanted} GiB:",
        "  ray start: use a larger machine, or raise the limit that it starts under; "
        "`ray start --head --num-cpus=0` keeps workers off it",
        f"  Docker: docker run --memory={wanted}g",
        f"  KubeRay: set memory: {wanted}Gi in headGroupSpec's container, as request and limit",
    ]


def more_for_a_worker(limit_bytes: int) -> str:
    size = f", say {_twice(limit_bytes)} GiB" * bool(limit_bytes)
    return (
        f"or give the node more memory{size} "
        "(Docker: --memory; KubeRay: the limits of workerGroupSpecs' container)"
    )


def _looks_like_a_leak(scene: Scene) -> bool:
    """A process's first minute rises steadily too, with its imports."""
    own, whole = scene.own_memory, scene.memory.history
    return is_steady(own) and (own.span_seconds >= START_SECONDS or is_steady(whole))


def _twice(limit_bytes: int) -> int:
    return math.ceil(2 * limit_bytes / GIB)


def _consumer(case: Case, node_id: str, consumer: MemoryConsumer) -> str:
    name = case.name_of(node_id, consumer.pid, consumer.role)
    size = format_bytes(consumer.rss_bytes)
    return f"{name} ({size})" if name else f"{consumer.name} (pid {consumer.pid}, {size})"
