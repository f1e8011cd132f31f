"""How nodes are shown. The old sample of a silent node is never shown as current."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.tables import role
from rankwatch.cli.text import UNKNOWN, Cell, span, table
from rankwatch_protos.wording.nodes import culprits_note, growth_note, pressure_note
from rankwatch_protos.wording.text import clean
from rankwatch_protos.wording.units import format_bytes


def nodes_view(nodes: Sequence[models.Node], *, processes: bool = False) -> str:
    current = [node for node in nodes if node.state is models.NodeState.ONLINE]
    headings = [
        "NODE",
        "STATE",
        "CPUS BUSY",
        "MEMORY",
        "/DEV/SHM",
        "DISK FREE",
        "GPUS",
        "RAY",
        "RANKS",
        "DETAILS",
    ]
    parts = [table(headings, [_node_row(node) for node in nodes])]
    if gpus := [_gpu_row(node, gpu) for node in current for gpu in node.gpus]:
        headings = [
            "NODE",
            "GPU",
            "MODEL",
            "MEMORY",
            "BUSY",
            "TEMP",
            "POWER",
            "PIDS",
            "UUID",
            "ERRORS",
        ]
        parts.append(table(headings, gpus))
    if processes and (rows := [row for node in current for row in _process_rows(node)]):
        parts.append(table(["NODE", "PID", "ROLE", "CHILD OF", "CPU", "MEMORY", "NAME"], rows))
    hosts_by_note: dict[str, list[str]] = {}
    for node in current:
        for note in filter(None, (node.gpu_error, *node.blind_spots)):
            hosts_by_note.setdefault(note, []).append(node.hostname)
    notes = [
        clean(f"{', '.join(hosts[:3])}{f' and {len(hosts) - 3} more' * (len(hosts) > 3)}: {note}")
        for note, hosts in hosts_by_note.items()
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def _node_row(node: models.Node) -> list[Cell]:
    if node.state is not models.NodeState.ONLINE:
        heard = (
            f"last heard {span(node.last_seen_time)} ago"
            if node.last_seen_time
            else "no sample yet"
        )
        return [node.hostname, node.state, *[UNKNOWN] * 7, "; ".join([*_record(node), heard])]
    cpu, memory, shm = node.cpu, node.memory, node.shm
    free = [disk.free_bytes for ray_node in node.ray_nodes for disk in ray_node.disks]
    ranks = sum(process.role is models.ProcessRole.WORKER for process in node.processes)
    details = _record(node) + ["the agent lacks access to Ray"] * bool(node.ray_error)
    if memory and memory.source is not models.MemorySource.HOST:
        details.append("memory is a cgroup's limit")
    if memory and memory.pressure and (note := pressure_note(memory.pressure.some_percent)):
        details.append(note)
    for trend in node.memory_trends:
        if trend.memory and (growth := trend.growth_bytes_per_second):
            details.append(growth_note(trend.memory.total_bytes, trend.memory.used_bytes, growth))
    return [
        node.hostname,
        node.state,
        f"{_figure(cpu.used_cores, '{:.1f}')} / {cpu.core_count}" if cpu else UNKNOWN,
        _share(memory.used_bytes, memory.total_bytes) if memory else UNKNOWN,
        _share(shm.used_bytes, shm.total_bytes) if shm else UNKNOWN,
        format_bytes(min(free)) if free else UNKNOWN * bool(node.ray_nodes),
        UNKNOWN if node.gpu_error else len(node.gpus),
        _raylets(node),
        ranks or (UNKNOWN if node.ray_error else 0),
        "; ".join(details),
    ]


def _raylets(node: models.Node) -> str:
    """Those of different clusters are kept apart."""
    by_session: dict[str, list[str]] = {}
    for ray_node in node.ray_nodes:
        by_session.setdefault(ray_node.session_id, []).append("head" if ray_node.head else "worker")
    roles = " + ".join(",".join(roles) for roles in by_session.values())
    none = UNKNOWN if node.ray_error else "none"
    return (roles or none) + f" ({len(by_session)} clusters)" * (len(by_session) > 1)


def _record(node: models.Node) -> list[str]:
    notes = [
        f"Ray node {each.ray_node_id[:8]} " * bool(each.ray_node_id) + f"quarantined: {each.reason}"
        for each in node.quarantines
    ]
    if node.culprits and (note := culprits_note(node.culprits)):
        notes.append(note)
    return notes


def _gpu_row(node: models.Node, gpu: models.Gpu) -> list[Cell]:
    unlisted = not gpu.processes_complete
    return [
        node.hostname,
        _figure(gpu.index, "{}"),
        gpu.model or UNKNOWN,
        _share(gpu.memory_used_bytes, gpu.memory_total_bytes),
        _figure(gpu.utilization_percent, "{}%"),
        _figure(gpu.temperature_celsius, "{} C"),
        f"{_figure(gpu.power_watts, '{:.0f}')} / {_figure(gpu.power_limit_watts, '{:.0f}')} W",
        ",".join(str(process.pid) for process in gpu.processes) or UNKNOWN * unlisted,
        gpu.uuid or UNKNOWN,
        "; ".join(gpu.errors),
    ]


def _process_rows(node: models.Node) -> list[list[Cell]]:
    own_pids = {process.pid: process.container_pid for process in node.processes}
    return [
        [
            node.hostname,
            _pid(process),
            role(process.role),
            own_pids.get(process.owner_pid or 0) or process.owner_pid or "",
            _figure(process.cpu_cores, "{:.0%}"),
            format_bytes(process.rss_bytes),
            process.name,
        ]
        for process in node.processes
    ]


def _pid(process: models.Process) -> Cell:
    return f"{process.container_pid} (host {process.pid})" if process.container_pid else process.pid


def _share(used: int | None, total: int | None) -> str:
    return (
        UNKNOWN
        if used is None or total is None
        else f"{format_bytes(used)} / {format_bytes(total)}"
    )


def _figure(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else form.format(value)
