"""How jobs, runs, ranks, reports and failures are listed."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.pace_view import goodput_share
from rankwatch.cli.text import UNKNOWN, Cell, clock, coloured, span, table
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.text import clean, metrics_line, number, plural
from rankwatch_protos.wording.units import format_bytes

SHORT_ID = 8
OUTSIDE = "(outside)"
LIVE = (models.WorkerState.STARTING, models.WorkerState.RUNNING)


def jobs_table(jobs: Sequence[models.Job]) -> str:
    def row(job: models.Job) -> list[Cell]:
        took = UNKNOWN if job.state is models.JobState.LOST else span(job.create_time, job.end_time)
        return [
            job.id,
            job.state,
            clock(job.create_time),
            took,
            len(job.run_ids),
            "server for " * bool(job.relaunch_of and job.created_by) + job.created_by,
            job.stopped_by,
            job.state_details,
        ]

    headings = ["JOB", "STATE", "CREATED", "TIME", "RUNS", "BY", "STOPPED BY", "DETAILS"]
    return table(headings, [row(job) for job in jobs])


def runs_table(runs: Sequence[models.Run]) -> str:
    def row(run: models.Run) -> list[Cell]:
        report = metrics_line(run.latest_report.metrics) if run.latest_report else ""
        return [
            run.id[:SHORT_ID],
            run.name,
            OUTSIDE if run.outside else run.job_id,
            run.state,
            _workers(run.scaling),
            run.attempt_count,
            UNKNOWN if run.state is models.RunState.LOST else span(run.create_time, run.end_time),
            goodput_share(run.goodput),
            run.state_details or report,
        ]

    headings = ["RUN", "NAME", "JOB", "STATE", "WORKERS", "ATTEMPTS", "TIME", "GOODPUT", "DETAILS"]
    lines = [table(headings, [row(run) for run in runs])]
    if outside := next((run.outside for run in runs if run.outside), None):
        lines.append(f"{OUTSIDE}: {outside_note(outside)}")
    return "\n".join(lines)


def outside_note(outside: models.Outside) -> str:
    unseen = "; ".join(outside.blind_spots)
    return clean(
        f"watched from outside, with no hook. Not seen: {unseen}.\nTo see all, {outside.remedy}"
    )


def ranks_view(run: models.Run, workers: Sequence[models.Worker]) -> str:
    title = f"run {clean(run.name)} ({clean(run.id[:SHORT_ID])})  {coloured(run.state.name)}"
    note = f"\n{outside_note(run.outside)}" if run.outside else ""
    if not workers:
        return f"{title}\nno workers: {clean(run.state_details) or 'none match'}{note}"
    title += f"  attempt {workers[0].attempt} of {run.attempt_count}"
    if workers[0].requested:
        title += f"  each reserves {_resources(workers[0].requested)}"
    headings = [
        "RANK",
        "LOCAL",
        "NODE",
        "PID",
        "STATE",
        "BLAME",
        "CPU",
        "MEMORY",
        "CHILDREN",
        "GPUS",
        "DETAILS",
    ]
    return f"{title}\n{table(headings, [_worker_row(worker) for worker in workers])}{note}"


def reports_table(reports: Sequence[models.Report]) -> str:
    names = list(dict.fromkeys(name for r in reports for name in (*r.metrics, *r.text_metrics)))

    def row(report: models.Report) -> list[Cell]:
        values = {**report.text_metrics, **{name: number(v) for name, v in report.metrics.items()}}
        cells = [values.get(name, "") for name in names]
        return [
            report.number,
            report.attempt,
            clock(report.report_time),
            *cells,
            report.checkpoint_path,
        ]

    headings = [
        "REPORT",
        "ATTEMPT",
        "TIME",
        *(" ".join(clean(n).split()) for n in names),
        "CHECKPOINT",
    ]
    return table(headings, [row(report) for report in reports])


def failures_table(failures: Sequence[models.Failure]) -> str:
    def row(failure: models.Failure) -> list[Cell]:
        culprit = name_ranks(failure.culprit_ranks) if failure.culprit_ranks else role(failure.role)
        return [
            clock(failure.occur_time or failure.detect_time),
            failure.job_id,
            failure.run_id[:SHORT_ID],
            failure.attempt or "",
            failure.cause,
            culprit,
            failure.hostname,
            failure.summary,
        ]

    headings = ["TIME", "JOB", "RUN", "ATTEMPT", "CAUSE", "CULPRIT", "NODE", "SUMMARY"]
    return table(headings, [row(failure) for failure in failures])


def role(value: models.ProcessRole) -> str:
    return value.name.lower() if value.value else ""


def _workers(scaling: models.Scaling | None) -> str:
    if scaling is None:
        return UNKNOWN
    return (
        f"{scaling.workers}-{scaling.max_workers}" if scaling.max_workers else str(scaling.workers)
    )


def _resources(resources: models.Resources) -> str:
    amounts = {"CPU": resources.cpus, "GPU": resources.gpus, **resources.custom}
    parts = [f"{amount:g} {clean(name)}" for name, amount in amounts.items() if amount]
    if resources.memory_bytes:
        parts.append(format_bytes(resources.memory_bytes))
    return ", ".join(parts) or "nothing"


def _worker_row(worker: models.Worker) -> list[Cell]:
    usage = worker.usage
    cpu = memory = UNKNOWN if worker.state in LIVE else ""
    children, gpus = "", ",".join(worker.gpu_ids)
    if usage is not None:
        cpu = UNKNOWN if usage.cpu_cores is None else f"{usage.cpu_cores:.0%}"
        memory = format_bytes(usage.rss_bytes)
        if usage.child_count:
            children = f"{usage.child_count} ({format_bytes(usage.child_rss_bytes)})"
        if held := [gpu.memory_bytes for gpu in usage.gpus if gpu.memory_bytes is not None]:
            gpus = f"{gpus or plural(len(held), 'unreserved GPU')} ({format_bytes(sum(held))})"
    return [
        UNKNOWN if worker.world_rank is None else worker.world_rank,
        UNKNOWN if worker.local_rank is None else worker.local_rank,
        worker.hostname or worker.node_ip,
        f"{worker.pid} (host {worker.host_pid})" if worker.host_pid else worker.pid,
        worker.state,
        worker.blame,
        cpu,
        memory,
        children,
        gpus,
        worker.state_details,
    ]
