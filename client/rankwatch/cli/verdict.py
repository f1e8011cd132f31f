"""How a diagnosis is shown."""

import itertools
from collections.abc import Iterable

import click

from rankwatch import models
from rankwatch.cli.action_view import action_lines
from rankwatch.cli.pace_view import goodput_line
from rankwatch.cli.tables import outside_note, role
from rankwatch.cli.text import clock, coloured, span
from rankwatch.convert import from_proto, to_proto
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.standing import add_standing
from rankwatch_protos.wording.text import clean, metrics_line
from rankwatch_protos.wording.tracebacks import last_lines

LABEL_WIDTH = 10


def verdict_view(diagnosis: models.Diagnosis, *, whole_traceback: bool = False) -> str:
    if not (diagnosis.state or diagnosis.headline):  # It is from an older server.
        diagnosis = from_proto(models.Diagnosis, add_standing(to_proto(Diagnosis, diagnosis)))
    job, run = diagnosis.job, diagnosis.run
    subject = job if diagnosis.about_job else run
    if subject is None:
        return _log_view(diagnosis, whole_traceback)
    failures = list(diagnosis.failures)
    if failures and failures[0].id == diagnosis.current_failure_id:
        lines = [_failed_line(diagnosis.state, diagnosis.headline)]
        failed = run if run and failures[0].run_id else subject
        lines += _failure(failures.pop(0), failed, whole_traceback)
    else:
        since = f", after {span(diagnosis.well_since_time)}" if diagnosis.well_since_time else ""
        lines = [f"{coloured(clean(diagnosis.state))}  {clean(diagnosis.headline)}{since}"]
        if run and run.state.name != subject.state.name:
            own = run.state_details * (run.state_details != subject.state_details)
            lines += field_lines("run", [f"{run.state.name}  {own}"])
        lines += field_lines("try", run.wait_advice if run else ())
    if run and run.latest_report:
        report = run.latest_report
        lines += field_lines(
            "reported", [f"{metrics_line(report.metrics)} (report {report.number})"]
        )
    if run and run.latest_checkpoint_path:
        lines += field_lines("saved", [run.latest_checkpoint_path])
    if run and run.goodput and run.goodput.training_seconds:
        lines += field_lines("goodput", [goodput_line(run.goodput)])
    if job and job.stopped_by:
        lines += field_lines("stopped", [f"by {job.stopped_by}"])
    lines += field_lines("action", action_lines(job))
    lines += field_lines("then", (f.summary for f in failures if not f.run_id))
    lines += field_lines("earlier", _earlier([failure for failure in failures if failure.run_id]))
    if run and run.outside:
        lines += field_lines("note", [outside_note(run.outside)])
    return "\n".join(lines + _findings(diagnosis))


def attempt_view(failure: models.Failure, run: models.Run, *, whole_traceback: bool = False) -> str:
    headline = _failed_line("FAILED", failure.summary)
    return "\n".join([headline, *_failure(failure, run, whole_traceback)])


def _failed_line(state: str, headline: str) -> str:
    return f"{coloured(clean(state))}  {click.style(clean(headline), bold=True)}"


def _earlier(failures: list[models.Failure]) -> list[str]:
    """A failure that repeats is one line."""
    lines = []
    for summary, group in itertools.groupby(failures, key=lambda failure: failure.summary):
        numbers = [failure.attempt for failure in group if failure.attempt]
        which = f"attempts {min(numbers)}-{max(numbers)}: " if len(numbers) > 1 else ""
        lines.append((f"attempt {numbers[0]}: " if len(numbers) == 1 else which) + summary)
    if any(failure.attempt for failure in failures):
        lines.append("(`rankwatch why ID --attempt N` shows one in full)")
    return lines


def _log_view(diagnosis: models.Diagnosis, whole_traceback: bool) -> str:
    """A saved log has no job and no run."""
    if not diagnosis.failures:
        return "\n".join([clean(diagnosis.headline), *_findings(diagnosis)])
    failure, *earlier = diagnosis.failures
    lines = [_failed_line(diagnosis.state, diagnosis.headline)]
    lines += _failure(failure, None, whole_traceback)
    lines += field_lines("earlier", (each.summary for each in earlier))
    return "\n".join(lines + _findings(diagnosis))


def _findings(diagnosis: models.Diagnosis) -> list[str]:
    lines = []
    for finding in diagnosis.findings:
        if finding.kind in diagnosis.superseded_kinds:
            continue
        if finding.kind in diagnosis.warned_kinds:
            lines += field_lines("warned", [finding.summary])
            continue
        lines += field_lines("note", [finding.summary])
        lines += field_lines("evidence", (evidence.text for evidence in finding.evidence))
        lines += field_lines("try", finding.advice)
    return lines


def _failure(
    failure: models.Failure, subject: models.Job | models.Run | None, whole_traceback: bool
) -> list[str]:
    moment = failure.occur_time or failure.detect_time
    process = f"{role(failure.role)} pid {failure.pid}".lstrip() if failure.pid else ""
    gpus = f"GPU {'+'.join(failure.gpu_ids)}" if failure.gpu_ids else ""
    where = [
        ", ".join(filter(None, [failure.hostname, process, gpus])),
        f"attempt {failure.attempt}" if failure.attempt else "",
        f"{clock(moment)}, after {span(subject.create_time, moment)}" if subject else "",
    ]
    lines = field_lines(
        "cause", [f"{failure.cause.name}, {failure.confidence.name.lower()} confidence"]
    )
    lines += field_lines("where", [" · ".join(filter(None, where))])
    lines += field_lines("evidence", (evidence.text for evidence in failure.evidence))
    if failure.traceback:
        lines += field_lines(
            "traceback", [failure.traceback if whole_traceback else _short(failure.traceback)]
        )
    if failure.victim_ranks:
        lines += field_lines(
            "victims",
            [
                f"{name_ranks(failure.victim_ranks)}, through no fault of "
                + ("its own" if len(failure.victim_ranks) == 1 else "their own")
            ],
        )
    of_daemon = failure.role in (models.ProcessRole.GCS, models.ProcessRole.RAYLET)
    lines += field_lines("not seen", failure.blind_spots)
    lines += field_lines("try", failure.advice)
    return lines + field_lines("log", [_log_command(failure)] if subject and not of_daemon else [])


def _log_command(failure: models.Failure) -> str:
    if failure.culprit_ranks and failure.attempt:
        which = f"--rank {failure.culprit_ranks[0]} --attempt {failure.attempt}"
        return f"rankwatch logs {failure.run_id[:8]} {which}"
    if failure.run_id and (failure.role is not models.ProcessRole.DRIVER or not failure.job_id):
        return f"rankwatch logs {failure.run_id[:8]} --controller"
    return f"rankwatch logs {failure.job_id}"


def _short(traceback: str) -> str:
    omitted, lines = last_lines(traceback)
    note = [f"({omitted} lines before these: --full shows them)"] if omitted else []
    return "\n".join([*note, *lines])


def field_lines(label: str, texts: Iterable[str]) -> list[str]:
    lines = [line for text in texts for line in clean(text).rstrip().splitlines()]
    first = click.style(label.ljust(LABEL_WIDTH), dim=True)
    return [f"  {' ' * LABEL_WIDTH if i else first}{line}" for i, line in enumerate(lines)]
