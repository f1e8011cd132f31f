"""The open findings, and which kinds are the more urgent."""

from collections.abc import Iterable

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.top_pb2 import Top
from rankwatch_server.diagnosis.gpu_health import unhealthy
from rankwatch_server.queries.overview.situation import Situation
from rankwatch_server.queries.top.runs import Going

# With what to call a rank that such a finding names. Other kinds follow.
URGENT = {
    pb.FINDING_KIND_STALLED: "stalled",
    pb.FINDING_KIND_GPU_UNHEALTHY: "unhealthy GPU",
    pb.FINDING_KIND_MEMORY_PRESSURE: "memory running out",
    pb.FINDING_KIND_NON_FINITE_METRIC: "NaN or infinite metric",
    pb.FINDING_KIND_STRAGGLER: "straggler",
    pb.FINDING_KIND_GPU_MISASSIGNED: "shares a GPU",
    pb.FINDING_KIND_GPU_FOREIGN_PROCESS: "stranger on its GPU",
}


def urgency(kind: pb.FindingKind.ValueType) -> int:
    """The lowest is the most urgent."""
    return list(URGENT).index(kind) if kind in URGENT else len(URGENT)


def add_findings(top: Top, going: Iterable[Going], situation: Situation, limit: int) -> None:
    found = [(each.name, finding) for each in going for finding in each.findings]
    told = {f.node_id for _, f in found if f.kind == pb.FINDING_KIND_GPU_UNHEALTHY}
    for node in filter(situation.faults, situation.nodes.values()):
        if node.id not in told and not situation.has_departed(node):
            found += [(node.hostname, finding) for finding in unhealthy(situation.faults(node))]
    top.finding_count = len(found)
    for name, finding in sorted(found, key=lambda pair: urgency(pair[1].kind))[:limit]:
        top.findings.add(
            kind=finding.kind, name=name, summary=finding.summary, advice=finding.advice
        )
