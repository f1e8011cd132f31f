"""What each section says. The server has put the rows in order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from rankwatch import models
from rankwatch.cli.pace_view import lag, pace, percent
from rankwatch.cli.tables import LIVE, SHORT_ID
from rankwatch.cli.text import UNKNOWN, span
from rankwatch.cli.top.style import Look
from rankwatch.cli.top.table import Column, Row, Section
from rankwatch_protos.wording.progress import DOING
from rankwatch_protos.wording.text import plural
from rankwatch_protos.wording.units import format_bytes

TITLES = ("runs", "findings", "failures", "nodes", "GPUs", "ranks")

Hosts = Mapping[str, str]


def sections(top: models.Top) -> list[Section]:
    """In the order of TITLES."""
    hosts = _short_hosts(top)
    of_runs = [_runs(top), _findings(top, hosts), _failures(top)]
    return [*of_runs, _nodes(top, hosts), _gpus(top, hosts), _ranks(top, hosts)]


def _short_hosts(top: models.Top) -> Hosts:
    """Without their domain, where that leaves them apart."""
    names = {node.hostname for node in _briefs(top)} | {gpu.hostname for gpu in top.gpus}
    names |= {rank.hostname for rank in top.ranks}
    labels = Counter(name.partition(".")[0] for name in names)
    is_enough = {label for label, count in labels.items() if count == 1 and label[:1].isalpha()}
    return {
        name: label if (label := name.partition(".")[0]) in is_enough else name for name in names
    }


def _briefs(top: models.Top) -> Sequence[models.NodeBrief]:
    return top.cluster.nodes if top.cluster else ()


def _figure(heading: str, extra: int = 0) -> Column:
    return Column(heading, is_figure=True, extra=extra)


def _runs(top: models.Top) -> Section:
    columns = [
        Column("ID", is_name=True, extra=3),
        Column("STATE"),
        _figure("RANKS"),
        _figure("TIME"),
        _figure("GOODPUT", 1),
        _figure("ATTEMPT", 2),
        Column("DETAILS"),
    ]
    rows = [_run(run, top.create_time) for run in top.runs]
    empty = "none under way; launch one with `rankwatch submit train.py`"
    return Section("RUNS", columns, rows, top.run_count, empty, "rankwatch runs")


def _run(run: models.TopRun, now: datetime | None) -> Row:
    is_jobs = not run.run_id or run.job_state is models.JobState.STOPPING
    findings = plural(run.finding_count, "finding") * bool(run.finding_count)
    texts = [
        run.name,
        run.run_id[:SHORT_ID] or run.job_id,
        (run.job_state if is_jobs else run.state).name,
        "" if run.world_size is None else f"{run.running_rank_count}/{run.world_size}",
        span(run.create_time, now),
        percent(run.goodput_share) if run.run_id else "",
        str(run.attempt or ""),
        run.trouble or "; ".join(filter(None, [findings, run.details])),
    ]
    return Row(texts, Look.BAD if run.trouble else Look.WARNING if findings else Look.PLAIN)


def _findings(top: models.Top, hosts: Hosts) -> Section:
    rows = [
        Row([hosts.get(each.name, each.name), each.summary], Look.WARNING, each.advice)
        for each in top.findings
    ]
    empty = "none open; `rankwatch doctor` checks the cluster before a job"
    columns = [Column("SUMMARY")]
    return Section("FINDINGS", columns, rows, top.finding_count, empty, "rankwatch why ID")


def _failures(top: models.Top) -> Section:
    def row(failure: models.TopFailure) -> Row:
        its_id = failure.run_id[:SHORT_ID] or failure.job_id
        age = span(failure.detect_time, top.create_time)
        why = f"rankwatch why {its_id}"
        return Row([failure.name, age, failure.cause.name, failure.summary], advice=[why])

    columns = [_figure("AGO"), Column("CAUSE", extra=1), Column("SUMMARY")]
    rows = list(map(row, top.failures))
    empty = "none in 24 hours; `rankwatch failures` lists older ones"
    return Section("FAILURES", columns, rows, top.failure_count, empty, "rankwatch failures")


def _nodes(top: models.Top, hosts: Hosts) -> Section:
    columns = [
        _figure("RANKS"),
        _figure("CPU", 1),
        _figure("MEM"),
        _figure("OF", 2),
        _figure("SHM"),
        _figure("OF", 3),
        _figure("GPUS"),
        _figure("BUSY"),
        Column("DETAILS"),
    ]
    rows = [_node(node, hosts[node.hostname]) for node in _briefs(top)]
    count = top.cluster.match_count if top.cluster else 0
    empty = "none; run `rankwatch agent` on each, or `rankwatch up` here"
    return Section("NODES", columns, rows, count, empty, "rankwatch nodes")


def _node(node: models.NodeBrief, host: str) -> Row:
    cpu, memory, shm, gpus = node.cpu, node.memory, node.shm, node.gpus
    count = gpus.healthy_count + gpus.unhealthy_count + gpus.unknown_count if gpus else None
    busy = _known(gpus.utilization_percent if gpus else None, "{:.0f}%")
    state = [node.state.name] * (node.state in (models.NodeState.STALE, models.NodeState.LOST))
    texts = [
        host,
        _known(node.rank_count),
        share(cpu.used_cores, cpu.core_count) if cpu else UNKNOWN,
        share(memory.used_bytes, memory.total_bytes) if memory else UNKNOWN,
        format_bytes(memory.total_bytes) if memory else UNKNOWN,
        share(shm.used_bytes, shm.total_bytes) if shm else UNKNOWN,
        format_bytes(shm.total_bytes) if shm else UNKNOWN,
        _known(count),
        "" if count == 0 else busy,
        ": ".join([*state, "; ".join(concern.summary for concern in node.concerns)]).strip(": "),
    ]
    is_grave = any(concern.grave for concern in node.concerns)
    return Row(texts, Look.BAD if is_grave else Look.WARNING if node.concerns else Look.PLAIN)


def _gpus(top: models.Top, hosts: Hosts) -> Section:
    columns = [
        _figure("GPU"),
        _figure("BUSY"),
        _figure("MEM"),
        _figure("OF", 1),
        _figure("TEMP"),
        _figure("POWER", 2),
        Column("MODEL", is_name=True, extra=3),
        Column("HEALTH"),
    ]
    errors = (node.gpu_error for node in _briefs(top))
    empty = f"none seen; {next(filter(None, errors), '`rankwatch gpus` says more')}"
    rows = [_gpu(gpu, hosts[gpu.hostname]) for gpu in top.gpus]
    return Section("GPUS", columns, rows, top.gpu_count, empty, "rankwatch gpus")


def _gpu(gpu: models.TopGpu, host: str) -> Row:
    word, look = {
        models.GpuHealth.HEALTHY: ("OK", Look.PLAIN),
        models.GpuHealth.UNHEALTHY: ("UNHEALTHY", Look.BAD),
    }.get(gpu.health, ("unknown", Look.WARNING))
    texts = [
        host,
        _known(gpu.index),
        _known(gpu.utilization_percent, "{}%"),
        share(gpu.memory_used_bytes, gpu.memory_total_bytes),
        UNKNOWN if gpu.memory_total_bytes is None else format_bytes(gpu.memory_total_bytes),
        _known(gpu.temperature_celsius, "{} C"),
        _known(gpu.power_watts, "{:.0f} W"),
        gpu.model or UNKNOWN,
        "; ".join([word, *gpu.notes]),
    ]
    return Row(texts, look)


def _ranks(top: models.Top, hosts: Hosts) -> Section:
    columns = [
        _figure("RANK"),
        Column("NODE", is_name=True),
        _figure("CPU", 4),
        _figure("MEMORY", 2),
        _figure("GPU", 1),
        _figure("COLLECTIVES", 5),
        _figure("LAG", 3),
        _figure("WAIT", 6),
        Column("NOW"),
    ]
    rows = [_rank(rank, hosts[rank.hostname]) for rank in top.ranks]
    empty = "none; they appear once Ray has placed a run's workers"
    return Section("RANKS", columns, rows, top.rank_count, empty, "rankwatch ranks ID")


def _rank(rank: models.TopRank, host: str) -> Row:
    usage, unknown = rank.usage, UNKNOWN * (rank.state in LIVE)
    now = rank.progress if rank.progress and rank.progress.current else None
    doing = DOING.get(now.activity.name, "") if now else ""
    state = "" if rank.troubles and rank.state in LIVE else rank.state.name.lower()
    texts = [
        rank.run_name,
        str(rank.world_rank),
        host or UNKNOWN,
        percent(usage.cpu_cores) if usage else unknown,
        format_bytes(usage.rss_bytes) if usage else unknown,
        _known(usage.gpus[0].utilization_percent, "{}%") if usage and usage.gpus else unknown,
        pace(now.collective_count, now.collectives_per_second) if now else unknown,
        lag(now) if now else unknown,
        percent(now.shares.waiting if now.shares else None) if now else unknown,
        "; ".join(filter(None, [*rank.troubles, doing or state])),
    ]
    return Row(texts, Look.BAD if rank.troubles else Look.PLAIN)


def share(used: float | None, total: float | None) -> str:
    return percent(used / total if used is not None and total else None)


def _known(value: float | None, form: str = "{}") -> str:
    return UNKNOWN if value is None else form.format(value)
