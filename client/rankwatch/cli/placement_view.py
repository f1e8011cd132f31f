"""How a placement is shown: the request, the grant and the use, then what to make of them."""

import shutil
import textwrap
from collections.abc import Iterable

import click

from rankwatch import models
from rankwatch.cli.placement_tables import placement_tables
from rankwatch.cli.tables import SHORT_ID
from rankwatch.cli.text import coloured
from rankwatch.convert import to_proto
from rankwatch_protos.v1.placement_pb2 import Placement
from rankwatch_protos.wording.placements import overview
from rankwatch_protos.wording.text import clean

LABEL_WIDTH = 11
WIDEST = 100


def placement_view(placement: models.Placement, *, everything: bool = False) -> str:
    lines = [_title(placement)]
    lines += _field("status", [placement.state_details])
    for label, text in overview(to_proto(Placement, placement)).items():
        lines += _field(label, [text])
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
