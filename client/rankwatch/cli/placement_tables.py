"""The tables of a placement: its nodes, its ranks and their GPUs."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import click

from rankwatch import models
from rankwatch.cli.text import UNKNOWN, Cell, table
from rankwatch_protos.groups import LIVE_ATTEMPTS
from rankwatch_protos.wording.placements import RANGE_NOTE, memory_range, pair, telling
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.units import GIB, format_bytes

Row = TypeVar("Row", models.WorkerPlacement, models.NodePlacement)
Form = Callable[[models.ResourceUse], str]

WIDEST = 80
LONGEST_NAME = 20
LONGEST_RANKS = 12
SHORT_RAY_ID = 6


def placement_tables(placement: models.Placement, *, everything: bool) -> list[str]:
    if not placement.workers:
        return []
    nodes: Sequence[models.NodePlacement] = placement.nodes
    workers: Sequence[models.WorkerPlacement] = placement.workers
    names, use = _names(nodes), _Columns(placement.attempt_state.value in LIVE_ATTEMPTS)
    if not everything:
        nodes, workers = telling(nodes, _figure), telling(workers, _figure)
    parts = [_node_table(nodes, names, use), _rank_table(workers, names, use)]
    if any(w.gpu_ids or (w.peak and w.peak.gpu_memory_bytes) for w in placement.workers):
        parts.append(_gpu_table(workers, use))
    notes = []
    if len(workers) < len(placement.workers):
        of_nodes = f" and {len(nodes)} of {len(placement.nodes)} nodes"
        notes.append(
            f"{len(workers)} of {len(placement.workers)} ranks"
            f"{of_nodes * (len(nodes) < len(placement.nodes))}; --all lists the rest.\n"
            "These are the first, the extremes, and two that were not seen, if there are any."
        )
    if any(worker.peak and "-" in _memory(worker.peak) for worker in workers):
        notes.append(RANGE_NOTE)
    if any(worker.peak and _gpu_memory(worker.peak).startswith("<") for worker in workers):
        notes.append("GPU memory after < is the whole GPU's: NVML does not say whose it is.")
    if any(worker.peak and _gpu_memory(worker.peak).endswith("*") for worker in workers):
        notes.append("GPU memory with * is, at least in part, on a GPU other than the rank's own.")
    return [*parts, "\n".join(notes)]


def _memory(use: models.ResourceUse) -> str:
    least = use.memory_bytes
    return UNKNOWN if least is None else memory_range(least, use.summed_memory_bytes)


class _Columns:
    """A figure now and at its peak, or only the peak of an attempt that has ended."""

    def __init__(self, is_live: bool) -> None:
        self.is_live = is_live

    def headings(self, *names: str) -> list[str]:
        pairs = ([name, "PEAK"] if self.is_live else [f"PEAK {name}"] for name in names)
        return [heading for pair in pairs for heading in pair]

    def cells(self, row: Row, *forms: Form) -> list[str]:
        uses = (row.now, row.peak) if self.is_live else (row.peak,)
        return [form(use) if use else UNKNOWN for form in forms for use in uses]


def _node_table(nodes: Sequence[models.NodePlacement], names: dict[str, str], use: _Columns) -> str:
    def row(node: models.NodePlacement) -> list[Cell]:
        ranks = name_ranks(node.ranks).partition(" ")[2].replace(", ", ",")
        return [
            names[node.ray_node_id],
            ranks if len(ranks) <= LONGEST_RANKS else f"{len(node.ranks)} ranks",
            _share(node, "cpus", "{:g}".format, always=True),
            _share(node, "gpus", "{:g}".format),
            _share(node, "memory_bytes", format_bytes),
            *use.cells(node, _cores, _memory),
        ]

    held = ["NODE", "RANKS", "CPUS HELD", "GPUS HELD", "MEMORY HELD"]
    used, rows, split = use.headings("CORES", "MEMORY"), [row(node) for node in nodes], len(held)
    whole = table([*held, *used], rows)
    if max(map(len, click.unstyle(whole).splitlines())) <= WIDEST:
        return whole
    second = table([held[0], *used], [[cells[0], *cells[split:]] for cells in rows])
    return f"{table(held, [cells[:split] for cells in rows])}\n\n{second}"


def _rank_table(
    workers: Sequence[models.WorkerPlacement], names: dict[str, str], use: _Columns
) -> str:
    def row(worker: models.WorkerPlacement) -> list[Cell]:
        steady = worker.steady_cpu_cores
        return [
            worker.world_rank or 0,
            names[worker.ray_node_id],
            *use.cells(worker, _cores),
            "" if steady is None else f"{steady:.1f}",
            *use.cells(worker, _memory),
            (worker.peak and worker.peak.child_count) or "",
        ]

    headings = ["RANK", "NODE", *use.headings("CORES"), "STEADY", *use.headings("MEMORY")]
    return table([*headings, "CHILDREN"], [row(worker) for worker in workers])


def _gpu_table(workers: Sequence[models.WorkerPlacement], use: _Columns) -> str:
    """A rank's figures are for all its GPUs, and stand beside the first."""
    rows: list[list[Cell]] = []
    for worker in workers:
        count = len(worker.gpu_ids) or len(worker.gpu_uuids)
        busy = use.cells(worker, partial(_busy, count=count))
        figures = [*busy, *use.cells(worker, _gpu_memory)]
        uuids = [*worker.gpu_uuids, *[UNKNOWN] * (count - len(worker.gpu_uuids))]
        numbers = ",".join(name for name in worker.gpu_ids if name.isdecimal())
        rows.append(
            [worker.world_rank or 0, numbers, *figures, uuids[0] if uuids else "not granted"]
        )
        rows += [["", "", *[""] * len(figures), uuid] for uuid in uuids[1:]]
    return table(["RANK", "GPU", *use.headings("BUSY", "GiB"), "UUID"], rows)


