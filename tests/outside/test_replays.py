"""Recorded logs of runs with no hook, read by an agent that came after their processes had gone."""

import json
import os
import time

import pytest
import uvloop

from rankwatch import AttemptState, Cause, FailedPrecondition, RunState, WorkerState
from rankwatch_agent.outside import lines as log_lines
from rankwatch_agent.outside.tracebacks import parse_traceback
from tests.outside.replay import Session, as_of_an_old_ray, place_of, recording
from tests.support.daemons import run_cli
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.support.waiting import wait_for


def read(session, turns=1):
    async def look():
        with session.watched() as look:
            return [event for _ in range(turns) for event in look()]

    return uvloop.run(look())


def settled(client, lines):
    name = lines[0]["run_name"]
    wait_for(lambda: client.get_run(name).settled)
    return client.get_diagnosis(name)


@pytest.fixture
def replay(session, link, client):
    def replay(lines, turns=1):
        session.write(lines)
        link.send(*read(session, turns))
        return settled(client, lines)

    return replay


def test_a_success_is_no_failure_and_says_what_it_lacks(replay, client, server):
    diagnosis = replay(recording("success"))
    run = diagnosis.run
    assert (run.state, diagnosis.failures, diagnosis.findings) == (RunState.SUCCEEDED, (), ())
    assert (run.scaling.workers, run.goodput.share) == (2, None)
    workers = client.list_workers(run.id)
    assert [(w.world_rank, w.pid, w.requested.cpus) for w in workers] == [
        (0, 1009, 1),
        (1, 1087, 1),
    ]
    assert all(w.state is WorkerState.SUCCEEDED and len(w.actor_id) == 32 for w in workers)
    for command in (["runs"], ["ranks", run.id], ["why", run.id], ["metrics", run.id]):
        shown = run_cli(server.home, *command).stdout
        assert "watched from outside" in shown
        assert "RAY_TRAIN_CALLBACKS=rankwatch_hook.Callback" in shown
    with pytest.raises(FailedPrecondition, match="wherever its script was started"):
        list(client.logs(run.id))


@pytest.mark.parametrize("as_logged", [list, as_of_an_old_ray])
def test_an_exception_has_its_rank_and_its_line(replay, as_logged):
    diagnosis = replay(as_logged(recording("exception")))
    (failure,) = diagnosis.failures
    assert (diagnosis.run.state, failure.cause) == (RunState.FAILED, Cause.USER_EXCEPTION)
    assert (failure.culprit_ranks, failure.victim_ranks) == ((1,), (0,))
    assert failure.summary == "rank 1 raised ValueError: bad batch"
    assert failure.advice == ("start at /jobs/train.py:15 in loop",)


def test_a_retried_run_keeps_each_attempt_and_its_culprit(replay, client):
    diagnosis = replay(recording("retries"))
    attempts = sorted(client.list_attempts(diagnosis.run.id), key=lambda attempt: attempt.number)
    assert diagnosis.run.state is RunState.SUCCEEDED
    assert [a.state for a in attempts] == [*[AttemptState.FAILED] * 2, AttemptState.SUCCEEDED]
    assert [(f.attempt, f.culprit_ranks, f.cause) for f in diagnosis.failures] == [
        (2, (1,), Cause.UNKNOWN),
        (1, (1,), Cause.USER_EXCEPTION),
    ]


def hide_the_failure(lines):
    del lines[place_of(lines, "[FailurePolicy]")]["message"]
    lines[place_of([{"message": ""} | line for line in lines], "Shutting")]["levelname"] = "ERROR"
    return lines


@pytest.mark.parametrize(
    ("name", "change"),
    [("success", as_of_an_old_ray), ("cut_short", list), ("exception", hide_the_failure)],
)
def test_an_end_that_the_log_does_not_tell_is_unknown(replay, name, change):
    diagnosis = replay(change(recording(name)))
    assert (diagnosis.run.state, diagnosis.failures) == (RunState.LOST, ())
    assert "does not say" in diagnosis.run.state_details


def test_a_line_that_is_too_long_may_have_been_the_failure(replay, monkeypatch):
    monkeypatch.setattr(log_lines, "LINE_BYTES", 3000)
    monkeypatch.setattr(log_lines, "TURN_BYTES", 1000)
    lines = recording("exception")
    lines[place_of(lines, "[FailurePolicy]")]["message"] += "x" * 5000
    assert replay(lines, turns=20).run.state is RunState.LOST


def test_a_callback_that_raises_after_the_last_step_fails_the_run(replay):
    lines = recording("success")
    error = {
        "levelname": "ERROR",
        "message": "Exception raised in callback hook 'before_controller_shutdown' from callback",
        "exc_text": 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 3',
    }
    diagnosis = replay([*lines, lines[place_of(lines, "shutdown successful")] | error])
    assert diagnosis.run.state is RunState.FAILED
    assert [f.summary for f in diagnosis.failures] == ["the controller raised KeyError: 3"]


