"""What a node or a worker has used over time, from the stored blocks and those still in memory."""

import itertools
import math
import sqlite3
from bisect import bisect_left
from collections.abc import Iterator, Mapping

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import run_pb2
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, Node
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_service_pb2 import GetWorkerTimelinesRequest
from rankwatch_protos.v1.timeline_pb2 import Timelines
from rankwatch_server.diagnosis.gpu_devices import name_gpu
from rankwatch_server.errors import InvalidArgument, NotFound
from rankwatch_server.queries.history import attempt_number
from rankwatch_server.queries.references import resolve
from rankwatch_server.queries.thinning import Points, thinned
from rankwatch_server.store.blocks import Block, Column, join
from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import load
from rankwatch_server.store.samples import Subject, load_blocks
from rankwatch_server.tracking.samples.recorder import Recorder

UNDER_WAY = (run_pb2.WORKER_STATE_STARTING, run_pb2.WORKER_STATE_RUNNING)


async def of_node(db: Database, recorder: Recorder, node: Node, last_seconds: float) -> Timelines:
    names = {gpu.uuid: name_gpu(gpu) for gpu in node.gpus if gpu.uuid}
    is_live = node.state != NODE_STATE_LOST
    return await _read(db, recorder, Subject(node_id=node.id), last_seconds, is_live, names)


async def of_worker(
    db: Database, recorder: Recorder, request: GetWorkerTimelinesRequest
) -> Timelines:
    worker = await db.read(lambda db: _find_worker(db, request))
    subject = Subject(worker.run_id, worker.attempt, worker.world_rank)
    return await _read(db, recorder, subject, request.last_seconds, worker.state in UNDER_WAY, {})


def _find_worker(db: sqlite3.Connection, request: GetWorkerTimelinesRequest) -> run_pb2.Worker:
    target = resolve(db, request.run_id)
    run = target.require_run()
    attempt = attempt_number(target, request.attempt if request.HasField("attempt") else None)
    query = "SELECT body FROM workers WHERE run_id = ? AND attempt = ? AND rank = ?"
    if not (records := load(db, WorkerRecord, query, run.id, attempt, request.rank)):
        raise NotFound(f"rank: attempt {attempt} of run {run.name} has no rank {request.rank}")
    return records[0].worker


async def _read(
    db: Database,
    recorder: Recorder,
    subject: Subject,
    last_seconds: float,
    is_live: bool,
    gpu_names: Mapping[str, str],
) -> Timelines:
    if not last_seconds >= 0:
        raise InvalidArgument(f"last_seconds: must be 0 or more, not {last_seconds:g}")
    # Memory is read first, so that a block which is stored meanwhile is seen twice, not missed.
    unstored = recorder.unstored(subject)
    until = now().ToMilliseconds() if is_live else 0

    def query(db: sqlite3.Connection) -> Timelines:
        stored = load_blocks(db, subject)
        newest = stored[-1].times[-1] if stored else -1
        blocks = stored + [block for block in unstored if block.times[0] > newest]
        return _cut(join(blocks), until, last_seconds, gpu_names) if blocks else Timelines()

    return await db.read(query)


def _cut(block: Block, until: int, last_seconds: float, gpu_names: Mapping[str, str]) -> Timelines:
    end = max(until, *block.times)
    start = max(min(block.times), end - (last_seconds or math.inf) * 1000)
    seconds = [time / 1000 for time in block.times]
    order = {uuid: index for index, uuid in enumerate(gpu_names)}
    reply = Timelines()
    for column in sorted(block.values, key=lambda c: (c.measure, order.get(c.gpu_uuid, math.inf))):
        if line := list(_known(block, column, seconds, start)):
            reply.timelines.add(
                measure=column.measure,
                name=gpu_names.get(column.gpu_uuid, column.gpu_uuid),
                gpu_uuid=column.gpu_uuid,
                limit=block.limits[column] or None,
                stretches=thinned(line),
            )
    if reply.timelines:
        reply.start_time.FromMilliseconds(int(start))
        reply.end_time.FromMilliseconds(end)
    return reply


def _known(block: Block, column: Column, seconds: list[float], since: float) -> Iterator[Points]:
    values = block.values[column]
    for first, stop in block.stretches():
        start = bisect_left(block.times, since, first, stop)
        for is_known, run in itertools.groupby(values[start:stop], math.isfinite):
            known = list(run)
            if is_known:
                yield Points(seconds[start : start + len(known)], known)
            start += len(known)
