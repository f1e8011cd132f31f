"""How actions and quarantines are shown."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.text import Cell, clock, table
from rankwatch.models import ActionKind, ActionState
from rankwatch_protos.words import clean

SHOWN_IN_A_VERDICT = 5
# What is under way or was to be done, and what was done.
WORDS = {
    ActionKind.RESTART: ("restart after attempt {attempt}", "restarted after attempt {attempt}"),
    ActionKind.FAIL: ("end the run in attempt {attempt}", "ended the run in attempt {attempt}"),
    ActionKind.STOP: ("stop the job", "stopped the job"),
    ActionKind.RELAUNCH: ("relaunch the job", "relaunched {job} as {relaunch}"),
    ActionKind.QUARANTINE: ("quarantine {node}", "quarantined {node}"),
    ActionKind.RELEASE: ("release {node}", "released {node}"),
}
OPENINGS = {
    ActionState.PENDING: "about to ",
    ActionState.FAILED: "could not ",
    ActionState.SKIPPED: "did not ",
}


def action_line(action: models.Action) -> str:
    words = WORDS.get(action.kind, (action.kind.name.lower(),) * 2)
    what = words[action.state is ActionState.DONE].format(
        attempt=action.attempt,
        job=action.job_id,
        relaunch=action.relaunched_as,
        node=action.hostname,
    )
    details = f" ({action.details})" * bool(action.details)
    return clean(OPENINGS.get(action.state, "") + what + details)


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
            "the server" if each.automatic else each.created_by or "a user",
            each.reason,
        ]
        for each in quarantines
    ]
    return table(["NODE", "RAY NODE", "SINCE", "BY", "REASON"], rows)
