"""Our own daemons go down, and then Ray does."""

import os
import signal

import pytest

from rankwatch import AttemptState, Cause, JobState, RunState, SessionState, WorkerState
from tests.support.cluster import is_running
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.ray, pytest.mark.cluster]


def held(cluster, stage, way="env_vars"):
    job = cluster.submit("plain.py", stage, args=[way], env={"HOLD": "1"})
    running = [WorkerState.RUNNING]
    cluster.wait_for(job, lambda: cluster.client.list_workers(job.id, states=running), "it runs")
    return cluster.client.get_diagnosis(job.id)


def test_a_job_finishes_while_the_agent_and_the_server_are_down(cluster, stage):
    client = cluster.client
    job = held(cluster, stage, "twice").job
    cluster.agent.end(signal.SIGKILL)
    cluster.server.end(signal.SIGKILL)
    try:
        stage.open("go")
        wait_for(lambda: not is_running(job.driver.pid), 120)
    finally:
        cluster.server.start()
        cluster.agent.start()

    assert cluster.wait(job).state is JobState.SUCCEEDED
    runs = client.list_runs(job_id=job.id)
    assert [(run.name, run.state) for run in runs] == [
        ("second", RunState.SUCCEEDED),
        ("first", RunState.SUCCEEDED),
    ]
    assert [run.latest_report.metrics for run in runs] == [{"answer": 42}] * 2
    assert {client.list_workers(run.id)[0].pid for run in runs} == {
        note["pid"] for note in stage.notes("ran")
    }
    assert client.list_failures(job_id=job.id) == []


def test_no_run_stays_running_after_its_controller_is_killed(cluster, stage):
    before = held(cluster, stage)
    os.kill(before.run.controller.pid, signal.SIGKILL)

    assert cluster.wait(before.job).state is JobState.FAILED
    after = cluster.client.get_diagnosis(before.job.id)
    (failure,) = after.failures
    assert (failure.cause, failure.pid) == (Cause.CONTROL_PLANE_LOST, before.run.controller.pid)
    assert after.run.state is RunState.FAILED
    assert [a.state for a in cluster.client.list_attempts(after.run.id)] == [AttemptState.FAILED]
    assert [w.state for w in cluster.client.list_workers(after.run.id)] == [WorkerState.STOPPED]


def test_ray_dies_under_a_job_and_is_found_again(cluster, new_stage):
    client = cluster.client
    before = held(cluster, new_stage())
    cluster.end_ray()
    try:
        assert cluster.wait(before.job).state is JobState.FAILED
    finally:
        cluster.start_ray()

    after = client.get_diagnosis(before.job.id)
    assert after.run.state is RunState.FAILED
    assert [failure.cause for failure in after.failures] == [Cause.CONTROL_PLANE_LOST]
    session_id = cluster.wait_until_watched().session_id
    expected = {before.job.session_id: SessionState.ENDED, session_id: SessionState.ACTIVE}
    wait_for(lambda: expected.items() <= {s.id: s.state for s in client.list_sessions()}.items())
    job = cluster.wait(cluster.submit("early.py", new_stage(), args=["succeed"]))
    assert (job.state, job.session_id) == (JobState.SUCCEEDED, session_id)
    assert job.driver.exit is not None
