"""Work that waits for CPUs: tasks that the trainer leaves none for, and a throttled cgroup."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import Node, RayNode
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.placement.cluster import Demand
from rankwatch_server.placement.use.amounts import TOLERANCE, covers, say_cpus
from rankwatch_server.placement.use.episodes import Sign
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.placement.use.readings import grouped
from rankwatch_server.placement.use.survey import Survey

TASK_WAIT_SECONDS = 10.0
THROTTLED_SECONDS = 30.0
THROTTLED_SHARE = 0.5


def find_waiting_tasks(workers: Sequence[Worker], survey: Survey) -> list[Sign]:
    """Tasks that wait for one another are usual. These can't start while the run lasts."""
    demands = [d for d in survey.cluster.demands if d.count and d.amounts.get("CPU")]
    # One that needs more than CPU and memory may be waiting for that.
    demands = [d for d in demands if d.amounts.keys() <= {"CPU", "memory"}]
    if not demands:
        return []
    held: dict[str, float] = defaultdict(float)
    for worker in workers:
        held[worker.ray_node_id] += worker.requested.cpus
    hosts = survey.by_cpus
    largest = hosts[: len(held) + 1]  # One of these at least is not the run's.
    left = max((host.total.get("CPU", 0) - held[host.id] for host in largest), default=0)
    blocked = [
        demand
        for demand in demands
        if demand.amounts["CPU"] > left + TOLERANCE
        and any(covers(host.total, demand.amounts) for host in hosts)
    ]
    if not blocked:
        return []
    total = sum(host.total.get("CPU", 0) for host in hosts)
    taken = sum(held[host.id] for host in hosts)
    return [Sign(_waiting_tasks(blocked, round(taken, 4), total), TASK_WAIT_SECONDS)]


def _waiting_tasks(blocked: list[Demand], taken: float, total: float) -> pb.Finding:
    count, least = sum(d.count for d in blocked), min(d.amounts["CPU"] for d in blocked)
    waiting = "1 task or actor waits" if count == 1 else f"{count} tasks or actors wait"
    finding = pb.Finding(
        kind=pb.FINDING_KIND_CPU_STARVED,
        summary=f"the workers hold {taken:g} of the cluster's {say_cpus(total)}, so {waiting} "
        "for CPUs. A run that reads from Ray Data gets no data meanwhile",
        advice=[
            f"leave at least {say_cpus(least)} free on one node: lower --workers or "
            "--cpus-per-worker (in ScalingConfig, num_workers or resources_per_worker)",
            "or add a node with CPUs, or call materialize() on the dataset before fit()",
        ],
    )
    finding.evidence.add(
        source=pb.EVIDENCE_SOURCE_RAY,
        text=f"the smallest needs {say_cpus(least)}, and no node has that beside the workers",
    )
    return finding


def find_throttling(
    workers: Sequence[Worker], nodes: Mapping[str, Node], gauge: Gauge
) -> Iterator[Sign]:
    shares = {key: s for key, s in gauge.throttled_shares.items() if s >= THROTTLED_SHARE}
    # Start-up fills any quota.
    held_back = (
        worker
        for worker in (workers if shares else ())
        if worker.ray_node_id in shares
        and worker.world_rank in gauge.latest.workers
        and gauge.workers[worker.world_rank].recent_cpu_cores is not None
    )
    for node_id, residents in grouped(held_back, lambda worker: worker.node_id).items():
        node, ranks = nodes[node_id], [worker.world_rank for worker in residents]
        for ray_node in node.ray_nodes:
            if ray_node.id == residents[0].ray_node_id:
                finding = _throttling(node, ray_node, ranks, shares[ray_node.id])
                yield Sign(finding, THROTTLED_SECONDS)


def _throttling(node: Node, ray_node: RayNode, ranks: list[int], share: float) -> pb.Finding:
    quota, offered = round(ray_node.cpu_quota.cores, 2), ray_node.resources.get("CPU", 0)
    more = math.ceil(2 * quota)
    if quota < node.cpu.core_count:
        more = min(more, node.cpu.core_count)
    finding = pb.Finding(
        kind=pb.FINDING_KIND_CPU_STARVED,
        node_id=node.id,
        ranks=ranks,
        summary=f"on {node.hostname}, the container's or cgroup's limit of {say_cpus(quota)} "
        f"holds back {name_ranks(ranks)}",
        advice=[
            f"raise the limit, say to {more} (Docker: --cpus={more}; KubeRay: cpu in the limits "
            "of the group's container)",
            "or use fewer DataLoader workers and threads",
        ],
    )
    finding.evidence.add(
        source=pb.EVIDENCE_SOURCE_CGROUP,
        text=f"the kernel throttled it in {share:.0%} of its recent periods",
    )
    if offered > math.ceil(quota):
        finding.evidence.add(
            source=pb.EVIDENCE_SOURCE_RAY, text=f"Ray hands out {say_cpus(offered)} there"
        )
        finding.advice.append(f"or tell Ray the limit: ray start --num-cpus={max(1, int(quota))}")
    return finding
