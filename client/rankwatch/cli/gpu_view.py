"""How GPUs' health and faults are shown. A GPU that can't be read is never shown as healthy."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.text import UNKNOWN, Cell, clock, span, table
from rankwatch_protos.wording.nodes import fault_label, is_fault_of, reading_notes
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.text import clean
from rankwatch_protos.wording.units import format_bytes

HEALTH = [
    "NODE",
    "GPU",
    "HEALTH",
    "MODEL",
    "ECC",
    "REMAPPED",
    "NVLINKS",
    "CLOCK",
    "UUID",
    "DETAILS",
]
HISTORY = ["BEGAN", "LASTED", "COUNT", "BLAME", "RANKS", "FAULT"]
HOSTS_SHOWN = 3
ADVISED = 5


def health_view(
    nodes: Sequence[models.Node],
    open_faults: Sequence[models.GpuFault],
    *,
    uuid: str,
    unhealthy_only: bool,
) -> str:
    by_node: dict[str, list[models.GpuFault]] = {}
    for fault in open_faults:
        by_node.setdefault(fault.node_id, []).append(fault)
    rows, parts = [], []
    for node in nodes:
        for gpu in (gpu for gpu in node.gpus if gpu.uuid.lower().startswith(uuid.lower())):
            faults = [fault for fault in by_node.get(node.id, ()) if _concerns(fault, gpu)]
            if faults or not unhealthy_only:
                rows.append(_gpu_row(node, gpu, faults))
                parts += _mig_rows(node, gpu)
    views = [
        table(HEALTH, rows) if rows else "",
        table(["NODE", "GPU", "MIG DEVICE", "MEMORY", "PIDS", "UUID"], parts) if parts else "",
        "" if uuid or unhealthy_only else _notes(nodes),
    ]
    return "\n\n".join(filter(None, views))


def faults_view(faults: Sequence[models.GpuFault]) -> str:
    """With advice for those that are open, or else for the latest."""
    advised = [fault for fault in faults if fault.end_time is None][:ADVISED] or faults[:1]
    notes = [
        "\n".join([fault.summary, *(f"  try  {line}" for line in fault.advice)])
        for fault in advised
    ]
    return "\n\n".join([table(HISTORY, [_fault_row(f) for f in faults]), clean("\n".join(notes))])


def _concerns(fault: models.GpuFault, gpu: models.Gpu) -> bool:
    return is_fault_of(gpu.uuid, gpu.index, fault.uuid, fault.index)


def _gpu_row(node: models.Node, gpu: models.Gpu, faults: Sequence[models.GpuFault]) -> list[Cell]:
    details = [fault_label(fault.kind.name, fault.xid) for fault in faults]
    is_current = node.state is models.NodeState.ONLINE
    is_read = is_current and gpu.state is models.GpuState.ANSWERING
    if not is_current:
        details.append(f"its node was last heard {span(node.last_seen_time)} ago")
    else:
        state = gpu.state.name if gpu.state.value else ""
        throttles = [reason.name for reason in gpu.throttling.reasons] if gpu.throttling else []
        details += reading_notes(state, throttles, gpu.errors, has_faults=bool(faults))
    return [
        node.hostname,
        UNKNOWN if gpu.index is None else gpu.index,
        "UNHEALTHY" if faults else "OK" if is_read else UNKNOWN,
        gpu.model or UNKNOWN,
        *(_readings(gpu) if is_read else [UNKNOWN] * 4),
        gpu.uuid or UNKNOWN,
        "; ".join(details),
    ]


def _readings(gpu: models.Gpu) -> list[Cell]:
    rows, speed = gpu.row_remapping, gpu.throttling
    return [
        UNKNOWN if gpu.uncorrected_ecc_count is None else gpu.uncorrected_ecc_count,
        rows.correctable_count + rows.uncorrectable_count if rows else UNKNOWN,
        f"{sum(link.active for link in gpu.nvlinks)} / {len(gpu.nvlinks)} up" * bool(gpu.nvlinks),
        f"{speed.clock_megahertz} / {speed.max_clock_megahertz or UNKNOWN} MHz"
        if speed and speed.clock_megahertz is not None
        else UNKNOWN,
    ]


def _mig_rows(node: models.Node, gpu: models.Gpu) -> list[list[Cell]]:
    def pid(process: models.GpuProcess) -> str:
        return UNKNOWN if process.local_pid is None else str(process.local_pid)

    is_current = node.state is models.NodeState.ONLINE
    return [
        [
            node.hostname,
            UNKNOWN if gpu.index is None else gpu.index,
            part.model or UNKNOWN,
            _memory(part) if is_current else UNKNOWN,
            ",".join(map(pid, part.processes)) if is_current else UNKNOWN,
            part.uuid,
        ]
        for part in gpu.mig_devices
    ]


def _memory(part: models.MigDevice) -> str:
    used, total = part.memory_used_bytes, part.memory_total_bytes
    return (
        UNKNOWN
        if used is None or total is None
        else f"{format_bytes(used)} / {format_bytes(total)}"
    )


def _notes(nodes: Sequence[models.Node]) -> str:
    hosts_by_note: dict[str, list[str]] = {}
    for node in nodes:
        is_current = node.state is models.NodeState.ONLINE
        if is_current and node.gpu_error:
            hosts_by_note.setdefault(node.gpu_error, []).append(node.hostname)
        elif not node.gpus:
            note = "no GPUs" if is_current else "not heard, so its GPUs are unknown"
            hosts_by_note.setdefault(note, []).append(node.hostname)
    return "\n".join(
        clean(", ".join(hosts[:HOSTS_SHOWN]))
        + f" and {len(hosts) - HOSTS_SHOWN} more" * (len(hosts) > HOSTS_SHOWN)
        + f": {clean(note)}"
        for note, hosts in hosts_by_note.items()
    )


def _fault_row(fault: models.GpuFault) -> list[Cell]:
    lasted = "OPEN" if fault.end_time is None else span(fault.start_time, fault.end_time)
    ranks = ""
    if fault.affected:
        latest, more = fault.affected[-1], len(fault.affected) - 1
        ranks = f"{name_ranks(latest.ranks)} of {latest.run_name or latest.run_id[:8]}"
        ranks += f", attempt {latest.attempt}" * (latest.attempt > 1) + f" (+{more})" * bool(more)
    return [
        clock(fault.start_time),
        "" if fault.end_time == fault.last_time else lasted,
        fault.count,
        fault.blame if fault.blame.value else UNKNOWN,
        ranks,
        fault.summary,
    ]
