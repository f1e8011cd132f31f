"""Memory that is running out under a job, before anything is killed for it."""

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import MemoryTrend, Node
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_GCS
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import format_seconds
from rankwatch_server.diagnosis.figures.memory import (
    describe_trend,
    more_for_a_worker,
    more_for_the_head,
)

# Ray's memory monitor kills at 95%.
TIGHT_SHARE = 0.9
GROWING_SHARE = 0.5
NODES_SHOWN = 5


def is_pressed(trend: MemoryTrend) -> bool:
    share = GROWING_SHARE if trend.growth_bytes_per_second > 0 else TIGHT_SHARE
    return 0 < share * trend.memory.total_bytes <= trend.memory.used_bytes


def runs_out_within(node: Node, seconds: float) -> bool:
    growing = (trend for trend in node.memory_trends if trend.growth_bytes_per_second > 0)
    return any(_room(trend) < seconds * trend.growth_bytes_per_second for trend in growing)


def find_pressure(case: Case) -> list[pb.Finding]:
    """One for each node, by its latest sample: a node that went silent may have died of it."""
    heads = [p for p in (case.job.job.driver, case.run.run.controller) if p.pid]
    found = []
    for node_id in sorted({p.node_id for p in heads} | {w.worker.node_id for w in case.workers}):
        node = case.nodes.get(node_id, Node())
        pressed = [trend for trend in node.memory_trends if is_pressed(trend)]
        head_pids = {node_pid(p) for p in heads if p.node_id == node_id and not p.HasField("exit")}
        if head_pids:
            head_pids |= {p.pid for p in node.processes if p.role == PROCESS_ROLE_GCS}
        for trend in sorted(pressed, key=_room):
            ranks = [
                w.worker.world_rank
                for w in case.workers
                if w.worker.node_id == node_id and node_pid(w.worker) in trend.pids
            ]
            if (holds_head := bool(head_pids.intersection(trend.pids))) or ranks:
                found.append(_finding(case, node, trend, ranks, holds_head=holds_head))
                break
    return found[:NODES_SHOWN]


def _room(trend: MemoryTrend) -> int:
    return max(0, trend.memory.total_bytes - trend.memory.used_bytes)


def _finding(
    case: Case, node: Node, trend: MemoryTrend, ranks: list[int], *, holds_head: bool
) -> pb.Finding:
    memory, growth = trend.memory, trend.growth_bytes_per_second
    outlook = "nearly full, though not growing steadily"
    if growth > 0:
        left = format_seconds(_room(trend) / growth)
        rate = (
            f"{format_bytes(growth)}/s" if growth >= 1 << 20 else f"{format_bytes(60 * growth)}/min"
        )
        outlook = f"growing by {rate}: about {left} left"
    advice = ["find what holds it, starting with the largest"]
    advice += (
        more_for_the_head(memory.total_bytes)
        if holds_head
        else [more_for_a_worker(memory.total_bytes)]
    )
    return pb.Finding(
        kind=pb.FINDING_KIND_MEMORY_PRESSURE,
        ranks=ranks,
        node_id=node.id,
        summary=f"memory on {'the head node ' * holds_head}{node.hostname} is at "
        f"{format_bytes(memory.used_bytes)} of {format_bytes(memory.total_bytes)} and {outlook}",
        evidence=describe_trend(case, node.id, trend),
        advice=advice,
    )
