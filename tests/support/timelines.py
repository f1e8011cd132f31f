"""Gives a scripted run a history."""

import itertools
import time

from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.v1.timeline_pb2 import MEASURE_MEMORY_BYTES
from tests.support.gpus import healthy_gpu, hold
from tests.support.scripted_agent import entry
from tests.support.waiting import wait_for


def report_many(run, metrics):
    """The run's first reports, one a second, up to now."""
    first, events = int(time.time()) - len(metrics), []
    for number, each in enumerate(metrics, 1):
        events.append(entry(run.controller, 1, report={"number": number, "metrics": each}))
        events[-1].entry.entry_time.FromSeconds(first + number)
    run.agents[0].send(*events)


def give_gpu(run, rank):
    gpu, pid = healthy_gpu(0), run.workers[rank].pid
    hold(gpu, pid)
    run.agent_of(rank).sample.gpus.append(gpu)
    placed = {"world_rank": rank, "gpu_ids": ["0"]}
    run.agents[0].send(entry(run.controller, run.attempt, worker_placed=placed))


def climb(api, run, rank, sizes):
    """Waits for each size of the rank's memory to be in its history."""

    def latest():
        reply = api.GetWorkerTimelines(run_id=run.id, rank=rank)
        return values_of(reply, MEASURE_MEMORY_BYTES)[-1:]

    process = run.agent_of(rank).sample.processes.add(
        pid=run.workers[rank].pid, role=PROCESS_ROLE_WORKER, cpu_cores=1.5, rss_bytes=sizes[0]
    )
    for size in sizes:
        process.rss_bytes = size
        wait_for(lambda size=size: latest() == [size])


def values_of(reply, measure):
    """Without repeats."""
    lines = (line for line in reply.timelines if line.measure == measure)
    values = (value for line in lines for stretch in line.stretches for value in stretch.values)
    return [value for value, _ in itertools.groupby(values)]
