"""The same checks for one machine that no server watches."""

from rankwatch_protos.v1.checkup_pb2 import Checkup
from rankwatch_protos.v1.inspection_pb2 import Inspect, Inspection
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_server.diagnosis.gpu_health import node_findings
from rankwatch_server.doctor.checkup import examine
from rankwatch_server.doctor.job import Job
from rankwatch_server.doctor.survey import Survey, places_of

LIMIT_SECONDS = 60.0


def local_request(job: Job, *, quick: bool) -> Inspect:
    return Inspect(
        env=job.env_for_agents,
        ask_interpreter=not quick,
        storage_path=job.storage_folder,
        limit_seconds=LIMIT_SECONDS,
    )


def examine_alone(job: Job, node: Node, inspection: Inspection, *, quick: bool) -> Checkup:
    places = places_of(node, node.ray_nodes, inspection)
    findings = {node.id: node_findings(node)}
    blind = [node] * bool(node.ray_error)
    return examine(
        Survey(job, places, quick=quick, local=True, blind_nodes=blind, gpu_findings=findings)
    )
