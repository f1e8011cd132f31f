"""Workers that use far more CPU or memory than they reserved."""

import copy
from collections.abc import Iterator, Mapping, Sequence

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.job_pb2 import Resources
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_ACTOR, PROCESS_ROLE_WORKER
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.placement.use import amounts
from rankwatch_server.placement.use.episodes import Sign
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.placement.use.readings import grouped

# Long enough for a burst, such as a checkpoint or a compilation, to pass.
OVER_SECONDS = 60.0
CPU_FACTOR = 2.0
# Any training loop keeps about one core busy, whatever fraction of one it reserved.
FEWEST_CORES = 1.5
MEMORY_FACTOR = 1.5
LEAST_EXCESS_BYTES = 256 << 20
FULL_SHARE = 0.9
NEIGHBOUR_CORES = 1.0


def find_over_request(
    workers: Sequence[Worker], nodes: Mapping[str, Node], gauge: Gauge
) -> Iterator[Sign]:
    seen = (w for w in workers if w.world_rank in gauge.latest.workers and w.HasField("requested"))
    for node_id, residents in grouped(seen, lambda worker: worker.node_id).items():
        node, reserved = nodes[node_id], residents[0].requested
        cores = _cores_over(node, residents, reserved, gauge)
        sizes = _memory_over(node, residents, reserved, gauge)
        if cores or sizes:
            yield Sign(_finding(node, reserved, cores, sizes), OVER_SECONDS)


def _is_default(reserved: Resources) -> bool:
    return reserved.cpus == (0 if reserved.gpus else 1)


def _cores_over(
    node: Node, workers: list[Worker], reserved: Resources, gauge: Gauge
) -> dict[int, float]:
    """Most jobs with a DataLoader outgrow the default, which matters only if others suffer."""
    is_default = _is_default(reserved)
    most = max(FEWEST_CORES, CPU_FACTOR * (1 if is_default else reserved.cpus))
    recent = {w.world_rank: gauge.workers[w.world_rank].recent_cpu_cores or 0 for w in workers}
    over = {rank: cores for rank, cores in recent.items() if cores > most}
    return {} if over and is_default and not _crowds_others(node, workers) else over


def _crowds_others(node: Node, workers: list[Worker]) -> bool:
    if not 0 < FULL_SHARE * node.cpu.core_count <= node.cpu.used_cores:
        return False
    own = set(map(node_pid, workers))
    roles = (PROCESS_ROLE_WORKER, PROCESS_ROLE_ACTOR)
    others = (p.cpu_cores for p in node.processes if p.role in roles and p.pid not in own)
    return sum(others) >= NEIGHBOUR_CORES


def _memory_over(
    node: Node, workers: list[Worker], reserved: Resources, gauge: Gauge
) -> dict[int, int]:
    """With no reservation there is nothing to exceed."""
    if not reserved.memory_bytes:
        return {}
    most = max(MEMORY_FACTOR * reserved.memory_bytes, reserved.memory_bytes + LEAST_EXCESS_BYTES)
    sizes = {w.world_rank: gauge.latest.workers[w.world_rank]["memory_bytes"] for w in workers}
    return {rank: size for rank, size in sizes.items() if size > most}


def _finding(
    node: Node, reserved: Resources, cores: dict[int, float], sizes: dict[int, int]
) -> pb.Finding:
    better, claims = copy.copy(reserved), []
    if cores:
        most = max(cores.values())
        better.cpus = amounts.cpus_for(most)
        claims.append(_claim(list(cores), f"{most:.1f} cores", amounts.say_cpus(reserved.cpus)))
    if sizes:
        most = max(sizes.values())
        better.memory_bytes = amounts.memory_for(most)
        used = f"{format_bytes(most)} of memory"
        claims.append(_claim(list(sizes), used, format_bytes(reserved.memory_bytes)))
    finding = pb.Finding(
        kind=pb.FINDING_KIND_OVER_REQUEST,
        node_id=node.id,
        ranks=sorted({*cores, *sizes}),
        summary=f"on {node.hostname}, {'; '.join(claims)}",
        advice=[
            f"reserve what they use: {amounts.how_to_reserve(better)}",
            "`rankwatch plan` says whether that fits the cluster",
        ],
    )
    risk = "until it runs out of memory" if sizes else "which slows all on it"
    finding.evidence.add(
        source=pb.EVIDENCE_SOURCE_RAY,
        text=f"Ray places by reservations alone, so it may overfill the node, {risk}",
    )
    if cores:
        finding.advice.append("or use fewer DataLoader workers and threads")
    return finding


def _claim(ranks: list[int], used: str, reserved: str) -> str:
    verb = "uses" if len(ranks) == 1 else "each use up to"
    return f"{name_ranks(ranks)} {verb} {used} but reserved {reserved}"
