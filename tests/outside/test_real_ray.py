"""Real runs that rankwatch did not launch: with no change at all, and with the hook's variable."""

import json
import signal
import sys

import pytest

from rankwatch import AttemptState, Cause, FailedPrecondition, FindingKind, RunState, WorkerState
from tests.outside.scripts import HOOK, Script
from tests.support.cluster import Cluster
from tests.support.daemons import run_cli

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("home")).running() as running:
        yield running


@pytest.fixture
def start(cluster, tmp_path):
    processes = cluster.ray_processes()
    raylet = next(process for process in processes if process.name() == "raylet")
    address = dict(a.partition("=")[::2] for a in raylet.cmdline())["--gcs-address"]
    variables = {**processes[0].environ(), "RAY_ADDRESS": address}
    del variables["RAY_OVERRIDE_RESOURCES"]

    def start(name, extra, *, submitted=False, retries=0):
        if not submitted:
            return Script(cluster.client, tmp_path / name, [], variables | extra, retries)
        command = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", "--no-wait"]
        command += ["--address", cluster.client.list_sessions()[0].ray_address]
        command += ["--submission-id", name, "--runtime-env-json", json.dumps({"env_vars": extra})]
        return Script(cluster.client, tmp_path / name, [*command, "--"], variables, retries)

    return start


def test_a_submitted_run_with_no_change_is_followed_through_its_retries(cluster, start):
    client = cluster.client
    with start("plain", {}, submitted=True, retries=2) as script:
        workers = script.training()
        assert [(w.world_rank, w.local_rank) for w in workers] == [(0, 0), (1, 1)]
        assert "train.py" in run_cli(cluster.home, "stacks", "plain").stdout
        with pytest.raises(FailedPrecondition, match="ray job stop plain"):
            client.stop("plain")
        script.tell("raise")
        script.training(attempt=2)
        cluster.agent.end(signal.SIGKILL)
        cluster.agent.start().wait_for_line("linked to the server")
        script.training(attempt=2)
        script.tell("die")
        script.training(attempt=3)
        script.tell("finish")
        diagnosis = script.settled()
        assert "the driver begins" in script.log()
        assert "FailurePolicy" in script.log(controller=True)
    assert (diagnosis.run.state, diagnosis.findings) == (RunState.SUCCEEDED, ())
    assert "RAY_TRAIN_CALLBACKS" in diagnosis.run.outside.remedy
    assert [run.id for run in client.list_runs(search="plain")] == [diagnosis.run.id]
    states = [attempt.state for attempt in client.list_attempts("plain")]
    assert sorted(states, key=str) == [*[AttemptState.FAILED] * 2, AttemptState.SUCCEEDED]
    death, error = diagnosis.failures
    assert (error.cause, error.culprit_ranks) == (Cause.USER_EXCEPTION, (1,))
    assert (death.culprit_ranks, death.victim_ranks) == ((1,), (0,))
    assert death.cause in (Cause.KILLED, Cause.UNKNOWN)  # Older kernels give no exit status.
    assert {w.state for w in client.list_workers("plain")} == {WorkerState.SUCCEEDED}
    shown = [event.failure for event in client.watch("plain") if event.failure]
    assert {failure.attempt for failure in shown} == {1, 2}
    assert run_cli(cluster.home, "wait", "plain").returncode == 0


def test_a_script_with_the_variable_is_seen_in_full(cluster, start):
    with start("hooked", HOOK) as script:
        script.tell("slow")
        script.training()
        assert script.finding(FindingKind.STRAGGLER).ranks == (1,)
        script.tell("hang")
        assert script.finding(FindingKind.STALLED).ranks == (1,)
        assert "obey" in run_cli(cluster.home, "stacks", "hooked").stdout
        with pytest.raises(FailedPrecondition, match=f"pid {script.process.pid} on test-node"):
            cluster.client.stop("hooked")
        with pytest.raises(FailedPrecondition, match=f"goes to {script.folder}/output"):
            script.log()
        script.tell("raise")
        (script.folder / "hang").unlink()
        diagnosis = script.settled()
    run, (failure,) = diagnosis.run, diagnosis.failures
    assert (run.state, run.outside, run.latest_report.metrics) == (
        RunState.FAILED,
        None,
        {"loss": 0.5},
    )
    assert (failure.cause, failure.culprit_ranks) == (Cause.USER_EXCEPTION, (1,))
    assert len(cluster.client.list_runs(search="hooked")) == 1
    assert run_cli(cluster.home, "wait", "hooked").returncode == 1


def test_runs_whose_drivers_are_ended_are_stopped(cluster, start):
    with start("left", {}) as plain, start("ended", HOOK, submitted=True) as hooked:
        plain.training()
        hooked.training()
        assert "the driver begins" in hooked.log()
        plain.process.send_signal(signal.SIGINT)
        driver = cluster.client.get_run("ended").driver
        next(p for p in cluster.ray_processes() if p.pid == driver.pid).terminate()
        for script in (plain, hooked):
            diagnosis = script.settled()
            assert (diagnosis.run.state, diagnosis.failures) == (RunState.STOPPED, ())
