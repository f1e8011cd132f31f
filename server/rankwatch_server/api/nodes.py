"""NodeService and AgentService."""

from collections.abc import AsyncIterator, Iterable

from rankwatch_protos.v1 import node_service_pb2 as pb
from rankwatch_protos.v1.agent_pb2 import LinkRequest, LinkResponse
from rankwatch_protos.v1.agent_pb2_grpc import AgentServiceServicer
from rankwatch_protos.v1.checkup_pb2 import Checkup, LatestCheckup
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.node_service_pb2_grpc import NodeServiceServicer
from rankwatch_protos.v1.overview_pb2 import ClusterOverview, NodeOverview
from rankwatch_protos.v1.plan_pb2 import Plan
from rankwatch_protos.v1.recovery_pb2 import LiftedQuarantines, Quarantine
from rankwatch_protos.v1.timeline_pb2 import Timelines
from rankwatch_protos.v1.top_pb2 import Top
from rankwatch_server.api.checkups import Checkups
from rankwatch_server.api.gate import caller
from rankwatch_server.api.speakers import Speakers
from rankwatch_server.doctor.rounds import Doctor
from rankwatch_server.gcs.watcher import ClusterWatcher
from rankwatch_server.launch.validate import validate_scaling
from rankwatch_server.links import Links
from rankwatch_server.placement.faulty_gpus import warn_of_faulty_gpus
from rankwatch_server.queries import actions, allocations, gpu_faults, history, live, use_timelines
from rankwatch_server.queries.overview.node import node_overview
from rankwatch_server.queries.overview.recent import RecentLook
from rankwatch_server.queries.overview.situation import Situation
from rankwatch_server.queries.references import resolve_node
from rankwatch_server.queries.top import Tops
from rankwatch_server.recovery.keeper import Keeper
from rankwatch_server.store.database import Database
from rankwatch_server.tracking.tracker import Tracker


class NodeService(NodeServiceServicer):
    def __init__(
        self,
        db: Database,
        tracker: Tracker,
        cluster: ClusterWatcher,
        doctor: Doctor,
        keeper: Keeper,
    ) -> None:
        self._keeper = keeper
        self._checkups = Checkups(doctor, db.path.with_name("checkup.json"))
        self._db = db
        self._tracker = tracker
        self._nodes = tracker.nodes.by_id
        self._cluster = cluster
        self._look = RecentLook(self._situation)
        self._tops = Tops(db, tracker, self._situation)

    async def GetNode(self, request: pb.GetNodeRequest, context: object) -> Node:
        node = resolve_node(self._nodes, request.node_id)
        return (await self._completed([node]))[0]

    async def ListNodes(
        self, request: pb.ListNodesRequest, context: object
    ) -> pb.ListNodesResponse:
        page = live.list_nodes(self._nodes, request)
        nodes = await self._completed(page.nodes)
        return pb.ListNodesResponse(nodes=nodes, next_page_token=page.next_page_token)

    async def GetClusterOverview(
        self, request: pb.GetClusterOverviewRequest, context: object
    ) -> ClusterOverview:
        look = await self._look.get((self._cluster.absence(), list(self._keeper.quarantines)))
        overview = look.overview(request)
        overview.reservations_error = self._cluster.absence()
        return overview

    async def GetNodeOverview(
        self, request: pb.GetNodeOverviewRequest, context: object
    ) -> NodeOverview:
        (node,) = await self._completed([resolve_node(self._nodes, request.node_id)])
        overview = node_overview(node, await self._situation(), self._tracker.families())
        overview.reservations_error = self._cluster.absence()
        return overview

    async def GetNodeTimelines(
        self, request: pb.GetNodeTimelinesRequest, context: object
    ) -> Timelines:
        node, recorder = resolve_node(self._nodes, request.node_id), self._tracker.samples
        return await use_timelines.of_node(self._db, recorder, node, request.last_seconds)

    async def GetTop(self, request: pb.GetTopRequest, context: object) -> Top:
        return await self._tops.get(request)

    async def ListSessions(
        self, request: pb.ListSessionsRequest, context: object
    ) -> pb.ListSessionsResponse:
        response = await self._db.read(lambda db: history.list_sessions(db, request))
        response.ray_unreachable = self._tracker.sessions.ray_is_long_silent
        return response

    async def ListAllocations(
        self, request: pb.ListAllocationsRequest, context: object
    ) -> pb.ListAllocationsResponse:
        return allocations.list_allocations(await self._cluster.current(), self._nodes, request)

    async def PlanWorkers(self, request: pb.PlanWorkersRequest, context: object) -> Plan:
        validate_scaling(request.scaling)
        plan = await self._cluster.plan(request.scaling)
        if cluster := self._tracker.cluster:
            faults = self._tracker.gpus.open_faults()
            plan.warnings.extend(warn_of_faulty_gpus(request.scaling, cluster, faults, self._nodes))
        return plan

    async def ListGpuFaults(
        self, request: pb.ListGpuFaultsRequest, context: object
    ) -> pb.ListGpuFaultsResponse:
        node_id = request.node_id and resolve_node(self._nodes, request.node_id).id
        return await self._db.read(lambda db: gpu_faults.list_gpu_faults(db, request, node_id))

    async def CheckCluster(self, request: pb.CheckClusterRequest, context: object) -> Checkup:
        return await self._checkups.check(request, caller().name)

    async def GetLatestCheckup(
        self, request: pb.GetLatestCheckupRequest, context: object
    ) -> LatestCheckup:
        node = resolve_node(self._nodes, request.node_id) if request.node_id else None
        return self._checkups.latest(node)

    async def AddQuarantine(self, request: pb.AddQuarantineRequest, context: object) -> Quarantine:
        return await self._keeper.add(request, caller().name)

    async def RemoveQuarantine(
        self, request: pb.RemoveQuarantineRequest, context: object
    ) -> LiftedQuarantines:
        lifted = await self._keeper.remove(request.node_id, caller().name)
        return LiftedQuarantines(quarantines=lifted)

    async def ListQuarantines(
        self, request: pb.ListQuarantinesRequest, context: object
    ) -> pb.ListQuarantinesResponse:
        return actions.list_quarantines(self._keeper.quarantines, request)

    async def _situation(self) -> Situation:
        culprits = await self._db.read(actions.count_culprits)
        return Situation(self._tracker, self._keeper.quarantines, culprits)

    async def _completed(self, samples: Iterable[Node]) -> list[Node]:
        """With what the server knows of each, beside what its agent says."""
        nodes = {n.id: n for n in allocations.with_allocations(samples, self._tracker.cluster)}
        for quarantine in self._keeper.quarantines:
            if quarantine.node_id in nodes:
                nodes[quarantine.node_id].quarantines.append(quarantine)
        for node_id, count in (await self._db.read(actions.count_culprits)).items():
            if node_id in nodes:
                nodes[node_id].culprits.CopyFrom(count)
        return list(nodes.values())


class AgentService(AgentServiceServicer):
    def __init__(self, links: Links, tracker: Tracker) -> None:
        self._links = links
        self._speakers = Speakers(tracker.nodes.by_id, links.connected)

    def Link(
        self, request_iterator: AsyncIterator[LinkRequest], context: object
    ) -> AsyncIterator[LinkResponse]:
        return self._links.serve(self._speakers.checked(caller(), aiter(request_iterator)))
