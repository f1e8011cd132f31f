"""Takes a rank's profile, says how far it is, and shows it."""

import asyncio
import time

from aiohttp import web

from rankwatch_protos.profiles import check_seconds
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2 import TakeProfileRequest
from rankwatch_protos.v1.stacks_pb2 import PROFILE_FORMAT_TORCH_TRACE, Profile
from rankwatch_protos.v1.token_pb2 import ROLE_ADMIN
from rankwatch_protos.wording.stacks import profile_line
from rankwatch_server.api.runs import RunService
from rankwatch_server.errors import InvalidArgument, NotFound, PermissionDenied
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.errands import PROFILES, Errand
from rankwatch_server.web.dashboard.filters import seconds_of
from rankwatch_server.web.dashboard.flames import flame_boxes
from rankwatch_server.web.dashboard.pages.logs import attachment
from rankwatch_server.web.dashboard.pages.stacks import run_of
from rankwatch_server.web.dashboard.render import render

ProfileErrand = Errand[TakeProfileRequest, Profile]

routes = web.RouteTableDef()


@routes.post("/runs/{run}/profiles")
async def take(request: web.Request) -> web.Response:
    calls, run, form = calls_of(request), await run_of(request), await request.post()
    wanted = TakeProfileRequest(
        run_id=run.id,
        attempt=parameters.whole(form, "attempt") or run.attempt_count,
        rank=parameters.whole(form, "rank") or 0,
        seconds=parameters.whole(form, "seconds") or 0,
        torch=parameters.choice(form, "kind", ("flame", "torch"), "flame") == "torch",
    )
    await calls.check(RunService.TakeProfile, wanted)
    if problem := check_seconds(wanted.seconds):
        raise InvalidArgument(problem)
    errand = await request.app[PROFILES].start(
        wanted, calls.token.name, lambda: calls.ask(RunService.TakeProfile, wanted)
    )
    raise web.HTTPSeeOther(urls.profile(run.id, errand.key))


@routes.get("/runs/{run}/profiles/{key}")
async def profile_page(request: web.Request) -> web.Response:
    run, errand = await _find(request)
    profile, boxes, zoom = errand.result, [], parameters.whole(request.query, "zoom")
    if profile and profile.format != PROFILE_FORMAT_TORCH_TRACE:
        boxes = await asyncio.to_thread(flame_boxes, profile.data, zoom)
    return render(
        request,
        "profile.html",
        run=run,
        errand=errand,
        elapsed=time.time() - seconds_of(errand.start_time),
        description=profile and profile_line(profile),
        boxes=boxes,
        zoom=zoom,
    )


@routes.post("/runs/{run}/profiles/{key}/cancel")
async def cancel(request: web.Request) -> web.Response:
    run, errand = await _find(request)
    await request.app[PROFILES].cancel(errand.key)
    raise web.HTTPSeeOther(urls.profile(run.id, errand.key))


@routes.get("/runs/{run}/profiles/{key}/download")
async def download(request: web.Request) -> web.Response:
    """Never as image/svg+xml, since it comes from a node and may hold script."""
    run, errand = await _find(request)
    if (profile := errand.result) is None:
        raise NotFound(f"there is no profile: {errand.problem or 'it is still being taken'}")
    suffix = ".pt.trace.json.gz" if profile.format == PROFILE_FORMAT_TORCH_TRACE else ".svg"
    headers = attachment(f"{run.name[:100]}-rank{profile.rank}", suffix)
    return web.Response(body=profile.data, content_type="application/octet-stream", headers=headers)


def may_see(request: web.Request, errand: ProfileErrand) -> bool:
    """The API gives a profile only to the one who may take it."""
    token = calls_of(request).token
    return token.role == ROLE_ADMIN or token.name == errand.owner


async def _find(request: web.Request) -> tuple[Run, ProfileErrand]:
    run = await run_of(request)
    errand = request.app[PROFILES].find(request.match_info["key"], lambda it: it.run_id == run.id)
    if not may_see(request, errand):
        raise PermissionDenied(f"this profile is for {errand.owner!r}, who took it, and for admins")
    return run, errand
