"""Where a run's ranks stand: the stacks kept from a stall, and those that a reader takes."""

import contextlib

from aiohttp import web

from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2 import GetRunRequest, GetStacksRequest
from rankwatch_protos.wording import stacks as words
from rankwatch_server.api.runs import RunService
from rankwatch_server.errors import NotFound
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.errands import STACKS
from rankwatch_server.web.dashboard.render import render

routes = web.RouteTableDef()


@routes.get("/runs/{run}/stacks")
async def kept(request: web.Request) -> web.Response:
    run, attempt, stacks = await run_of(request), parameters.whole(request.query, "attempt"), None
    with contextlib.suppress(NotFound):
        asked = GetStacksRequest(run_id=run.id, attempt=attempt, kept=True)
        stacks = await calls_of(request).ask(RunService.GetStacks, asked)
    return _page(request, run, stacks=stacks, errand=None, attempt=attempt)


@routes.post("/runs/{run}/stacks")
async def take(request: web.Request) -> web.Response:
    calls, run, form = calls_of(request), await run_of(request), await request.post()
    wanted = GetStacksRequest(
        run_id=run.id,
        attempt=parameters.whole(form, "attempt"),
        rank=parameters.whole(form, "rank"),
    )
    errand = await request.app[STACKS].start(
        wanted, calls.token.name, lambda: calls.ask(RunService.GetStacks, wanted)
    )
    raise web.HTTPSeeOther(urls.taken_stacks(run.id, errand.key))


@routes.get("/runs/{run}/stacks/{key}")
async def taken(request: web.Request) -> web.Response:
    run = await run_of(request)
    errand = request.app[STACKS].find(request.match_info["key"], lambda it: it.run_id == run.id)
    return _page(request, run, stacks=errand.result, errand=errand, attempt=None)


async def run_of(request: web.Request) -> Run:
    asked = GetRunRequest(run_id=request.match_info["run"])
    return await calls_of(request).ask(RunService.GetRun, asked)


def _page(request: web.Request, run: Run, **values: object) -> web.Response:
    others = request.app[STACKS].latest(lambda wanted: wanted.run_id == run.id)
    return render(request, "stacks.html", 200, run=run, others=others, words=words, **values)
