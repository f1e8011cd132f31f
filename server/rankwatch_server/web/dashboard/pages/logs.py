"""The controller's and the driver's pages, and the lines and downloads of any process's log."""

import re
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from google.protobuf.json_format import MessageToDict

from rankwatch_protos.limits import LOG_SEARCH_CHARACTERS
from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_server.api.runs import RunService
from rankwatch_server.errors import ApiError, NotFound
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters
from rankwatch_server.web.dashboard.render import STATUSES, render, templates

RANK = "/runs/{run}/attempts/{attempt}/ranks/{rank}"
SOURCE = "/runs/{run}/logs/{source:controller|driver}"
LARGEST_OFFSET = 2**53

routes = web.RouteTableDef()
templates.globals.update(LOG_SEARCH_CHARACTERS=LOG_SEARCH_CHARACTERS)


@routes.get(SOURCE)
async def process_page(request: web.Request) -> web.Response:
    asked = pb.GetDiagnosisRequest(run_id=request.match_info["run"])
    diagnosis = await calls_of(request).ask(RunService.GetDiagnosis, asked)
    source, job, run = request.match_info["source"], diagnosis.job, diagnosis.run
    if source == "driver":
        process = job.driver if job.id else run.driver
    elif run.id or not job.settled:
        process = run.controller
    else:
        raise NotFound(f"job {job.id} ended without starting a run, so it had no controller")
    return render(request, "process.html", diagnosis=diagnosis, source=source, process=process)


@routes.get(f"{SOURCE}/lines")
@routes.get(f"{RANK}/log/lines")
async def lines(request: web.Request) -> web.Response:
    """LogLines as JSON. The viewer asks again and again, and so holds no connection."""
    query = request.query
    try:
        asked = pb.GetLogLinesRequest(
            **_process(request),
            errors=parameters.choice(query, "file", ("output", "errors"), "output") == "errors",
            after_offset=parameters.whole(query, "after", LARGEST_OFFSET),
            before_offset=parameters.whole(query, "before", LARGEST_OFFSET),
            search=parameters.as_text(query.get("q", "")),
        )
        found = await calls_of(request).ask(RunService.GetLogLines, asked)
    except ApiError as error:
        return web.json_response({"error": str(error)}, status=STATUSES[error.code])
    return web.json_response(MessageToDict(found))


@routes.get(f"{SOURCE}/download", allow_head=False)
@routes.get(f"{RANK}/log/download", allow_head=False)
async def download(request: web.Request) -> web.StreamResponse:
    asked, named = pb.StreamLogRequest(**_process(request)), request.match_info
    who = named.get("source") or f"attempt{asked.attempt}-rank{asked.rank}"
    response = web.StreamResponse(headers=attachment(f"{named['run'][:40]}-{who}", ".log"))
    response.content_type, response.charset = "text/plain", "utf-8"
    async with calls_of(request).stream(RunService.StreamLog, asked) as chunks:
        texts = _headed(chunks)
        first = await anext(texts, "")  # Until here, a refusal can still be a page.
        await response.prepare(request)
        try:
            await response.write(first.encode())
            async for text in texts:
                await response.write(text.encode())
        except ApiError:
            if request.transport:  # The browser then says that the download failed.
                request.transport.abort()
    return response


def attachment(stem: str, suffix: str) -> dict[str, str]:
    name = re.sub(r"[^A-Za-z0-9._-]+", "_", stem)
    return {"Content-Disposition": f'attachment; filename="{name}{suffix}"'}


async def _headed(chunks: AsyncIterator[pb.LogChunk]) -> AsyncIterator[str]:
    """Each file under its name, as `tail` writes several."""
    latest = None
    async for chunk in chunks:
        if (chunk.path, chunk.note) != latest:
            note = chunk.note and f" ({chunk.note})"
            yield "\n" * bool(latest) + f"==> {chunk.path}{note} <==\n"
            latest = chunk.path, chunk.note
        yield chunk.text


def _process(request: web.Request) -> dict[str, Any]:
    named = request.match_info
    return {
        "run_id": named["run"],
        "controller": named.get("source") == "controller",
        "attempt": parameters.whole(named, "attempt"),
        "rank": parameters.whole(named, "rank"),
    }
