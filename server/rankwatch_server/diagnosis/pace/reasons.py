"""A straggler's finding: what it costs, and why it is likely to be slow."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.gpu_devices import name_gpu
from rankwatch_server.diagnosis.gpu_map import GpuMap
from rankwatch_server.diagnosis.gpu_symptoms import THROTTLES
from rankwatch_server.diagnosis.pace.stragglers import Drag

# A reason must account for this much of the gap.
EXPLAINED = 0.4
THROTTLED_SHARE = 0.25
LARGEST_GAP = 0.99


@dataclass(frozen=True)
class Reason:
    name: str
    source: pb.EvidenceSource.ValueType
    evidence: str
    advice: str


def describe_stragglers(ranks: Collection[int], drag: Drag, case: Case) -> pb.Finding:
    workers = {r.worker.world_rank: r.worker for r in case.workers if r.worker.world_rank in ranks}
    worker, homes = workers[drag.rank], {w.node_id for w in workers.values()}
    node, gap = case.nodes[worker.node_id], min(drag.excess("working"), LARGEST_GAP)
    reasons = [
        *_loading(drag, gap),
        *_gpu(worker, node, case),
        *_cpu(drag, gap, worker, node, case),
    ]
    where = f"on {node.hostname}" if len(homes) == 1 else f"on {len(homes)} nodes"
    slower = f"{gap / (1 - gap):.0%} slower" if gap < 0.5 else f"{1 / (1 - gap):.1f} times as long"
    why = " and ".join(reason.name for reason in reasons)
    finding = pb.Finding(
        kind=pb.FINDING_KIND_STRAGGLER,
        ranks=sorted(ranks),
        node_id=node.id if len(homes) == 1 else "",
        summary=f"{name_ranks(ranks)} {where} make{'s' * (len(ranks) == 1)} steps about {slower}, "
        f"which costs {gap * 60:.0f} min of each hour; "
        + (f"the likely reason is {why}" if why else "no reason is evident"),
        advice=[reason.advice for reason in reasons],
    )
    own, theirs = _shares(drag, "working")
    finding.evidence.add(
        source=pb.EVIDENCE_SOURCE_NODE,
        text=f"over {drag.span.total('seconds', [drag.rank]):.0f} s, rank {drag.rank} worked for "
        f"{own:.0%} of the time, and the others for {theirs:.0%} and then waited",
    )
    finding.evidence.extend(pb.Evidence(source=r.source, text=r.evidence) for r in reasons)
    if not reasons:
        finding.advice.append(
            "see whether it has more to do than the others, such as longer samples or logging: "
            f"`rankwatch profile {case.run.run.id[:8]} --rank {drag.rank}`"
        )
    return finding


def _shares(drag: Drag, name: str) -> tuple[float, float]:
    return drag.span.rate(name, [drag.rank]), drag.span.rate(name, drag.peers)


def _loading(drag: Drag, gap: float) -> Iterator[Reason]:
    own, theirs = _shares(drag, "loading")
    if own - theirs >= EXPLAINED * gap:
        yield Reason(
            "data loading",
            pb.EVIDENCE_SOURCE_NODE,
            f"it spent {own:.0%} of the time loading batches, and the others {theirs:.0%}",
            "check the disk or network behind its shard and the size of its samples, or give its "
            "DataLoader more num_workers",
        )


def _gpu(worker: Worker, node: Node, case: Case) -> Iterator[Reason]:
    for gpu in (device.gpu for device in GpuMap(node).used(worker)):
        throttling = gpu.throttling
        if causes := [text for reason, text in THROTTLES.items() if reason in throttling.reasons]:
            clock, highest = throttling.clock_megahertz, throttling.max_clock_megahertz
            yield Reason(
                "a hot GPU" if "heat" in " ".join(causes) else "a slowed GPU",
                pb.EVIDENCE_SOURCE_GPU,
                f"its {name_gpu(gpu)} is slowed by {causes[0]}"
                + f" to {clock} of {highest} MHz" * bool(clock and highest)
                + f", at {gpu.temperature_celsius} C" * gpu.HasField("temperature_celsius"),
                f"check the cooling and power of {node.hostname}: "
                "`nvidia-smi -q -d PERFORMANCE,TEMPERATURE`",
            )
            return
    for finding in case.run.findings:
        if (
            finding.kind == pb.FINDING_KIND_GPU_FOREIGN_PROCESS
            and worker.world_rank in finding.ranks
        ):
            advice = "end the other process, or move it to another GPU"
            yield Reason(
                "a busy neighbour on its GPU", pb.EVIDENCE_SOURCE_GPU, finding.summary, advice
            )
            return


def _cpu(drag: Drag, gap: float, worker: Worker, node: Node, case: Case) -> Iterator[Reason]:
    own, theirs = _shares(drag, "delayed")
    is_delayed = own - theirs >= EXPLAINED * gap
    quotas = (each.cpu_quota for each in node.ray_nodes if each.id == worker.ray_node_id)
    quota = next((quota for quota in quotas if quota.throttled_share >= THROTTLED_SHARE), None)
    peers = set(drag.peers)
    # A limit that holds its peers back as well does not set it apart.
    is_shared = any(
        record.worker.world_rank in peers and record.worker.ray_node_id == worker.ray_node_id
        for record in case.workers
    )
    if quota is not None and (is_delayed or not is_shared):
        yield Reason(
            "CPU throttling",
            pb.EVIDENCE_SOURCE_CGROUP,
            f"the kernel held its cgroup to {round(quota.cores, 2):g} CPUs in "
            f"{quota.throttled_share:.0%} of the latest periods",
            f"raise the CPU limit on {node.hostname}, or use fewer threads and DataLoader workers",
        )
    elif is_delayed:
        load = f"; {node.cpu.used_cores:.1f} of the {node.cpu.core_count} cores there are busy"
        yield Reason(
            "a busy neighbour",
            pb.EVIDENCE_SOURCE_NODE,
            f"it waited for a core for {own:.0%} of the time, and the others for {theirs:.0%}"
            + load * node.cpu.HasField("used_cores"),
            f"see what else runs on {node.hostname} (`rankwatch nodes {node.hostname}`, `top`), "
            "and whether the rank is pinned to a core or has a CPU limit of its own",
        )
