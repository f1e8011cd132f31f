"""Adds and lifts quarantines, for the forms of the Cluster and Node pages."""

from collections.abc import Mapping

from aiohttp import web

from rankwatch_protos.v1.node_service_pb2 import AddQuarantineRequest, RemoveQuarantineRequest
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters, urls

routes = web.RouteTableDef()


@routes.post("/cluster/quarantines")
async def add_quarantine(request: web.Request) -> web.Response:
    form = await request.post()
    back = _back(form)
    wanted = AddQuarantineRequest(
        node_id=parameters.text(form, "node"),
        reason=parameters.text(form, "reason"),
        force=bool(parameters.text(form, "force")),
    )
    await calls_of(request).ask(NodeService.AddQuarantine, wanted)
    raise web.HTTPSeeOther(back)


@routes.post("/cluster/quarantines/lift")
async def lift_quarantine(request: web.Request) -> web.Response:
    form = await request.post()
    back = _back(form)
    wanted = RemoveQuarantineRequest(node_id=parameters.text(form, "node"))
    await calls_of(request).ask(NodeService.RemoveQuarantine, wanted)
    raise web.HTTPSeeOther(back)


def _back(form: Mapping[str, object]) -> str:
    """To the page that the form was on."""
    node_id = parameters.text(form, "node_page")
    return f"{urls.node(node_id) if node_id else urls.cluster()}#quarantine"
