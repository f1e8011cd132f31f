"""Recorded lines, written by real processes that pose as Ray's and end as Ray's do."""

import contextlib
import functools
import re
import sqlite3
import time

import pytest
import uvloop

from rankwatch import Cause, FailedPrecondition, RunState, WorkerState
from rankwatch_agent.observing.targets import find_target
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.sessions import SessionFolder
from tests.agent.loops import until
from tests.outside.replay import as_of_an_old_ray, place_of, recording

TITLES = {"controller": "ray::TrainController", "worker": "ray::RayTrainWorker"}


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: uvloop.run(test(**fixtures)))


class Play:
    def __init__(self, stage, session, link, lines, as_logged):
        self.session, self.link = session, link
        self.name, self.sent = lines[0]["run_name"], []
        self.raylet = stage.raylet(
            session.path, "--node_ip_address=127.0.0.1", f"--node_id={lines[0]['node_id']}"
        )
        firsts = {line["process"]: line for line in reversed(lines)}
        cast = {pid: self.raylet.fork(TITLES[line["component"]]) for pid, line in firsts.items()}
        self.by_rank = {line.get("world_rank"): cast[pid] for pid, line in firsts.items()}
        self.controller = self.by_rank.pop(None)
        self._cast = {puppet.pid: puppet for puppet in cast.values()}
        for line in lines:
            line["process"] = cast[line["process"]].pid
            line["message"] = re.sub(
                r"(?<=pid=)\d+", lambda m: str(cast[int(m[0])].pid), line["message"]
            )
        self.lines, self._firsts = as_logged(lines), list(firsts.values())

    def open_other_logs(self):
        """Ray makes them even for a worker that logs nothing."""
        for line in self._firsts:
            self.session.add_output(line)
            path = str(self.session.log_of(line, "app"))
            self._cast[line["process"]].run(f"other = open({path!r}, 'a')")

    def write_through(self, words):
        count = place_of(self.lines, words) + 1
        for line in self.lines[:count]:
            self.session.write([line | {"timestamp_ns": time.time_ns()}])
            if self._cast[line["process"]].running:
                self._cast[line["process"]].run(f"log = open({str(self.session.log_of(line))!r})")
        del self.lines[:count]

    def pass_on(self, look):
        self.sent += (events := look())
        if events:
            self.link.send(*events)

    async def end(self, look, puppets, code=None):
        for puppet in puppets:
            puppet.kill() if code is None else puppet.tell(f"os._exit({code})")
        pids = {puppet.pid for puppet in puppets}
        await until(lambda: pids <= {e.exit.pid for e in self.sent}, lambda: self.pass_on(look))


@pytest.fixture
def play(stage, session, link):
    return lambda lines, as_logged=list: Play(stage, session, link, lines, as_logged)


def ever_failed(client, name):
    return any(event.failure for event in client.watch(name))


@in_a_loop
async def test_a_success_never_looks_like_a_failure(play, session, client):
    run = play(recording("success"))
    with session.watched() as look:
        run.write_through("Started training")
        run.pass_on(look)
    assert {w.state for w in client.list_workers(run.name)} == {WorkerState.RUNNING}
    with session.watched() as look:
        run.pass_on(look)
        assert sum(event.entry.HasField("attempt_requested") for event in run.sent) == 1
        await run.end(look, [run.by_rank[0]], code=1)
        await run.end(look, [run.by_rank[1]])
        run.write_through("shutdown successful")
        await run.end(look, [run.controller], code=1)
        await run.end(look, [run.raylet])
    assert not ever_failed(client, run.name)
    assert (client.get_run(run.name).state, client.get_run(run.name).attempt_count) == (
        RunState.SUCCEEDED,
        1,
    )


@in_a_loop
async def test_a_killed_rank_is_blamed_before_its_controller_knows(play, session, client):
    run = play(recording("sigkill"))
    with session.watched() as look:
        run.write_through("Started training")
        run.pass_on(look)
        await run.end(look, [run.by_rank[1]])
        session.name_as_failed(run.by_rank[1].pid)
        run.write_through("Error in training function")
        run.pass_on(look)
        (early,) = client.list_failures(run.name)
        run.write_through("shutdown successful")
        await run.end(look, [run.by_rank[0], run.controller], code=1)
    (failure,) = client.list_failures(run.name)
    assert (early.culprit_ranks, failure.culprit_ranks, failure.victim_ranks) == ((1,), (1,), (0,))
    has_status = client.list_workers(run.name)[1].exit.signal is not None
    assert failure.cause is (Cause.KILLED if has_status else Cause.UNKNOWN)


