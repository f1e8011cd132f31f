"""Stacks and flame graphs of real processes, with the real py-spy."""

import asyncio
import contextlib
import os
import signal
import sys
from xml.etree import ElementTree

import psutil
import pytest

from rankwatch_agent.observing import spy
from rankwatch_agent.observing.targets import ENDED
from rankwatch_server.stacks.grouping import SHOWN, Grouping, Seat
from tests.stacks.rig import goes_on, until
from tests.support.waiting import program, wait_for

pytestmark = pytest.mark.usefixtures("ptrace")


def stack_of(eye, process):
    return asyncio.run(eye.stack(process.pid))


def is_stopped(worker):
    return worker.process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def stop(worker):
    worker.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: is_stopped(worker))


def titles(profile):
    found = ElementTree.fromstring(profile.data).iter("{http://www.w3.org/2000/svg}title")
    return " ".join(title.text for title in found)


def spies_on(worker):
    spies = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):  # It has just ended, or is a zombie.
            if child.name() == "py-spy" and str(worker.pid) in child.cmdline():
                spies.append(child)
    return spies


@pytest.fixture
def no_ptrace(tmp_path, monkeypatch):
    """The real py-spy, without the capability that it needs for a worker that is not dumpable."""
    drop = f"{program('setpriv')} --bounding-set=-sys_ptrace" if os.getuid() == 0 else ""
    wrapper = tmp_path / "py-spy"
    wrapper.write_text(f'#!/bin/sh\nexec {drop} {spy.find_program()} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr(spy, "find_program", lambda: str(wrapper))
    return lambda worker: worker.run("ctypes.CDLL(None).prctl(4, 0)") or worker


def test_a_rank_that_holds_the_gil(ray, eye, tmp_path):
    worker = ray.actor()
    worker.tell(f"jobs.start({str(ray.session_dir)!r}, 'hold_the_gil', {str(tmp_path / 'in')!r})")
    wait_for((tmp_path / "in").exists)
    stack = stack_of(eye, worker)
    assert (stack.frames[0].function, stack.spy_error) == ("hold_the_gil", "")


def test_a_stopped_rank_is_read_and_stays_stopped(ray, eye):
    worker = ray.worker("load_batch")
    stop(worker)
    stack = stack_of(eye, worker)
    assert (stack.frames[0].function, stack.stopped) == ("load_batch", True)
    with pytest.raises(ValueError, match="none of its Python threads was on a CPU"):
        asyncio.run(eye.profile(worker, 1))
    assert is_stopped(worker)


def test_a_stuck_dataloaders_workers(ray, eye):
    worker = ray.worker("stuck_loader")

    def seen():
        grouping = Grouping()
        grouping.add(Seat(0, "node"), stack_of(eye, worker))
        groups = grouping.finish(SHOWN).groups
        return [each.summary.split(",")[0] for g in groups for each in (g, *g.loaders)]

    wait_for(lambda: seen() == ["waiting for its DataLoader", "__getitem__", "idle"])


def test_a_worker_with_no_training_thread_shows_its_main_one(ray, eye):
    stack = stack_of(eye, ray.actor())
    assert stack.main_thread
    assert "serve" in [frame.function for frame in stack.frames]


def test_only_train_workers_are_looked_at(ray, eye):
    for other in (ray.actor("ray::Other"), ray.raylet, psutil.Process()):
        stack = stack_of(eye, other)
        assert (list(stack.frames), "no Ray Train worker" in stack.error) == ([], True)
        with pytest.raises(ValueError, match="no Ray Train worker"):
            asyncio.run(eye.profile(other, 1))


def test_the_hook_stands_in_where_py_spy_may_not_look(ray, eye, no_ptrace):
    worker = no_ptrace(ray.worker("crunch"))
    stack = stack_of(eye, worker)
    assert "crunch" in [frame.function for frame in stack.frames]
    assert "CAP_SYS_PTRACE" in stack.spy_error
    profile = asyncio.run(eye.profile(worker, 0.1))
    assert "crunch (jobs.py" in titles(profile)
    assert "the hook took it" in profile.notes[0]
    wait_for(lambda: not ray.files())
    stop(worker)
    stack = stack_of(eye, worker)
    assert (list(stack.frames), "its hook can't answer" in stack.error) == ([], True)


def test_the_hook_stands_in_where_py_spy_is_missing(ray, eye, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    stack = stack_of(eye, ray.worker("load_batch"))
    assert (stack.frames[0].function, stack.spy_error) == ("load_batch", spy.MISSING)


def test_py_spy_does_not_attach_so_killing_it_leaves_the_worker_running(ray, eye):
    worker = ray.worker("crunch")

    async def kill_it():
        profiling = asyncio.create_task(eye.profile(worker, 60, token="ours"))
        await until(lambda: any(found.num_threads() > 1 for found in spies_on(worker)))
        for _ in range(100):
            for thread in worker.process.threads():
                with open(f"/proc/{worker.pid}/task/{thread.id}/status") as status:
                    assert "TracerPid:\t0\n" in status.read()
        await eye.observe(drop_token="ours")
        await asyncio.wait([profiling])
        await until(lambda: not spies_on(worker))

    asyncio.run(kill_it())
    assert not is_stopped(worker)
    goes_on(worker)


def test_a_worker_that_dies_during_a_flame_graph_ends_it(ray, eye):
    worker = ray.worker("crunch")

    async def kill_it():
        profiling = asyncio.create_task(eye.profile(worker, 200))
        await until(lambda: any(found.num_threads() > 1 for found in spies_on(worker)))
        worker.kill()
        try:
            return (await asyncio.wait_for(profiling, 60)).notes[0]
        except ValueError as error:  # It had taken no sample yet.
            return str(error)

    assert asyncio.run(kill_it()) in ("it ended early, since the worker did", ENDED)
