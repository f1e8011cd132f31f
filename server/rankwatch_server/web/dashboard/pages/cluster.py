"""The Cluster page, and its button that runs the doctor."""

import math

from aiohttp import web

from rankwatch_protos.v1 import node_service_pb2 as pb
from rankwatch_protos.v1.overview_pb2 import ConcernKind
from rankwatch_protos.wording import nodes as words
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.render import render

routes = web.RouteTableDef()

NODES_ON_A_PAGE = 50
QUARANTINES_SHOWN = 20
SESSIONS_SHOWN = 8
CONCERNS = {
    name.removeprefix("CONCERN_KIND_").lower(): kind for name, kind in ConcernKind.items() if kind
}
FILTERS = {"attention": list(CONCERNS.values()), **{name: [k] for name, k in CONCERNS.items()}}


@routes.get("/cluster")
async def cluster_page(request: web.Request) -> web.Response:
    ask = calls_of(request).ask
    search = parameters.text(request.query, "search")
    show = parameters.choice(request.query, "show", FILTERS, "")
    page = parameters.whole(request.query, "page") or 1
    skip = min((page - 1) * NODES_ON_A_PAGE, parameters.LARGEST)
    wanted = pb.GetClusterOverviewRequest(
        search=search, concerns=FILTERS.get(show), node_limit=NODES_ON_A_PAGE, skip=skip
    )
    overview = await ask(NodeService.GetClusterOverview, wanted)
    quarantines = pb.ListQuarantinesRequest(page_size=QUARANTINES_SHOWN)
    sessions = pb.ListSessionsRequest(page_size=SESSIONS_SHOWN)
    return render(
        request,
        "cluster.html",
        overview=overview,
        latest=await ask(NodeService.GetLatestCheckup, pb.GetLatestCheckupRequest()),
        quarantines=await ask(NodeService.ListQuarantines, quarantines),
        sessions=await ask(NodeService.ListSessions, sessions),
        search=search,
        show=show,
        skip=skip,
        page=page,
        page_count=math.ceil(overview.match_count / NODES_ON_A_PAGE),
        words=words,
    )


@routes.post("/cluster/checkup")
async def check_cluster(request: web.Request) -> web.Response:
    form = await request.post()
    wanted = pb.CheckClusterRequest(
        storage_path=parameters.text(form, "storage_path"),
        backend=parameters.text(form, "backend"),
        quick=bool(parameters.text(form, "quick")),
    )
    await calls_of(request).ask(NodeService.CheckCluster, wanted)
    raise web.HTTPSeeOther(f"{urls.cluster()}#doctor")
