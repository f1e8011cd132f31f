"""A window on a run's attempts, its latest checkpoints, and what the server did."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_protos.v1.job_pb2 import Job
from rankwatch_protos.v1.run_pb2 import Attempt, Run
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import Calls

ATTEMPTS_SHOWN = 8
CHECKPOINTS_SHOWN = 5
ACTIONS_SHOWN = 20
RUNS_SHOWN = 20


@dataclass(frozen=True)
class Timeline:
    attempts: Sequence[Attempt]
    shown: int
    """The attempt that the rest of the page is about."""
    newer: int | None
    older: int | None
    """The highest number in the next window, each way."""


async def timeline(calls: Calls, run: Run, shown: int, until: int | None) -> Timeline:
    """The window that begins at `until`, or else the one that holds `shown`."""
    count = run.attempt_count
    top = min(count, until or shown + (count - shown) % ATTEMPTS_SHOWN)
    wanted = pb.ListAttemptsRequest(run_id=run.id, max_number=top, page_size=ATTEMPTS_SHOWN)
    page = await calls.ask(RunService.ListAttempts, wanted)
    return Timeline(
        page.attempts,
        shown,
        newer=min(count, top + ATTEMPTS_SHOWN) if top < count else None,
        older=page.attempts[-1].number - 1 if page.next_page_token else None,
    )


async def checkpoints(calls: Calls, run: Run) -> pb.ListReportsResponse:
    wanted = pb.ListReportsRequest(
        run_id=run.id, checkpoints_only=True, newest_first=True, page_size=CHECKPOINTS_SHOWN
    )
    return await calls.ask(RunService.ListReports, wanted)


async def actions(calls: Calls, job: Job) -> pb.ListActionsResponse:
    wanted = pb.ListActionsRequest(run_id=job.id, page_size=ACTIONS_SHOWN)
    return await calls.ask(RunService.ListActions, wanted)


async def runs_of(calls: Calls, job: Job) -> pb.ListRunsResponse:
    wanted = pb.ListRunsRequest(job_id=job.id, page_size=RUNS_SHOWN)
    return await calls.ask(RunService.ListRuns, wanted)