def test_waiting_for_resources_is_one_attempt(replay):
    lines = recording("success")
    at = place_of(lines, "Attempting")
    text = "[FailurePolicy] RETRY\nError: Training failed due to controller error:\n"
    timeout = lines[at] | {"message": f"{text}The worker group startup timed out after 60 seconds"}
    lines[at:at] = [lines[at], timeout]
    diagnosis = replay(lines)
    assert (diagnosis.run.attempt_count, diagnosis.failures) == (1, ())


def test_ranks_heard_before_their_controller_outlast_the_server(
    tmp_path, server, session, link, client
):
    lines, other = recording("sigkill"), Session(tmp_path / "b", session.path.name)
    other.write(line for line in lines if line.get("world_rank") == 1)
    session.write(line for line in lines if line.get("world_rank") != 1)
    with ScriptedAgent(server, "node-b", session_id=session.path.name) as second:
        second.send(*read(other))
        assert not client.list_runs(session_id=session.path.name)
        server.crash_and_restart()
        second.connect()
        link.connect().send(*read(session))
        diagnosis = settled(client, lines)
    workers = client.list_workers(diagnosis.run.id)
    assert [worker.hostname for worker in workers] == ["node-a", "node-b"]
    assert [(f.culprit_ranks, f.hostname) for f in diagnosis.failures] == [((1,), "node-b")]


def test_two_runs_of_one_name_stay_apart(session, link, client):
    first, second = recording("success"), recording("exception")
    session.write(line | {"run_name": "twice"} for line in (*first, *second))
    link.send(*read(session))
    states = {run.state for run in client.list_runs(session_id=session.path.name)}
    assert states == {RunState.SUCCEEDED, RunState.FAILED}


def test_a_run_with_journals_gives_no_event_of_ours(session):
    lines = recording("success")
    session.write(lines)
    (session.path / "rankwatch").mkdir()
    for line in lines:
        began = lines[0]["timestamp_ns"] if line["component"] == "controller" else time.time_ns()
        (session.path / "rankwatch" / f"{began}-{line['process']}.0.jsonl").touch()
    assert read(session, turns=2) == []


def test_a_hooked_run_whose_journals_are_gone_is_not_shown_again(session, link, client):
    lines = recording("exception")
    run_id = lines[place_of(lines, "run_id=")]["message"][-32:]
    ScriptedRun([link], run_id=run_id).start().succeed()
    session.write(lines)
    link.send(*read(session))
    (run,) = client.list_runs(session_id=session.path.name)
    assert (run.state, run.outside) == (RunState.SUCCEEDED, None)


def test_a_launched_run_whose_hook_is_heard_late_goes_to_its_job(server, session, link, client):
    lines, job = recording("cut_short"), server.api.launch()
    run_id = lines[place_of(lines, "run_id=")]["message"][-32:]
    session.write(lines)
    *before, last = read(session)
    link.send(*before)
    assert client.get_run(run_id).outside
    ScriptedRun([link], run_id=run_id, job_id=job.id).start().succeed()
    link.send(last)
    (run,) = client.list_runs(job_id=job.id)
    assert (run.id, run.state, run.outside) == (run_id, RunState.SUCCEEDED, None)
    assert len(client.list_runs(session_id=session.path.name)) == 1


def test_a_restarted_agent_does_not_read_an_ended_run_again(session):
    session.write(recording("success"))
    assert read(session)
    assert read(session) == []


def test_links_pipes_and_nonsense_give_nothing(session, tmp_path):
    lines = recording("retries")
    session.write(lines)
    logs = sorted((session.path / "logs" / "train").iterdir())
    (tmp_path / "private").write_bytes(logs[0].read_bytes())
    for log in logs[:3]:
        log.unlink()
    logs[0].symlink_to(tmp_path / "private")
    os.mkfifo(logs[1])
    logs[2].hardlink_to(tmp_path / "private")
    odd = {"message": "Error in training function:\n\ud800", "world_rank": 1 << 70, "actor_id": []}
    for log in logs[3:]:
        log.write_bytes(b"\xff\n" + b"[" * 100_000 + b"\n7\n" + json.dumps(odd).encode() + b"\n")
    events = read(session)
    assert {event.subject.unhooked.worker_id for event in events} == {
        p.stem[-56:] for p in logs[3:]
    }
    assert not any(
        e.subject.run_id or e.entry.worker_started.HasField("world_rank") for e in events
    )


def test_a_traceback_gives_its_causes_and_its_errno():
    frame = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    save()\n'
    error = parse_traceback(
        f"{frame}KeyError: 'x'\n\nDuring handling of the above exception, another exception "
        f"occurred:\n\n{frame}OSError: [Errno 28] No space left on device: '/data/x'\n\n"
        "The above exception was the direct cause of the following exception:\n\n"
        f"{frame}my.SaveError: could not save\nValueError: only quoted\n"
    )
    assert (error.type, error.message) == (
        "my.SaveError",
        "could not save\nValueError: only quoted",
    )
    assert [(c.type, c.errno_name, c.filename) for c in error.causes] == [
        ("OSError", "ENOSPC", "/data/x")
    ]
