"""Ray counts a faulty GPU like any other, so a request that fits may get one."""

from collections.abc import Iterable, Mapping

from rankwatch_protos.v1.gpu_fault_pb2 import GpuFault
from rankwatch_protos.v1.job_pb2 import Scaling
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_server.placement.cluster import Cluster
from rankwatch_server.placement.rooms import could_hold

FAULTS_SHOWN = 5


def warn_of_faulty_gpus(
    scaling: Scaling, cluster: Cluster, faults: Iterable[GpuFault], nodes: Mapping[str, Node]
) -> list[str]:
    """On the nodes that could take one of these workers, now or once they are free."""
    by_ray_node: dict[str, list[GpuFault]] = {}
    for fault in faults if scaling.resources_per_worker.gpus else ():
        for ray_node in nodes.get(fault.node_id, Node()).ray_nodes:
            by_ray_node.setdefault(ray_node.id, []).append(fault)
    hosts = [host for host in cluster.hosts if host.id in by_ray_node]
    suitable = sorted(host.id for host in could_hold(hosts, scaling))
    found = list({fault.id: fault for key in suitable for fault in by_ray_node[key]}.values())
    if not found:
        return []
    more = len(found) - FAULTS_SHOWN
    return [
        *(fault.summary for fault in found[:FAULTS_SHOWN]),
        *[f"and {more} more: see `rankwatch gpus`"] * (more > 0),
        f"Ray hands them out; `rankwatch quarantine add {found[0].hostname}` keeps workers off",
    ]
