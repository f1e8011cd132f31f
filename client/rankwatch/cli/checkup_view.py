"""How the checks before a launch are shown."""

from collections.abc import Iterable, Sequence

import click

from rankwatch import models
from rankwatch_protos.words import clean, plural

LABEL_WIDTH = 10
STATES = {
    models.CheckState.PASSED: ("ok", "green"),
    models.CheckState.SKIPPED: ("skipped", None),
    models.CheckState.UNKNOWN: ("unknown", "yellow"),
    models.CheckState.WARNED: ("warning", "yellow"),
    models.CheckState.FAILED: ("problem", "red"),
}


def warning_lines(findings: Sequence[models.Finding]) -> str:
    """For a launch, which goes ahead whatever was found. Empty if nothing was."""
    return "\n".join(_finding(finding, "warning") for finding in findings)


def checkup_view(checkup: models.Checkup, source: str) -> str:
    """`source` says how the nodes were reached."""
    width = max((len(check.name) for check in checkup.checks), default=0)
    checks = [line for check in checkup.checks for line in _check(check, width)]
    findings = [_finding(f, "problem" if f.fails_job else "warning") for f in checkup.findings]
    parts = [
        f"checked {_scope(checkup)}, {clean(source)}",
        "\n".join(checks),
        *findings,
        _total(checkup),
    ]
    return "\n\n".join(filter(None, parts))


def _scope(checkup: models.Checkup) -> str:
    rays = plural(checkup.ray_node_count, "Ray node") if checkup.ray_node_count else "no Ray"
    if checkup.local:
        return f"only this machine ({clean(', '.join(checkup.hostnames))}, with {rays})"
    if not checkup.hostnames:
        return "no node"
    return f"{plural(len(checkup.hostnames), 'node')} with {rays}"


def _check(check: models.Check, width: int) -> list[str]:
    word, colour = STATES.get(check.state, STATES[models.CheckState.UNKNOWN])
    texts = [check.details] if check.details else []
    texts += [f"not seen: {blind_spot}" for blind_spot in check.blind_spots]
    first, *rest = [" ".join(clean(text).split()) for text in texts] or [""]
    head = f"  {click.style(word.ljust(7), fg=colour)}  {clean(check.name).ljust(width)}  {first}"
    return [head.rstrip(), *(" " * (width + 13) + text for text in rest)]


def _finding(finding: models.Finding, word: str) -> str:
    label = click.style(f"{word}:", fg="red" if word == "problem" else "yellow", bold=True)
    lines = [f"{label} {clean(finding.summary)}"]
    lines += _field("evidence", (evidence.text for evidence in finding.evidence))
    return "\n".join(lines + _field("try", finding.advice))


def _total(checkup: models.Checkup) -> str:
    problems = sum(finding.fails_job for finding in checkup.findings)
    warnings = len(checkup.findings) - problems
    counts = [f"{plural(problems, 'problem')} that would fail a job"] if problems else []
    counts += [plural(warnings, "warning")] if warnings else []
    total = ", and ".join(counts) or "no problem found"
    if unknown := sum(bool(check.blind_spots) for check in checkup.checks):
        total += f"; {plural(unknown, 'check')} could not be made in full"
    return total


def _field(label: str, texts: Iterable[str]) -> list[str]:
    lines = [line for text in texts for line in clean(text).rstrip().splitlines()]
    first = click.style(label.ljust(LABEL_WIDTH), dim=True)
    return [f"  {' ' * LABEL_WIDTH if i else first}{line}" for i, line in enumerate(lines)]
