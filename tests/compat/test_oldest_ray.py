"""The oldest supported Ray, with only what the `all` extra brings."""

import os
import signal
import sys

import pytest

from rankwatch_hook.versions import OLDEST_RAY
from tests.compat.environments import ROOT, run, with_ray
from tests.compat.up import CPUS, running
from tests.support.waiting import wait_for

pytestmark = pytest.mark.compat

VERSION = "{}.{}.0".format(*OLDEST_RAY)
HELD = ("ddp.py:held", "--workers", 2, "--cpus-per-worker", 0.5, "--config", "lr=1")


@pytest.fixture(scope="module")
def environment(wheel):
    environment = with_ray(wheel, VERSION, "all")
    assert environment.versions()["ray"] == VERSION
    return environment


@pytest.fixture(scope="module")
def up(environment):
    with running(environment) as up:
        yield up


def hold(up):
    job_id, stage = up.submit(*HELD)
    seen = up.notes(job_id, stage, "held", 2)
    wait_for(lambda: up.run("ranks", job_id).stdout.count(" RUNNING ") >= 2)
    return job_id, stage, seen


def test_its_gcs_has_the_fields_that_we_read(environment, tmp_path):
    (tmp_path / "ray").symlink_to(environment.packages / "ray")
    compare = ["tests/placement/test_gcs_reading.py", "-k", "each_field"]
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}

    assert " passed" in run(sys.executable, "-m", "pytest", *compare, cwd=ROOT, env=variables)


def test_up_says_that_it_has_no_tokens_and_keeps_it_on_loopback(up):
    assert "this Ray has no tokens" in up.isolated.output()
    # Before any job, since torch's rendezvous listens on every address.
    assert up.isolated.listens_beyond_loopback() == set()


def test_the_main_job_is_followed_to_its_end(up):
    job_id, stage, seen = hold(up)

    ours = ("worldRank", "localRank", "nodeRank", "pid", "actorId", "rayNodeId", "nodeIp")
    theirs = ("rank", "local_rank", "node_rank", "pid", "actor_id", "ray_node_id", "ip")
    workers = up.json("ranks", job_id)["workers"]
    assert [[w[key] for key in ours] for w in workers] == [[n[key] for key in theirs] for n in seen]
    assert [w["requested"]["cpus"] for w in workers] == [0.5, 0.5]
    assert up.json("plan", "--workers", CPUS - 1)["fits"]
    refused = up.json("plan", "--workers", CPUS)
    assert not refused["fits"]
    assert "ddp" in refused["reason"]

    stage.open("go")

    assert up.json("wait", job_id)["state"] == "JOB_STATE_SUCCEEDED"
    diagnosis = up.json("why", job_id)
    assert (diagnosis["run"]["state"], diagnosis["failures"]) == ("RUN_STATE_SUCCEEDED", [])
    losses = [report["metrics"]["loss"] for report in up.json("metrics", job_id)["reports"]]
    assert losses == stage.notes("done")[0]["losses"]
    assert diagnosis["run"]["latestCheckpointPath"]
    assert "rank 1 went on" in up.run("logs", job_id, "--rank", 1).stdout
    assert "rankwatch could not" not in up.run("logs", job_id).stdout


def test_a_killed_rank_is_named(up):
    job_id, _, seen = hold(up)

    os.kill(seen[1]["pid"], signal.SIGKILL)

    assert up.json("wait", job_id)["state"] == "JOB_STATE_FAILED"
    (failure,) = up.json("why", job_id)["failures"]
    assert (failure["cause"], failure["pid"]) == ("CAUSE_KILLED", seen[1]["pid"])
    assert (failure["culpritRanks"], failure["victimRanks"]) == ([1], [0])


def test_a_rank_that_raises_is_named(up):
    job_id, _ = up.submit("either.py", "--", "--fail")

    assert up.json("wait", job_id)["state"] == "JOB_STATE_FAILED"
    (failure,) = up.json("why", job_id)["failures"]
    assert failure["summary"] == "rank 1 raised ValueError: this shard has no labels"
    assert (failure["cause"], failure["culpritRanks"]) == ("CAUSE_USER_EXCEPTION", [1])


@pytest.mark.parametrize(
    ("flags", "lacking"),
    [(("--workers", "1-2"), "elastic runs"), (("--label", "zone=a", "--force"), "label_selector")],
)
def test_a_function_job_says_what_this_ray_lacks(up, flags, lacking):
    job_id, _ = up.submit("ddp.py:silent", *flags)

    assert up.json("wait", job_id)["state"] == "JOB_STATE_FAILED"
    (failure,) = up.json("why", job_id)["failures"]
    assert failure["cause"] == "CAUSE_ENVIRONMENT"
    assert f"(Ray {VERSION}) has no {lacking}" in failure["summary"]
