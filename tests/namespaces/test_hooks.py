"""Pulses, stacks and profiles through the hook's files, which go by a worker's own pid."""

import contextlib
import os

from rankwatch_agent import procfs
from rankwatch_agent.observing import Observer, spy
from rankwatch_agent.pulses import Pulses
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.stacks_pb2 import Observe
from tests.agent.loops import until
from tests.agent.test_recorder import in_a_loop
from tests.namespaces.watching import Watch


def training(pair):
    workers = [container.worker() for container in pair]
    for container, worker in zip(pair, workers, strict=True):
        container.train(worker)
    return workers


@in_a_loop
async def test_each_worker_has_its_own_pulse(pair, spool, session_dir):
    def beating():
        pulses.fill(node := Node(), watch.sessions())
        found = {pulse.pid: pulse for pulse in node.pulses if pulse.HasField("beat")}
        return found.keys() == {worker.pid for worker in workers} and found

    workers = training(pair)
    with Watch(spool, session_dir) as watch:
        pulses = Pulses(watch.table)
        found = await until(beating)
        workers.pop(0).kill()
        await until(beating, watch.step)  # It has ended only once all its threads have.
    # The figures are the kernel's for the training thread, which has another id out here.
    kept = procfs.read_scheduling(os.getpid(), os.getpid()) is not None
    assert [pulse.HasField("wake_count") for pulse in found.values()] == [kept] * 2
    assert [len(list(c.path("rankwatch-beats").iterdir())) for c in pair] == [0, 1]


@in_a_loop
async def test_without_py_spy_each_workers_own_hook_answers(pair, spool, session_dir, monkeypatch):
    monkeypatch.setattr(spy, "find_program", lambda: None)
    pids = [worker.pid for worker in training(pair)]
    with Watch(spool, session_dir) as watch, contextlib.closing(Observer(watch.table)) as observer:
        taken = await observer.observe(Observe(pids=pids), watch.sessions())
        profile = {"token": "t", "pid": pids[1], "seconds": 1}
        await observer.observe(Observe(profile=profile), watch.sessions())
        graph = (await observer.observe(Observe(part={"token": "t"}), [])).part
    assert [stack.frames[0].function for stack in taken.stacks] == ["train_in_aa", "train_in_bb"]
    assert (b"train_in_aa" in graph, b"train_in_bb" in graph) == (False, True)
