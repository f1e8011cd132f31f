"""How actions and quarantines are shown."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.text import Cell, clock, table
from rankwatch.convert import to_proto
from rankwatch.models import ActionKind
from rankwatch_protos.v1.recovery_pb2 import Action
from rankwatch_protos.wording.actions import describe_action
from rankwatch_protos.wording.nodes import quarantined_by
from rankwatch_protos.wording.text import clean

SHOWN_IN_A_VERDICT = 5


def action_line(action: models.Action) -> str:
    return describe_action(to_proto(Action, action))


def action_lines(job: models.Job | None) -> list[str]:
    """The reason is left out where the job's own verdict gives it."""
    if job is None:
        return []
    lines = []
    for action in job.actions[-SHOWN_IN_A_VERDICT:]:
        is_news = action.job_id != job.id or action.kind is ActionKind.QUARANTINE
        reason = f": {clean(action.reason)}" * is_news
        lines.append(f"{clock(action.create_time)} {action_line(action)}{reason}")
    if len(job.actions) > SHOWN_IN_A_VERDICT:
        lines.append(f"(`rankwatch actions {clean(job.id)}` shows the earlier ones)")
    return lines


def actions_table(actions: Sequence[models.Action]) -> str:
    rows: list[list[Cell]] = [
        [
            clock(action.create_time),
            action.kind,
            action.state,
            action.requested_by,
            action.job_id,
            action.attempt or "",
            action.hostname,
            action.relaunched_as,
            action.details,
            action.reason,
        ]
        for action in actions
    ]
    headings = ["TIME", "ACTION", "STATE", "BY", "JOB", "ATTEMPT", "NODE", "NEW JOB"]
    return table([*headings, "DETAILS", "REASON"], rows)


def name_of(quarantine: models.Quarantine) -> str:
    part = f"Ray node {quarantine.ray_node_id[:8]} on " * bool(quarantine.ray_node_id)
    return part + quarantine.hostname


def quarantines_table(quarantines: Sequence[models.Quarantine]) -> str:
    rows: list[list[Cell]] = [
        [
            each.hostname,
            each.ray_node_id[:8] or "all",
            clock(each.create_time),
            quarantined_by(each),
            each.reason,
        ]
        for each in quarantines
    ]
    return table(["NODE", "RAY NODE", "SINCE", "BY", "REASON"], rows)
