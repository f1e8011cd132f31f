"""Asks for timelines, and lays them out for the `charts` macro of charts.html."""

from collections.abc import Iterable

from aiohttp import web

from rankwatch_protos.limits import TIMELINE_METRICS
from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, Node
from rankwatch_protos.v1.node_service_pb2 import GetNodeTimelinesRequest
from rankwatch_protos.v1.run_pb2 import Run, Worker
from rankwatch_protos.v1.timeline_pb2 import Timelines
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import calls_of
from rankwatch_server.web.dashboard import parameters
from rankwatch_server.web.dashboard.charts import view
from rankwatch_server.web.dashboard.charts.view import Charts

# The latest so many failures, and as many attempts.
MARKED = 50
PERIODS = {"2m": 120, "10m": 600, "1h": 3600, "1d": 86400, "all": 0}


async def metric_charts(request: web.Request, run: Run) -> Charts:
    """Reads `?metric=NAME`, which may be repeated."""
    ask = calls_of(request).ask
    wanted = [parameters.as_text(name) for name in request.query.getall("metric", ())]
    reply = await ask(
        RunService.GetReportTimelines,
        pb.GetReportTimelinesRequest(run_id=run.id, metric_names=wanted[:TIMELINE_METRICS]),
    )
    attempts = await ask(
        RunService.ListAttempts, pb.ListAttemptsRequest(run_id=run.id, page_size=MARKED)
    )
    failures = await ask(
        RunService.ListFailures, pb.ListFailuresRequest(run_id=run.id, page_size=MARKED)
    )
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
    """Reads `?period=`. Of the failures, those of the worker's attempt are marked."""
    period = parameters.choice(request.query, "period", PERIODS, "all")
    asked = pb.GetWorkerTimelinesRequest(
        run_id=worker.run_id,
        attempt=worker.attempt,
        rank=worker.world_rank,
        last_seconds=PERIODS[period],
    )
    reply = await calls_of(request).ask(RunService.GetWorkerTimelines, asked)
    own = [it for it in failures if not it.HasField("attempt") or it.attempt == worker.attempt]
    times, marks = view.lay_out_times(reply, view.failure_marks(own), stretch=True)
    return Charts(
        "Use over time",
        _why_no_use(
            "worker",
            period,
            "Samples begin a second or two after it starts, if its node has an agent.",
        ),
        times,
        view.draw_uses(reply, times),
        marks,
        periods=view.periods(request, PERIODS, period),
    )


async def node_charts(request: web.Request, node: Node) -> Charts:
    """Reads `?period=`."""
    ask = calls_of(request).ask
    period = parameters.choice(request.query, "period", PERIODS, "1h")
    asked = GetNodeTimelinesRequest(node_id=node.id, last_seconds=PERIODS[period])
    reply = await ask(NodeService.GetNodeTimelines, asked)
    since = pb.ListFailuresRequest(node_id=node.id, since_time=reply.start_time, page_size=MARKED)
    failures = (await ask(RunService.ListFailures, since)).failures if reply.timelines else ()
    is_lost = node.state == NODE_STATE_LOST
    times, marks = view.lay_out_times(reply, view.failure_marks(failures), stretch=is_lost)
    return Charts(
        "Use over time",
        _why_no_use("node", period, "Check that `rankwatch agent` runs on it."),
        times,
        view.draw_uses(reply, times),
        marks,
        note="This node is lost: its charts end where it was last heard." * is_lost,
        periods=view.periods(request, PERIODS, period),
    )


def _why_no_use(subject: str, period: str, advice: str) -> str:
    within = f" from the last {period}" * bool(PERIODS[period])
    return f"No sample of this {subject} is kept{within}. {advice}"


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
