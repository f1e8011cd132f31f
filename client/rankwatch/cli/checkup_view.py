"""How the checks before a launch are shown."""

from collections.abc import Iterable, Sequence

import click

from rankwatch import models
from rankwatch.convert import to_proto
from rankwatch_protos.v1.checkup_pb2 import Checkup
from rankwatch_protos.wording.nodes import CHECK_WORDS, checkup_scope, checkup_total
from rankwatch_protos.wording.text import clean

LABEL_WIDTH = 10
COLOURS = {"ok": "green", "unknown": "yellow", "warning": "yellow", "problem": "red"}


def warning_lines(findings: Sequence[models.Finding]) -> str:
    """For a launch, which goes ahead whatever was found. Empty if nothing was."""
    return "\n".join(_finding(finding, "warning") for finding in findings)


def checkup_view(checkup: models.Checkup, source: str) -> str:
    """`source` says how the nodes were reached."""
    width = max((len(check.name) for check in checkup.checks), default=0)
    checks = [line for check in checkup.checks for line in _check(check, width)]
    findings = [_finding(f, "problem" if f.fails_job else "warning") for f in checkup.findings]
    message = to_proto(Checkup, checkup)
    parts = [
        f"checked {checkup_scope(message)}, {clean(source)}",
        "\n".join(checks),
        *findings,
        checkup_total(message),
    ]
    return "\n\n".join(filter(None, parts))


def _check(check: models.Check, width: int) -> list[str]:
    word = CHECK_WORDS.get(check.state.name, "unknown")
    colour = COLOURS.get(word)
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


def _field(label: str, texts: Iterable[str]) -> list[str]:
    lines = [line for text in texts for line in clean(text).rstrip().splitlines()]
    first = click.style(label.ljust(LABEL_WIDTH), dim=True)
    return [f"  {' ' * LABEL_WIDTH if i else first}{line}" for i, line in enumerate(lines)]
