"""Whether Ray answers, whether each of its nodes has an agent, and their GPUs."""

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1 import gpu_pb2
from rankwatch_protos.v1.inspection_pb2 import Surroundings
from rankwatch_protos.v1.node_pb2 import Node, RayNode
from rankwatch_server.doctor.survey import (
    Figures,
    Notes,
    Place,
    Problem,
    Skipped,
    Survey,
    Unknown,
    name_some,
)

START_AN_AGENT = "run `rankwatch agent --server HOST:PORT` on every Ray node, as Ray's user"
GPU_NODES_SHOWN = 5
DEAD_GPU = (
    gpu_pb2.GPU_STATE_LOST,
    gpu_pb2.GPU_STATE_SILENT,
    gpu_pb2.GPU_STATE_NEEDS_RESET,
    gpu_pb2.GPU_STATE_FAILING,
)
DEAD_DRIVER = (
    gpu_pb2.NVML_STATE_NO_DRIVER,
    gpu_pb2.NVML_STATE_VERSION_MISMATCH,
    gpu_pb2.NVML_STATE_SILENT,
)


def check_ray(survey: Survey) -> Notes:
    if survey.local:
        yield Skipped("whether Ray answers is checked through a server")
    elif survey.ray_answers:
        yield Figures("its Jobs API answers")
    else:
        yield Problem(
            None,
            pb.FINDING_KIND_RAY_UNREACHABLE,
            "Ray's Jobs API does not answer the server, so no job can be launched",
            [
                "start Ray with `ray start --head`, or give `rankwatch server` the right "
                "--ray-address; the server's log has the reason"
            ],
            fails_job=True,
        )


def check_agents(survey: Survey) -> Notes:
    yield from _blind_agents(survey)
    if survey.local:
        yield Skipped("other nodes are checked through a server")
        return
    silent = [node.hostname for node in survey.silent_nodes]
    if survey.cluster is not None:
        total, missing = len(survey.cluster.hosts), survey.unwatched
        yield Figures(f"on {total - len(missing)} of Ray's {total} node{'s' * (total != 1)}")
        if missing:
            yield pb.Finding(
                kind=pb.FINDING_KIND_AGENT_MISSING,
                summary=f"{name_some(missing)}: no agent reports on this Ray node, so it is not "
                "checked, and a failure there would have no evidence",
                advice=[START_AN_AGENT],
                hostnames=sorted(set(missing)),
            )
    elif not survey.places:
        summary = "no agent reports on a node of this Ray, so none is checked"
        yield Problem(None, pb.FINDING_KIND_AGENT_MISSING, summary, [START_AN_AGENT])
    else:
        yield Unknown(None, "Ray's list of nodes, so one with no agent would be missed")
        if silent:
            yield Unknown(None, f"{name_some(silent)}: its agent has gone quiet")


def _blind_agents(survey: Survey) -> Notes:
    """A job is not warned of an agent that is beside none of its Ray's nodes."""
    ours = {node.id for node in survey.nodes}
    for node in survey.blind_nodes:
        if survey.job.launching and node.id not in ours and not survey.unwatched:
            continue
        lack, _, remedy = node.ray_error.partition("; ")
        place = Place(node, RayNode(), Surroundings())
        advice = [remedy] * bool(remedy)
        yield Problem(place, pb.FINDING_KIND_AGENT_MISSING, lack, advice, case=node.ray_error)


def check_gpus(survey: Survey) -> Notes:
    if survey.job.gpus is False:
        yield Skipped("the job takes none")
        return
    by_kind: dict[int, list[pb.Finding]] = {}
    for node in survey.nodes:
        for found in survey.gpu_findings.get(node.id, ()):
            finding = pb.Finding(hostnames=[node.hostname])
            finding.MergeFrom(found)
            finding.fails_job |= found.kind == pb.FINDING_KIND_GPU_UNHEALTHY and _is_broken(node)
            by_kind.setdefault(found.kind, []).append(finding)
    for findings in by_kind.values():
        yield from _first_few(sorted(findings, key=lambda finding: not finding.fails_job))
    unread = [place for place in survey.places if place.has_gpus and not place.node.gpus]
    for place in unread:
        yield Unknown(place, f"the GPUs that Ray offers: {place.node.gpu_error or 'NVML has none'}")
    if count := sum(len(node.gpus) for node in survey.nodes):
        yield Figures(f"{count} GPU{'s' * (count > 1)}")
    elif not unread and not by_kind:
        yield Skipped("none found")


def _is_broken(node: Node) -> bool:
    return node.nvml_state in DEAD_DRIVER or any(
        gpu.state in DEAD_GPU or gpu.uncorrected_ecc_count or gpu.row_remapping.failed
        for gpu in node.gpus
    )


def _first_few(findings: list[pb.Finding]) -> Notes:
    """Faults differ from node to node, while GPUs left out of Ray are one mistake."""
    kind = findings[0].kind
    shown = GPU_NODES_SHOWN if kind == pb.FINDING_KIND_GPU_UNHEALTHY else 1
    if rest := [name for finding in findings[shown:] for name in finding.hostnames]:
        last = findings[shown - 1]
        last.summary += f"; also see {name_some(rest)} in `rankwatch gpus`"
        last.hostnames.extend(rest)
        last.node_id = ""
    yield from findings[:shown]
