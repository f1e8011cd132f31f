"""The Node page."""

from dataclasses import dataclass, field

from aiohttp import web

from rankwatch_protos.v1 import node_service_pb2 as pb
from rankwatch_protos.v1 import process_pb2
from rankwatch_protos.v1.allocation_pb2 import Allocation, ResourceShare
from rankwatch_protos.v1.overview_pb2 import NodeOverview, RunProcess
from rankwatch_protos.v1.process_pb2 import Process
from rankwatch_protos.v1.run_service_pb2 import ListFailuresRequest
from rankwatch_protos.wording import nodes as words
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard.charts import node_charts
from rankwatch_server.web.dashboard.render import render

routes = web.RouteTableDef()

HISTORY_SHOWN = 10
# These come first and in this order. The rest are folded away.
MAIN_ROLES = (
    process_pb2.PROCESS_ROLE_WORKER,
    process_pb2.PROCESS_ROLE_CONTROLLER,
    process_pb2.PROCESS_ROLE_DRIVER,
    process_pb2.PROCESS_ROLE_RAYLET,
    process_pb2.PROCESS_ROLE_GCS,
)


@dataclass
class ProcessRow:
    process: Process
    of_run: RunProcess | None
    children: list[Process] = field(default_factory=list)


@routes.get("/nodes/{node}")
async def node_page(request: web.Request) -> web.Response:
    ask = calls_of(request).ask
    named = pb.GetNodeOverviewRequest(node_id=request.match_info["node"])
    overview = await ask(NodeService.GetNodeOverview, named)
    node, rows = overview.node, _process_rows(overview)
    faults = pb.ListGpuFaultsRequest(node_id=node.id, page_size=HISTORY_SHOWN)
    failures = ListFailuresRequest(node_id=node.id, page_size=HISTORY_SHOWN)
    return render(
        request,
        "node.html",
        overview=overview,
        node=node,
        main_processes=sorted((r for r in rows if r.process.role in MAIN_ROLES), key=_order),
        other_processes=[row for row in rows if row.process.role not in MAIN_ROLES],
        fault_history=await ask(NodeService.ListGpuFaults, faults),
        failures=await ask(RunService.ListFailures, failures),
        latest=await ask(NodeService.GetLatestCheckup, pb.GetLatestCheckupRequest(node_id=node.id)),
        chart_view=await node_charts(request, node),
        amounts=_amounts,
        words=words,
    )


def _process_rows(overview: NodeOverview) -> list[ProcessRow]:
    """By pid, so that rows stay in place. Children go with the process that they descend from."""
    of_runs = {each.pid: each for each in overview.run_processes}
    processes = sorted(overview.node.processes, key=lambda process: process.pid)
    rows = {p.pid: ProcessRow(p, of_runs.get(p.pid)) for p in processes if not p.owner_pid}
    for child in (process for process in processes if process.owner_pid):
        if child.owner_pid in rows:
            rows[child.owner_pid].children.append(child)
        else:
            rows[child.pid] = ProcessRow(child, None)
    return list(rows.values())


def _order(row: ProcessRow) -> tuple[int, str, int, int]:
    of_run = row.of_run or RunProcess()
    return MAIN_ROLES.index(row.process.role), of_run.run_name, of_run.attempt, of_run.world_rank


def _amounts(allocation: Allocation) -> list[ResourceShare]:
    return [share for share in allocation.resources if words.is_amount(share.name)]
