"""Requested against granted against used, cut down to the rows that tell something."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch_protos.groups import LIVE_ATTEMPTS
from rankwatch_protos.v1.placement_pb2 import NodePlacement, Placement, WorkerPlacement
from rankwatch_protos.v1.run_service_pb2 import GetPlacementRequest
from rankwatch_protos.wording.placements import overview, telling
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import Calls
from rankwatch_server.web.dashboard.filters import given


@dataclass(frozen=True)
class Resources:
    placement: Placement
    overview: dict[str, str]
    nodes: Sequence[NodePlacement]
    workers: Sequence[WorkerPlacement]
    is_live: bool
    has_gpus: bool


async def resources(calls: Calls, wanted: GetPlacementRequest, *, all_nodes: bool) -> Resources:
    placement = await calls.ask_once(RunService.GetPlacement, wanted)
    return Resources(
        placement,
        overview(placement),
        nodes=placement.nodes if all_nodes else telling(placement.nodes, given),
        workers=telling(placement.workers, given),
        is_live=placement.attempt_state in LIVE_ATTEMPTS,
        has_gpus=any(each.gpu_ids or each.peak.gpu_memory_bytes for each in placement.workers),
    )
