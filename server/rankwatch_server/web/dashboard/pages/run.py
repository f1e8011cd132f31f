"""A run, or a job that has made none."""

from collections.abc import Awaitable

from aiohttp import web

from rankwatch_protos.v1.job_pb2 import StopJobRequest
from rankwatch_protos.v1.run_service_pb2 import (
    Diagnosis,
    GetDiagnosisRequest,
    GetPlacementRequest,
    GetRunRequest,
)
from rankwatch_server.api.jobs import JobService
from rankwatch_server.api.runs import RunService
from rankwatch_server.queries.history import attempt_number
from rankwatch_server.queries.references import Target
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.charts import metric_charts
from rankwatch_server.web.dashboard.filters import given
from rankwatch_server.web.dashboard.grid import needs_progress, rank_grid
from rankwatch_server.web.dashboard.run import history
from rankwatch_server.web.dashboard.run.resources import resources
from rankwatch_server.web.dashboard.run.sections import section
from rankwatch_server.web.dashboard.run.stopping import stop_offer
from rankwatch_server.web.dashboard.run.verdict import earlier_verdict, present_verdict
from rankwatch_server.web.dashboard.streaming import stream

routes = web.RouteTableDef()


@routes.get("/runs/{run_id}")
async def run_page(request: web.Request) -> web.StreamResponse:
    calls, wanted = calls_of(request), GetDiagnosisRequest(run_id=request.match_info["run_id"])
    diagnosis = await calls.ask(RunService.GetDiagnosis, wanted)
    job, run = given(diagnosis, "job"), given(diagnosis, "run")
    attempt = attempt_number(Target(job, run, False), parameters.whole(request.query, "attempt"))
    verdict = present_verdict(diagnosis)
    if run and attempt < run.attempt_count:
        verdict = await earlier_verdict(calls, run.id, attempt)
    if run and not run.HasField("goodput"):
        latest = await calls.ask(RunService.GetRun, GetRunRequest(run_id=run.id))
        run.goodput.MergeFrom(latest.goodput)
    stop = await stop_offer(calls, diagnosis)
    views = _views(request, diagnosis, attempt)
    return await stream(
        request,
        "run.html",
        {name: section(request, diagnosis, name, view) for name, view in views.items()},
        diagnosis=diagnosis,
        job=job,
        run=run,
        attempt=attempt,
        verdict=verdict,
        stop=stop,
    )


@routes.post("/runs/{run_id}/stop")
async def stop_job(request: web.Request) -> web.Response:
    wanted = StopJobRequest(job_id=request.match_info["run_id"])
    job = await calls_of(request).ask(JobService.StopJob, wanted)
    raise web.HTTPSeeOther(urls.run(job.id))


def _views(
    request: web.Request, diagnosis: Diagnosis, attempt: int
) -> dict[str, Awaitable[object]]:
    """By the name of their section. One that would have nothing to show is not asked for."""
    calls, job, run = calls_of(request), diagnosis.job, diagnosis.run
    until = parameters.whole(request.query, "until")
    all_nodes = parameters.choice(request.query, "nodes", ("all",), "") == "all"
    placement = GetPlacementRequest(
        run_id=run.id or job.id, attempt=attempt or None, with_progress=needs_progress(request)
    )
    views: dict[str, Awaitable[object]] = {
        "resources": resources(calls, placement, all_nodes=all_nodes)
    }
    if attempt:
        views["ranks"] = rank_grid(request, diagnosis, placement)
        views["attempts"] = history.timeline(calls, run, attempt, until)
    if run.id:
        views["metrics"] = metric_charts(request, run)
    if run.latest_checkpoint_path:
        views["checkpoints"] = history.checkpoints(calls, run)
    if job.actions or job.relaunch_of:
        views["actions"] = history.actions(calls, job)
    if len(job.run_ids) > 1:
        views["runs"] = history.runs_of(calls, job)
    return views
