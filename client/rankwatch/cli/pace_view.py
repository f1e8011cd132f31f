"""How ranks' progress and a run's goodput are shown."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.text import UNKNOWN, Cell, table
from rankwatch_protos.wording.goodput import goodput_parts
from rankwatch_protos.wording.progress import DOING, rate_of
from rankwatch_protos.wording.text import duration, plural

HEADINGS = ["RANK", "COLLECTIVES", "REPORTS", "LAG", "WAIT", "LOAD", "REPORT", "SAVE", "NOW"]


def pace_view(run: models.Run, workers: Sequence[models.Worker]) -> str:
    known = [worker.progress for worker in workers if worker.progress]
    if known:
        reports = any(progress.report_count for progress in known)
        lines = [table(HEADINGS, [_row(worker, reports) for worker in workers])]
        if not any(progress.current for progress in known):
            lines.append(
                "as last known, to about a second; rates and shares are of the whole attempt"
            )
    else:
        lines = ["progress is unknown: no word of it has come from these ranks"]
    if run.goodput:
        lines.append(f"goodput {goodput_line(run.goodput)}")
    return "\n".join(lines)


def goodput_share(goodput: models.Goodput | None) -> str:
    return percent(goodput.share if goodput else None)


def goodput_line(goodput: models.Goodput) -> str:
    """Such as "81% of 10m00s: 8m06s training, 12s pending, 1m42s redone"."""
    parts = goodput_parts(goodput)
    listed = ", ".join(f"{duration(took)} {name}" for name, took in parts.items() if round(took))
    whole = f"{goodput_share(goodput)} of {duration(goodput.total_seconds)}"
    return f"{whole}: {listed}" if listed else whole


def _row(worker: models.Worker, reports: bool) -> list[Cell]:
    """A column that does not apply is left empty, so that the table drops it."""
    progress, is_live = worker.progress, worker.state is models.WorkerState.RUNNING
    rank = UNKNOWN if worker.world_rank is None else worker.world_rank
    now = UNKNOWN * is_live
    if progress is None:
        of_reports = UNKNOWN * reports
        return [rank, UNKNOWN, of_reports, UNKNOWN, UNKNOWN, UNKNOWN, of_reports, UNKNOWN, now]
    shares = progress.shares
    return [
        rank,
        pace(progress.collective_count, progress.collectives_per_second),
        pace(progress.report_count, progress.reports_per_second) * reports,
        lag(progress),
        percent(shares.waiting if shares else None),
        percent(shares.loading if shares else None),
        percent(shares.reporting if shares else None) * reports,
        percent(shares.checkpointing if shares else None),
        DOING.get(progress.activity.name, now),
    ]


def pace(count: int | None, rate: float | None) -> str:
    if not count:
        return UNKNOWN if count is None else "0"
    if rate is None:
        return f"{count} ({UNKNOWN}/s)"
    return f"{count} ({rate_of(rate)})"


def lag(progress: models.Progress) -> str:
    if progress.report_lag and not progress.collective_lag:
        return plural(progress.report_lag, "report")
    return UNKNOWN if progress.collective_lag is None else str(progress.collective_lag)


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"
