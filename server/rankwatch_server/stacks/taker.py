"""Answers the calls for stacks and profiles."""

import sqlite3

from rankwatch_protos.profiles import check_seconds
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2 import GetStacksRequest, TakeProfileRequest
from rankwatch_protos.v1.stacks_pb2 import Profile, Stacks
from rankwatch_server.errors import FailedPrecondition, InvalidArgument, NotFound
from rankwatch_server.links import Links
from rankwatch_server.queries.history import attempt_number
from rankwatch_server.queries.references import resolve
from rankwatch_server.stacks.capture import capture, is_live, out_of_reach
from rankwatch_server.stacks.grouping import SHOWN
from rankwatch_server.stacks.keeper import StallKeeper
from rankwatch_server.stacks.profiles import ProfileFetcher
from rankwatch_server.store.database import Database
from rankwatch_server.tracking.family import TrackedAttempt
from rankwatch_server.tracking.run_state import ENDED
from rankwatch_server.tracking.tracker import Tracker


class StackTaker:
    def __init__(self, db: Database, tracker: Tracker, links: Links) -> None:
        self._db = db
        self._tracker = tracker
        self._links = links
        self._profiles = ProfileFetcher(links)

    async def run(self) -> None:
        """Keeps the stacks of each stall's beginning. It never returns."""
        await StallKeeper(self._tracker, self._links).run()

    async def stacks(self, request: GetStacksRequest) -> Stacks:
        wanted = request.attempt if request.HasField("attempt") else None
        target = await self._db.read(lambda db: resolve(db, request.run_id))
        run, number = target.require_run(), attempt_number(target, wanted)
        if not request.kept and (attempt := self._live(run, number)):
            only = _known_rank(run, attempt, request.rank) if request.HasField("rank") else None
            return await capture(self._links, self._tracker.nodes.by_id, run, attempt, SHOWN, only)
        if kept := await self._db.read(lambda db: _kept(db, run.id, wanted)):
            return kept
        subject = f"run {run.name}" if wanted is None else f"attempt {wanted} of run {run.name}"
        if request.kept:
            raise NotFound(f"{subject} has no stacks kept from a stall")
        if run.state in ENDED or number < run.attempt_count:
            raise NotFound(f"{subject} has ended, and has no stacks kept from a stall")
        raise _no_workers(run)

    async def profile(self, request: TakeProfileRequest) -> Profile:
        if problem := check_seconds(request.seconds):
            raise InvalidArgument(problem)
        run = (await self._db.read(lambda db: resolve(db, request.run_id))).require_run()
        if (attempt := self._live(run, run.attempt_count)) is None:
            raise _no_workers(run)
        if request.HasField("attempt") and request.attempt != run.attempt_count:
            raise FailedPrecondition(
                f"run {run.name} is in attempt {run.attempt_count}, not {request.attempt}"
            )
        rank = _known_rank(run, attempt, request.rank)
        record = attempt.workers.get(rank)
        where = f" on {record.worker.hostname}" if record and record.worker.hostname else ""
        try:
            if (reason := out_of_reach(record, self._tracker.nodes.by_id)) or record is None:
                raise FailedPrecondition(reason)
            taken = await self._profiles.fetch(record.worker, request.seconds, torch=request.torch)
        except FailedPrecondition as error:
            raise FailedPrecondition(f"can't profile rank {rank}{where}: {error}") from None
        taken.run_id, taken.run_name, taken.rank = run.id, run.name, rank
        return taken

    def _live(self, run: Run, number: int) -> TrackedAttempt | None:
        for tracked in self._tracker.unsettled_runs():
            if tracked.record.run.id == run.id and (attempt := tracked.attempts.get(number)):
                return attempt if is_live(tracked, attempt) else None
        return None


def _known_rank(run: Run, attempt: TrackedAttempt, rank: int) -> int:
    size = max(attempt.record.attempt.world_size, len(attempt.workers))
    if rank not in attempt.workers and not 0 <= rank < size:
        has = "only rank 0" if size == 1 else f"ranks 0 to {size - 1}"
        raise NotFound(f"rank: run {run.name} has {has}, not {rank}")
    return rank


def _kept(db: sqlite3.Connection, run_id: str, number: int | None) -> Stacks | None:
    query = (
        "SELECT body FROM attempts WHERE run_id = ? AND number = coalesce(?, number) "
        "ORDER BY number DESC"
    )
    bodies = db.execute(query, (run_id, number)).fetchall()
    every = (AttemptRecord.FromString(body).stall_stacks for (body,) in bodies)
    return next((stacks for stacks in every if stacks.run_id), None)


def _no_workers(run: Run) -> FailedPrecondition:
    if run.state in ENDED:
        return FailedPrecondition(f"run {run.name} has ended")
    why = f": {run.state_details}" if run.state_details else ""
    return FailedPrecondition(f"run {run.name} has no workers now{why}")
