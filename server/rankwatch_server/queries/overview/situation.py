"""What the server knows of its nodes at one moment, indexed by node."""

from collections.abc import Iterable, Mapping, Sequence

from rankwatch_protos.clock import now
from rankwatch_protos.v1.gpu_fault_pb2 import GpuFault
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, Node
from rankwatch_protos.v1.recovery_pb2 import CulpritCount, Quarantine
from rankwatch_server.placement.cluster import Host
from rankwatch_server.tracking.tracker import Tracker

# An autoscaled cluster leaves many nodes behind, and nobody need look at those for good.
DEPARTED_SECONDS = 86400


class Situation:
    def __init__(
        self,
        tracker: Tracker,
        quarantines: Iterable[Quarantine],
        culprits: Mapping[str, CulpritCount],
    ) -> None:
        self.nodes = tracker.nodes.by_id
        self.cluster = tracker.cluster
        self.culprits = culprits
        self.seconds = now().seconds
        self._hosts = {host.id: host for host in self.cluster.hosts} if self.cluster else {}
        self._faults: dict[str, list[GpuFault]] = {}
        for fault in tracker.gpus.open_faults():
            self._faults.setdefault(fault.node_id, []).append(fault)
        self._quarantines: dict[str, list[Quarantine]] = {}
        for each in quarantines:
            self._quarantines.setdefault(each.node_id or each.ray_node_id, []).append(each)

    def faults(self, node: Node) -> Sequence[GpuFault]:
        return self._faults.get(node.id, ())

    def quarantines(self, subject: Node | Host) -> Sequence[Quarantine]:
        return self._quarantines.get(subject.id, ())

    def hosts(self, node: Node) -> list[Host]:
        """Those of its raylets that Ray lists as alive."""
        return [self._hosts[ray.id] for ray in node.ray_nodes if ray.id in self._hosts]

    def has_departed(self, node: Node) -> bool:
        return (
            node.state == NODE_STATE_LOST
            and 0 < node.last_seen_time.seconds < self.seconds - DEPARTED_SECONDS
            and not self.hosts(node)
        )
