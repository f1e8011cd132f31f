"""Real training under `rankwatch up` with mutual TLS: a full journal disk, secrets, arguments."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.faults.real_cluster import RealCluster
from tests.local.isolated import Isolated
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster

ARGUMENTS = [
    *("a b", "", "$HOME", "${HOME}", "$(id)", "`id`", "; echo x", "it's", '"q"', "\\", "*", "~"),
    *("two\nlines", "é😀", "--", "-h", "{x}", "%s"),
]
TOKEN, PASSWORD = "plum-Zebra-4471", "Tr0ub4dor-x9"


@pytest.fixture(scope="module")
def cluster():
    # Short, so that Ray's sockets fit under it.
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    try:
        with Isolated(folder) as isolated:
            with contextlib.closing(RealCluster(isolated)) as started:
                started.shrink_journal_disk()
                yield started
            assert isolated.attempts_to_call_out() == 0
    finally:
        shutil.rmtree(folder)


def noted(stage, name):
    path = stage / f"{name}.json"
    return path.exists() and json.loads(path.read_text())


def test_training_is_unharmed_by_a_full_journal_disk_and_gets_its_arguments(cluster, tmp_path):
    """One job finishes while the disk is full. The other is seen whole once there is room."""
    blind, late = stages = tmp_path / "blind", tmp_path / "late"
    cluster.fill_journal_disk()
    job_ids = []
    for stage in stages:
        stage.mkdir()
        job = cluster.ask("submit", "steady.py", "-e", f"STAGE={stage}", "--", *ARGUMENTS)
        job_ids.append(job["id"])
    (blind / "go").touch()
    assert cluster.ask("wait", job_ids[0])["state"] == "JOB_STATE_SUCCEEDED"
    wait_for(lambda: noted(late, "halfway-0") and noted(late, "halfway-1"), 180)
    assert set(cluster.journal_sizes()) == {0}

    cluster.free_journal_disk()
    (late / "go").touch()
    assert cluster.ask("wait", job_ids[1])["state"] == "JOB_STATE_SUCCEEDED"
    for stage in stages:
        assert noted(stage, "arguments") == ARGUMENTS
        for halfway, last in (noted(stage, f"rank-{rank}") for rank in range(2)):
            assert last < halfway
    assert cluster.ask("failures")["failures"] == []
    run = cluster.ask("why", job_ids[1])["run"]
    assert (run["state"], run["latestReport"]["number"]) == ("RUN_STATE_SUCCEEDED", "2")
    assert len(cluster.ask("ranks", run["id"])["workers"]) == 2


def test_a_secret_reaches_its_job_and_nothing_else(cluster, tmp_path):
    job_id = cluster.ask(
        *("submit", "steady.py:leak", "--storage-path", tmp_path / "results"),
        *(
            "-e",
            f"STAGE={tmp_path}",
            "-e",
            f"HF_TOKEN={TOKEN}",
            "-c",
            f"db={{password: {PASSWORD}}}",
        ),
    )["id"]
    said = [cluster.run("wait", job_id, code=1).stdout]
    assert noted(tmp_path, "secrets") == f"{TOKEN} and {PASSWORD}"
    for command in (["why"], ["logs"], ["logs", "--rank", 0], ["export", "-o", "-"]):
        said.append(cluster.run(*command, job_id).stdout)
    assert ["[hidden] and [hidden]" in text for text in said] == [True] * len(said)

    for command in (
        ["jobs"],
        ["runs"],
        ["failures"],
        ["nodes"],
        ["ranks", job_id],
        ["why", job_id],
    ):
        said.append(cluster.run(*command, "--json").stdout)
    stored = [*cluster.home.glob("rankwatch.db*"), *cluster.home.glob("l*/*")]
    said += [path.read_text(errors="replace") for path in stored]
    assert [text for text in said if TOKEN in text or PASSWORD in text] == []