def _figure(use: models.ResourceUse | None, name: str) -> float | None:
    return getattr(use, name, None)


def _names(nodes: Sequence[models.NodePlacement]) -> dict[str, str]:
    """A long name keeps its end, which is where pods differ. Raylets can share a host."""
    hosts = [_short(node.hostname or node.ip or UNKNOWN) for node in nodes]
    counts = Counter(hosts)
    return {
        node.ray_node_id: host if counts[host] == 1 else f"{host}/{node.ray_node_id[:SHORT_RAY_ID]}"
        for node, host in zip(nodes, hosts, strict=True)
    }


def _short(name: str) -> str:
    if len(name) > LONGEST_NAME and not name[0].isdigit():
        name = name.partition(".")[0]
    return name if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"


def _share(
    node: models.NodePlacement, name: str, form: Callable[[float], str], *, always: bool = False
) -> str:
    """What the run holds, of what the node offers."""
    if node.granted is None:
        return UNKNOWN * always
    held, offered = getattr(node.granted, name), getattr(node.offered, name, None)
    if not held and not always and (name != "gpus" or not offered):
        return ""
    return pair(
        UNKNOWN if held is None else form(held), "/", UNKNOWN if offered is None else form(offered)
    )


def _cores(use: models.ResourceUse) -> str:
    return UNKNOWN if use.cpu_cores is None else f"{use.cpu_cores:.1f}"


def _busy(use: models.ResourceUse, count: int) -> str:
    return UNKNOWN if use.busy_gpus is None else f"{use.busy_gpus / max(1, count):.0%}"


def _gpu_memory(use: models.ResourceUse) -> str:
    own, whole = use.gpu_memory_bytes, use.device_memory_bytes
    if own is not None:
        return f"{own / GIB:.1f}" + "*" * (whole is not None and own > whole + GIB)
    return UNKNOWN if whole is None else f"<{whole / GIB:.1f}"
