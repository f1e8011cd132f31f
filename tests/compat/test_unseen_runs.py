"""On an older Ray or with Ray Train V1, a job runs, and rankwatch says what it can't see."""

import pytest

from tests.compat.environments import with_ray
from tests.compat.up import running

pytestmark = pytest.mark.compat

OLDER_RAY = "2.49.2"
BLIND = "can't see its ranks"


def finish(up, variable, reason, remedy):
    """Runs a job that succeeds and one that fails, side by side."""
    failing, _ = up.submit("either.py", "--env", variable, "--", "--fail")
    waited = up.run("submit", "either.py", "--name", "good", "--env", variable, "--wait")
    assert waited.returncode == 0, waited.stdout + waited.stderr
    (good,) = up.json("jobs", "--search", "good", "--limit", 1)["jobs"]
    assert good["state"] == "JOB_STATE_SUCCEEDED"
    assert "training has finished" in up.run("logs", good["id"]).stdout
    assert up.json("wait", failing)["state"] == "JOB_STATE_FAILED"

    asked = [up.run(command, job) for command in ("why", "ranks") for job in (good["id"], failing)]
    for answer in (waited, *asked):
        assert all(words in answer.stdout for words in (BLIND, reason, remedy)), answer.stdout
    diagnosis = up.json("why", failing)
    assert "FINDING_KIND_RANKS_UNSEEN" in [finding["kind"] for finding in diagnosis["findings"]]
    (failure,) = diagnosis["failures"]
    assert failure["cause"] == "CAUSE_USER_EXCEPTION"
    assert "ValueError: this shard has no labels" in failure["summary"]


class TestOnAnOlderRay:
    @pytest.fixture(scope="class")
    @staticmethod
    def up(wheel):
        with running(with_ray(wheel, OLDER_RAY, "agent,server")) as up:
            yield up

    @pytest.mark.parametrize("v2", [0, 1])
    def test_either_version_of_train_runs(self, up, v2):
        finish(up, f"RAY_TRAIN_V2_ENABLED={v2}", f"Ray {OLDER_RAY}", "Ray 2.51 or newer")


def test_train_v1_runs_on_the_newest_ray(installed):
    with running(installed) as up:
        finish(up, "RAY_TRAIN_V2_ENABLED=0", "uses Ray Train V1", "remove RAY_TRAIN_V2_ENABLED=0")
