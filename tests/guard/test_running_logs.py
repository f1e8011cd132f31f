"""A node that is lost in mid-run leaves the tails that were copied while it ran."""

import contextlib
import sqlite3

import pytest

from rankwatch_protos.v1.records_pb2 import KeptLog
from rankwatch_server.logs import ledger, running
from tests.guard.rig import launch, text
from tests.server.harness import QUICK_SILENCE, TunedServer
from tests.support.scripted_agent import ScriptedAgent, ScriptedDriver, ScriptedRun
from tests.support.waiting import wait_for

SECRET = "plum-Zebra-4471"


@pytest.fixture(scope="module")
def server(tmp_path_factory, jobs_api):
    home, quick = tmp_path_factory.mktemp("home"), {"ROUND_SECONDS": 0.1, "COPIES_PER_SECOND": 100}
    with TunedServer(home, jobs_api.address, **quick, **QUICK_SILENCE) as started:
        yield started


@pytest.fixture
def db(server):
    with contextlib.closing(sqlite3.connect(server.home / "rankwatch.db")) as connection:
        yield connection


def wait_until_copied(db, words):
    query = "SELECT 1 FROM kept_logs WHERE instr(body, ?)"
    wait_for(lambda: db.execute(query, (words,)).fetchone(), what=words)


def test_a_lost_node_leaves_its_latest_copies_with_no_secret(server, jobs_api, db):
    api = server.api
    job = api.launch(env={"HF_TOKEN": SECRET})
    with ScriptedAgent(server, "lost") as agent:
        driver = ScriptedDriver(agent, job.id).start()
        run = ScriptedRun([agent], job_id=job.id).start()
        agent.files[run.logs[1].stdout_path] = f"{SECRET}\nstep 1\n".encode()
        wait_until_copied(db, b"step 1")
        agent.files[run.logs[1].stdout_path] += b"step 2\n"
        agent.files.update({driver.log: b"drives\n", run.controller_logs.stderr_path: b"leads\n"})
        for words in (b"step 2", b"drives", b"leads"):
            wait_until_copied(db, words)
    jobs_api.set_status(job.id, "FAILED", exit_code=1)
    api.settled_job(job.id)

    out, _ = api.StreamLog(run_id=run.id, rank=1)
    assert out.text == "[hidden]\nstep 1\nstep 2\n"
    assert "Its last lines may be missing" in out.note
    assert text(api.StreamLog(run_id=run.id, controller=True)) == "leads\n"
    assert text(api.StreamLog(run_id=job.id)) == "drives\n"
    assert not any(SECRET.encode() in p.read_bytes() for p in server.home.glob("rankwatch.db*"))


def test_the_end_replaces_a_copy_and_a_late_copy_changes_nothing(server, jobs_api, db):
    with ScriptedAgent(server, "stays") as agent:
        _, run = launch(server.api, jobs_api, agent, 1)
        agent.files[run.logs[0].stdout_path] = b"halfway\n"
        wait_until_copied(db, b"halfway")
        agent.files[run.logs[0].stdout_path] += b"the end\n"
        run.fail_attempt(0)
        key = ledger.Key(run.id, run.job_id, 1, 0)
        wait_for(lambda: not ledger.find_kept(db, key).may_lack_end)
    for late in (key, key._replace(rank=1), key._replace(run_id="removed")):
        with db:
            wanted = ledger.Wanted(late, agent.node_id, 1, ledger.RUNNING)
            assert db.execute(*running.put_copy(wanted, KeptLog())).rowcount == 0
    out, _ = server.api.StreamLog(run_id=run.id, rank=0)
    assert (out.text, "missing" in out.note) == ("halfway\nthe end\n", False)
