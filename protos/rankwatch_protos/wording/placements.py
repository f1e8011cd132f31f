"""How a request, its grant and its use are written, in the terminal and on pages alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from rankwatch_protos.groups import LIVE_ATTEMPTS, LIVE_JOBS, LIVE_RUNS
from rankwatch_protos.v1 import job_pb2
from rankwatch_protos.v1.placement_pb2 import Placement, ResourceUse
from rankwatch_protos.wording.nodes import amount_of
from rankwatch_protos.wording.text import plural
from rankwatch_protos.wording.units import format_bytes


class Peaked(Protocol):
    @property
    def peak(self) -> object: ...


Row = TypeVar("Row", bound=Peaked)

ACCELERATOR = "accelerator_type:"
MOST_ROWS = 16
# Children that add less than this are not worth a range.
RANGE_FACTOR = 1.05
RANGE_NOTE = "Memory is a range where children may share pages with their worker."


def overview(placement: Placement) -> dict[str, str]:
    """The request, the grant and the use, each in a line under its label."""
    lines = {"requested": _request(placement), "granted": _grant(placement)}
    if placement.workers:
        if placement.attempt_state in LIVE_ATTEMPTS:
            lines["in use"] = _use(placement.now, placement)
        lines["at peak"] = _use(placement.peak, placement)
    return lines


def amounts_line(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{amount_of(name, amounts[name])} {name}" for name in sorted(amounts))


def memory_range(least: int, summed: int | None) -> str:
    if (summed or 0) <= RANGE_FACTOR * least:
        return format_bytes(least)
    return pair(format_bytes(least), "-", format_bytes(summed or 0))


def pair(first: str, separator: str, second: str) -> str:
    """With the unit once, if they have the same."""
    unit = second.partition(" ")[2]
    return f"{first.removesuffix(f' {unit}')}{separator}{second}"


def telling(rows: Sequence[Row], figure: Callable[[Any, str], float | None]) -> Sequence[Row]:
    """Of too many rows: the first, two that were not seen, and each peak's extremes."""
    if len(rows) <= MOST_ROWS:
        return rows
    peaks = [row.peak for row in rows]
    chosen = {0, *[i for i, peak in enumerate(peaks) if figure(peak, "memory_bytes") is None][:2]}
    for name in ("cpu_cores", "memory_bytes", "busy_gpus", "gpu_memory_bytes"):
        known = {i: value for i, p in enumerate(peaks) if (value := figure(p, name)) is not None}
        ordered = sorted(known, key=known.__getitem__)
        chosen.update(ordered[:1], ordered[-2:])
    return [rows[i] for i in sorted(chosen)]


def _request(placement: Placement) -> str:
    if not placement.HasField("requested"):
        return "not known" + ": a script asks only when it calls fit()" * (not placement.run_id)
    scaling = placement.requested
    workers = plural(scaling.workers, "worker")
    if scaling.max_workers > scaling.workers:
        workers = f"{scaling.workers} to {scaling.max_workers} workers"
    each, resources = ", each" * (workers != "1 worker"), scaling.resources_per_worker
    is_known = scaling.HasField("resources_per_worker")
    parts = [f"{workers}{each} with {amounts_of(resources) if is_known else 'unknown resources'}"]
    parts.append(f"strategy {_strategy(scaling.strategy or job_pb2.PLACEMENT_STRATEGY_PACK)}")
    kinds = [n.removeprefix(ACCELERATOR) for n in resources.custom if n.startswith(ACCELERATOR)]
    if kind := scaling.accelerator_type or min(kinds, default=""):
        parts.append(f"accelerator {kind}")
    if len(scaling.label_selectors) > 1:
        parts.append("a label selector for each")
    elif scaling.label_selectors:
        labels = sorted(scaling.label_selectors[0].labels.items())
        parts.append(f"labels {', '.join(f'{name}={value}' for name, value in labels)}")
    return "; ".join(parts)


def _strategy(strategy: job_pb2.PlacementStrategy.ValueType) -> str:
    """A newer server may send one that has no name here."""
    if strategy not in job_pb2.PlacementStrategy.values():
        return "unknown"
    return job_pb2.PlacementStrategy.Name(strategy).removeprefix("PLACEMENT_STRATEGY_")


def _grant(placement: Placement) -> str:
    if not placement.workers:
        goes_on = (
            placement.run_state in LIVE_RUNS
            if placement.run_id
            else placement.job_state in LIVE_JOBS
        )
        return "nothing" + " yet" * (goes_on and placement.attempt_state in LIVE_ATTEMPTS)
    count, most = len(placement.workers), placement.requested.max_workers
    workers = f"{count} of at most {most} workers" if most else plural(count, "worker")
    where = f"{workers} on {plural(len(placement.nodes), 'node')}"
    if not placement.HasField("granted"):
        return where
    return f"{where}, with {amounts_of(placement.granted)} in all"


def amounts_of(resources: job_pb2.Resources) -> str:
    counts = {"CPU": resources.cpus, "GPU": resources.gpus}
    parts = [f"{count:g} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    if resources.memory_bytes:
        parts.append(format_bytes(resources.memory_bytes))
    custom = sorted(resources.custom.items())
    parts += [f"{count:g} {name}" for name, count in custom if not name.startswith(ACCELERATOR)]
    return ", ".join(parts) or "nothing"


def _use(use: ResourceUse, placement: Placement) -> str:
    if not use.HasField("memory_bytes"):
        seen = any(worker.HasField("peak") for worker in placement.workers)
        return f"not known: {'some' if seen else 'the'} workers were not seen by an agent"
    parts = [f"{use.cpu_cores:.1f} cores"] * use.HasField("cpu_cores")
    parts.append(f"{memory_range(use.memory_bytes, use.summed_memory_bytes)} of memory")
    if use.HasField("busy_gpus"):
        parts.append(f"{use.busy_gpus:.1f} GPUs busy")
    if use.gpu_memory_bytes:
        parts.append(f"{format_bytes(use.gpu_memory_bytes)} of GPU memory")
    return ", ".join(parts)
