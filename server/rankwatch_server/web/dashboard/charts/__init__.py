"""Asks for timelines, and lays them out for the `charts` macro of charts.html."""

from collections.abc import Iterable

from aiohttp import web

from rankwatch_protos.limits import TIMELINE_METRICS
from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.run_pb2 import Run, Worker
from rankwatch_protos.v1.timeline_pb2 import Timelines
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters
from rankwatch_server.web.dashboard.charts import view
from rankwatch_server.web.dashboard.charts.view import Charts

# The latest so many failures, and as many attempts.
MARKED = 50


async def metric_charts(request: web.Request, run: Run) -> Charts:
    """Reads `?metric=NAME`, which may be repeated."""
    ask = calls_of(request).ask
    wanted = [parameters.as_text(name) for name in request.query.getall("metric", ())]
    reply = await ask(
        RunService.GetReportTimelines,
        pb.GetReportTimelinesRequest(run_id=run.id, metric_names=wanted[:TIMELINE_METRICS]),
    )
    latest = {"run_id": run.id, "page_size": MARKED}
    attempts = await ask(RunService.ListAttempts, pb.ListAttemptsRequest(**latest))  # type: ignore[arg-type]
    failures = await ask(RunService.ListFailures, pb.ListFailuresRequest(**latest))  # type: ignore[arg-type]
    marks = view.attempt_marks(attempts.attempts) + view.failure_marks(failures.failures)
    times, placed = view.lay_out_times(reply, marks, stretch=True)
    shown = [timeline.name for timeline in reply.timelines]
    others = [(name, value) for name, value in request.query.items() if name != "metric"]
    picker = view.Picker(reply.metric_names, shown, TIMELINE_METRICS, others)
    return Charts(
        "Metrics",
        _why_no_metrics(run, reply),
        times,
        view.draw_metrics(reply, times),
        placed,
        note=_note_on_metrics(reply, len(wanted)),
        picker=picker if wanted or len(shown) < len(reply.metric_names) else None,
    )


async def worker_charts(
    request: web.Request, worker: Worker, failures: Iterable[Failure]
) -> Charts:
    """Reads `?period=`."""
    times, marks = view.lay_out_times(Timelines(), (), stretch=True)
    return Charts("Use over time", "No sample of this worker is kept.", times, [], marks)


async def node_charts(request: web.Request, node: Node) -> Charts:
    """Reads `?period=`."""
    times, marks = view.lay_out_times(Timelines(), (), stretch=False)
    return Charts("Use over time", "No sample of this node is kept.", times, [], marks)


def _why_no_metrics(run: Run, reply: Timelines) -> str:
    if reply.metric_names:
        return "This run has reported no metric of that name. Choose others above."
    if run.HasField("outside"):
        return f"This run has no hook, so its metrics can't be seen. {run.outside.remedy}"
    state = "No number was reported" if run.settled else "No number has been reported yet"
    return f"{state}. Numbers given to `ray.train.report({{'loss': loss}})` are charted here."


def _note_on_metrics(reply: Timelines, wanted: int) -> str:
    notes = []
    if wanted > TIMELINE_METRICS:
        notes.append(f"Only the first {TIMELINE_METRICS} of the chosen metrics are drawn.")
    if count := reply.unread_report_count:
        notes.append(f"{count:,} reports are only sampled so far: more spikes may appear.")
    return " ".join(notes)
