"""How a placement is shown: the request, the grant and the use, then what to make of them."""

import shutil
import textwrap
from collections.abc import Iterable

import click

from rankwatch import models
from rankwatch.cli.placement_tables import LIVE, memory_range, placement_tables
from rankwatch.cli.tables import SHORT_ID
from rankwatch.cli.text import coloured
from rankwatch_protos.units import format_bytes
from rankwatch_protos.words import clean, plural

LABEL_WIDTH = 11
WIDEST = 100
ACCELERATOR = "accelerator_type:"


def placement_view(placement: models.Placement, *, everything: bool = False) -> str:
    is_live = placement.attempt_state in LIVE
    lines = [_title(placement)]
    lines += _field("status", [placement.state_details])
    lines += _field("requested", [_request(placement)])
    lines += _field("granted", [_grant(placement)])
    if placement.workers:
        lines += _field("in use", [_use(placement.now, placement)] * is_live)
        lines += _field("at peak", [_use(placement.peak, placement)])
    notes = []
    for finding in placement.findings:
        notes += _field("note", [finding.summary])
        notes += _field("evidence", (evidence.text for evidence in finding.evidence))
        notes += _field("try", finding.advice)
    parts = ["\n".join(lines), *placement_tables(placement, everything=everything)]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes), _suggestion(placement)]))


def _title(placement: models.Placement) -> str:
    if not placement.run_id:
        return f"job {clean(placement.job_id)}  {coloured(placement.job_state.name)}  no run"
    is_latest = placement.attempt == placement.attempt_count
    state = placement.run_state if is_latest else placement.attempt_state
    title = f"run {clean(placement.run_name)} ({clean(placement.run_id[:SHORT_ID])})"
    title += f"  {coloured(state.name)}"
    if placement.attempt:
        title += f"  attempt {placement.attempt} of {placement.attempt_count}"
    return title


def _request(placement: models.Placement) -> str:
    if (scaling := placement.requested) is None:
        return "not known" + ": a script asks only when it calls fit()" * (not placement.run_id)
    workers = plural(scaling.workers, "worker")
    if scaling.max_workers and scaling.max_workers > scaling.workers:
        workers = f"{scaling.workers} to {scaling.max_workers} workers"
    each = ", each" * (workers != "1 worker")
    parts = [f"{workers}{each} with {_amounts(scaling.resources_per_worker)}"]
    parts.append(f"strategy {scaling.strategy.name if scaling.strategy.value else 'PACK'}")
    named = scaling.resources_per_worker.custom if scaling.resources_per_worker else ()
    kinds = [name.removeprefix(ACCELERATOR) for name in named if name.startswith(ACCELERATOR)]
    if kind := scaling.accelerator_type or "".join(kinds[:1]):
        parts.append(f"accelerator {kind}")
    if len(scaling.label_selectors) > 1:
        parts.append("a label selector for each")
    elif scaling.label_selectors:
        labels = scaling.label_selectors[0].labels.items()
        parts.append(f"labels {', '.join(f'{name}={value}' for name, value in labels)}")
    return "; ".join(parts)


def _grant(placement: models.Placement) -> str:
    if not placement.workers:
        states = models.RunState if placement.run_id else models.JobState
        state = placement.run_state if placement.run_id else placement.job_state
        goes_on = state in (states.PENDING, states.RUNNING, models.RunState.RESTARTING)
        return "nothing" + " yet" * (goes_on and placement.attempt_state in LIVE)
    count, most = len(placement.workers), placement.requested and placement.requested.max_workers
    workers = f"{count} of at most {most} workers" if most else plural(count, "worker")
    where = f"{workers} on {plural(len(placement.nodes), 'node')}"
    return f"{where}, with {_amounts(placement.granted)} in all" if placement.granted else where


def _amounts(resources: models.Resources | None) -> str:
    if resources is None:
        return "unknown resources"
    counts = {"CPU": resources.cpus, "GPU": resources.gpus}
    parts = [f"{count:g} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    if resources.memory_bytes:
        parts.append(format_bytes(resources.memory_bytes))
    custom = resources.custom.items()
    parts += [f"{count:g} {name}" for name, count in custom if not name.startswith(ACCELERATOR)]
    return ", ".join(parts) or "nothing"


def _use(use: models.ResourceUse | None, placement: models.Placement) -> str:
    if use is None:
        seen = any(worker.peak for worker in placement.workers)
        return f"not known: {'some' if seen else 'the'} workers were not seen by an agent"
    parts = [] if use.cpu_cores is None else [f"{use.cpu_cores:.1f} cores"]
    parts.append(f"{memory_range(use)} of memory")
    if use.busy_gpus is not None:
        parts.append(f"{use.busy_gpus:.1f} GPUs busy")
    if use.gpu_memory_bytes:
        parts.append(f"{format_bytes(use.gpu_memory_bytes)} of GPU memory")
    return ", ".join(parts)


def _suggestion(placement: models.Placement) -> str:
    if (suggestion := placement.suggestion) is None or not placement.workers:
        return ""
    lines = _field("next time", [suggestion.summary])
    lines += _field("because", suggestion.reasons)
    # These are for copying, so they stay whole.
    lines += _field("flags", [suggestion.flags], wrap=False)
    lines += _field("in Python", [suggestion.scaling_config], wrap=False)
    return "\n".join(lines)


def _field(label: str, texts: Iterable[str], *, wrap: bool = True) -> list[str]:
    width = max(40, min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST) - LABEL_WIDTH - 2)
    lines = [line for text in texts for line in clean(text).splitlines()]
    if wrap:
        wrapper = textwrap.TextWrapper(
            width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        lines = [part for line in lines for part in wrapper.wrap(line)]
    first = click.style(label.ljust(LABEL_WIDTH), dim=True)
    return [f"  {' ' * LABEL_WIDTH if i else first}{line}" for i, line in enumerate(lines)]
