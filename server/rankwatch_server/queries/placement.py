"""A run's placement."""

import sqlite3
from collections.abc import Mapping

from rankwatch_protos.v1.failure_pb2 import CAUSE_OOM_KILLED, CAUSE_RAY_MEMORY_KILL, Failure
from rankwatch_protos.v1.placement_pb2 import Placement
from rankwatch_protos.v1.records_pb2 import AttemptRecord, JobRecord, RunRecord, WorkerRecord
from rankwatch_protos.v1.run_service_pb2 import GetPlacementRequest
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.placement.use.view import describe_placement
from rankwatch_server.queries.history import attempt_number
from rankwatch_server.queries.paging import Select
from rankwatch_server.queries.references import resolve
from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import load
from rankwatch_server.tracking.tracker import Tracker

Gauges = Mapping[tuple[str, int], Gauge]


async def get_placement(db: Database, tracker: Tracker, request: GetPlacementRequest) -> Placement:
    gauges = {
        (tracked.record.run.id, number): attempt.watch.gauge
        for tracked in tracker.unsettled_runs()
        for number, attempt in tracked.attempts.items()
        if attempt.watch is not None
    }
    # A large run's reply takes too long to build on the event loop. Gauges are only looked at.
    placement = await db.read(lambda connection: _placement(connection, request, gauges))
    if request.with_progress and (key := (placement.run_id, placement.attempt)) in gauges:
        for place in placement.workers:
            if progress := tracker.pace.progress(*key, place.world_rank):
                place.progress.CopyFrom(progress)
    return placement


def _placement(db: sqlite3.Connection, request: GetPlacementRequest, gauges: Gauges) -> Placement:
    target = resolve(db, request.run_id)
    number = attempt_number(target, request.attempt if request.HasField("attempt") else None)
    key = target.run.id if target.run else "", number
    runs = load(db, RunRecord, "SELECT body FROM runs WHERE id = ?", key[0])
    query = "SELECT body FROM attempts WHERE run_id = ? AND number = ?"
    attempts = load(db, AttemptRecord, query, *key)
    query = "SELECT body FROM workers WHERE run_id = ? AND attempt = ? ORDER BY rank"
    case = Case(
        JobRecord(job=target.job),
        next(iter(runs), RunRecord()),
        next(iter(attempts), AttemptRecord()),
        load(db, WorkerRecord, query, *key),
    )
    kills = Select("failures").where("run_id = ?", key[0])
    kills.among("cause", (CAUSE_OOM_KILLED, CAUSE_RAY_MEMORY_KILL))
    ran_out = bool(runs and kills.first(db, Failure, "position", 1)) or any(
        death.exit.oom_kill_count for record in case.workers for death in record.child_deaths
    )
    placement = describe_placement(case, gauges.get(key), ran_out_of_memory=ran_out)
    if request.with_progress:
        for place, record in zip(placement.workers, case.workers, strict=True):
            if record.HasField("progress"):
                place.progress.CopyFrom(record.progress)
    return placement
