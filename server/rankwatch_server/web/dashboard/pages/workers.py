"""The table of an attempt's workers."""

import math
from collections.abc import Sequence

from aiohttp import web

from rankwatch_protos.v1.run_service_pb2 import (
    GetDiagnosisRequest,
    GetPlacementRequest,
    ListWorkersRequest,
)
from rankwatch_server.api.runs import RunService
from rankwatch_server.errors import InvalidArgument
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.grid.ranks import MARKS, STATES, Rank, ask_ranks, has_ended
from rankwatch_server.web.dashboard.render import render

routes = web.RouteTableDef()

ROWS = 100
FIGURES = ("number", "step", "step_seconds", "lag", "cpu", "memory", "gpu")
ORDERS = (*FIGURES, *(f"-{figure}" for figure in FIGURES))


@routes.get("/runs/{run}/workers")
async def workers_page(request: web.Request) -> web.Response:
    calls, query = calls_of(request), request.query
    state = parameters.choice(query, "state", STATES.values(), "")
    part = parameters.choice(query, "part", MARKS, "")
    order = parameters.choice(query, "order", ORDERS, "number")
    search, page = parameters.text(query, "search"), parameters.whole(query, "page") or 1
    reference, attempt = request.match_info["run"], parameters.whole(query, "attempt")

    diagnosis = await calls.ask(RunService.GetDiagnosis, GetDiagnosisRequest(run_id=reference))
    wanted = GetPlacementRequest(run_id=diagnosis.run.id or reference, attempt=attempt)
    placement = await calls.ask(RunService.GetPlacement, wanted)
    states = [number for number, name in STATES.items() if name == state]
    filters = ListWorkersRequest(states=states, search=search)
    ranks = await ask_ranks(calls, diagnosis, placement, filters)
    ranks = _ordered([rank for rank in ranks if not part or part in rank.marks], order)
    pages = max(1, math.ceil(len(ranks) / ROWS))
    page = min(page, pages)
    return render(
        request,
        "workers.html",
        reference=diagnosis.run.id or diagnosis.job.id,
        name=diagnosis.run.name or diagnosis.job.name or reference,
        placement=placement,
        has_ended=has_ended(placement),
        ranks=ranks[(page - 1) * ROWS : page * ROWS],
        count=len(ranks),
        page=page,
        pages=pages,
        chosen={"attempt": attempt, "search": search, "state": state, "part": part, "order": order},
        states=STATES.values(),
        marks=MARKS,
    )


@routes.get(r"/runs/{run}/attempts/{attempt}/ranks")
async def find_rank(request: web.Request) -> web.Response:
    attempt = parameters.whole(request.match_info, "attempt")
    rank = parameters.whole(request.query, "rank")
    if attempt is None or rank is None:
        raise InvalidArgument("rank: give an attempt's number and the rank to go to")
    raise web.HTTPSeeOther(urls.worker(request.match_info["run"], attempt, rank))


def _ordered(ranks: Sequence[Rank], order: str) -> list[Rank]:
    """Those whose figure is unknown come last either way."""
    figure, sign = order.removeprefix("-"), -1 if order.startswith("-") else 1

    def key(rank: Rank) -> float:
        value: float | None = getattr(rank, figure)
        return math.inf if value is None else sign * value

    return sorted(ranks, key=key)