@pytest.mark.parametrize(
    ("as_logged", "is_killed", "state"),
    [
        (list, False, RunState.STOPPED),
        (list, True, RunState.FAILED),
        (as_of_an_old_ray, False, RunState.LOST),
        (as_of_an_old_ray, True, RunState.FAILED),
    ],
)
@in_a_loop
async def test_a_controller_that_leaves_early(play, session, client, as_logged, is_killed, state):
    run = play(recording("success"), as_logged)
    run.open_other_logs()
    with session.watched() as look:
        run.write_through("Started training")
        run.pass_on(look)
        await run.end(look, [run.controller], code=1)
        if is_killed:  # Its workers end with it, and Ray's word on it may come after its exit.
            session.name_as_failed(run.controller.pid)
        await run.end(look, list(run.by_rank.values()), code=1)
    diagnosis = client.get_diagnosis(run.name)
    assert diagnosis.run.state is state
    assert [f.cause for f in diagnosis.failures] == [Cause.CONTROL_PLANE_LOST] * is_killed


@in_a_loop
async def test_nothing_is_said_before_a_hook_could_have_begun(play, session):
    run = play(recording("success"))
    with session.watched() as look:
        run.write_through("PlacementGroupCleaner launched")
        assert look() == []
        run.controller.open_journal(session.path, role="PROCESS_ROLE_CONTROLLER", run_id="hooked")
        run.controller.write("run_started", {})
        run.write_through("Attempting")
        assert [event.subject.run_id for event in look()] == ["hooked"]


@in_a_loop
async def test_a_log_cannot_claim_a_process_that_does_not_hold_it(play, session):
    run = play(recording("success"))
    session.write(run.lines[: place_of(run.lines, "Started training") + 1])
    with session.watched() as look:
        exits = [event for event in look() if event.HasField("exit")]
    assert len(exits) == 3
    assert all("before the agent could watch it" in e.exit.unknown_reason for e in exits)
    assert not any(event.scene.HasField("memory") for event in exits)


@in_a_loop
async def test_another_nodes_logs_in_a_shared_folder_are_left_to_its_agent(stage, session):
    stage.raylet(session.path)
    session.write(recording("success"))
    with session.watched() as look:
        assert look() == []


def test_a_worker_stays_one_while_it_runs_a_named_task(stage, session):
    worker, table = stage.raylet(session.path).fork(TITLES["worker"]), ProcessTable()
    table.scan()
    worker.pose("ray::execute._setup_torch_process_group")
    table.scan()
    assert find_target(table, [], worker.pid).pid == worker.pid


@in_a_loop
async def test_a_submitted_drivers_log_is_kept(play, stage, session, link, server, client):
    run, driver = play(recording("success")), stage.root.fork("python")
    log = session.path / "logs" / "job-driver-nightly.log"
    core = log.with_name(f"python-core-driver-02000000{'f' * 48}_{driver.pid}.log")
    driver.run(f"core = open({str(core)!r}, 'w'); os.dup2(os.open({str(log)!r}, 65), 1)")
    driver.run("os.dup2(1, 2)")
    link.files[str(log)] = b"the driver begins\n"
    with session.watched() as look:
        run.write_through("Started training")
        run.pass_on(look)
        with pytest.raises(FailedPrecondition, match="run `ray job stop nightly`"):
            client.stop(run.name)
        run.write_through("shutdown successful")
        await run.end(look, [run.controller, *run.by_rank.values()], code=1)
    with contextlib.closing(sqlite3.connect(server.home / "rankwatch.db")) as db:
        query = "SELECT 1 FROM kept_logs WHERE instr(body, 'the driver begins')"
        await until(lambda: db.execute(query).fetchone())
    link.files.clear()
    await until(lambda: kept(client, run.name))
    assert kept(client, run.name) == "the driver begins\n"


def kept(client, name):
    try:
        return "".join(chunk.text for chunk in client.logs(name) if "kept" in chunk.note)
    except FailedPrecondition:
        return ""


@in_a_loop
async def test_no_file_is_opened_while_there_is_no_such_run(session, monkeypatch):
    session.write(recording("success"))
    with session.watched() as look:
        assert look()
        monkeypatch.setattr(SessionFolder, "open_file", None)
        assert look() == []
