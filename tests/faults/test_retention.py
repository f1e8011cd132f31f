import asyncio
import contextlib
import math
import shutil
import sqlite3

import click
import pytest

from rankwatch.cli.retention_options import retention_options
from rankwatch.errors import InvalidInput
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server import retention
from rankwatch_server.retention import DAY_SECONDS, Pruner, Retention
from rankwatch_server.store import pruning
from rankwatch_server.store.database import Database, used_bytes
from rankwatch_server.store.rows import add_event
from rankwatch_server.tracking.tracker import Tracker
from tests.faults.rig import finished_job, rows
from tests.faults.test_formats import FORMATS
from tests.server.harness import TunedServer, history, ids, refused
from tests.support.jobs_api import JobsApi
from tests.support.scripted_agent import ScriptedAgent, ScriptedDriver, ScriptedRun
from tests.support.timelines import climb
from tests.support.waiting import wait_for

MIB = 1 << 20
QUICK = {"PRUNE_SECONDS": 0.05, "LINGER_SECONDS": 0.2, "REST_SECONDS": 0}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Oldest first: a job that runs on, a large one, a chain of two, a chain whose second job
    runs on, and a run with no job."""
    home = tmp_path_factory.mktemp("written")
    with JobsApi() as ray, TunedServer(home, ray.address) as server, ScriptedAgent(server) as agent:
        api = server.api
        running = ScriptedRun([agent], job_id=api.launch(name="running").id, name="running")
        climb(api, running.start(), rank=0, sizes=[MIB])
        finished_job(api, ray, agent, 1200, size=500, name="large")
        for name in ("chain", "open-chain"):
            job = api.launch(name=name, recovery={"retries": 1})
            ScriptedDriver(agent, job.id).start().kill()
            ray.set_status(job.id, "FAILED", exit_code=-9)
            following = api.settled_job(job.id).relaunched_as
            if name == "chain":
                ScriptedDriver(agent, following).start().end()
                ray.set_status(following, "SUCCEEDED", exit_code=0)
                api.settled_job(following)
        climb(api, lone := ScriptedRun([agent], name="lone").start(), rank=0, sizes=[MIB])
        api.settled_run(lone.fail(0).id)
        wait_for(lambda: rows(home / "rankwatch.db", "SELECT 1 FROM kept_logs WHERE NOT owed"))
        assert server.end() == 0
    return home / "rankwatch.db"


@pytest.fixture
def path(written, tmp_path):
    return shutil.copy(written, tmp_path / "rankwatch.db")


@pytest.fixture
def prune(monkeypatch):
    def prune(path, days_later=0, before=lambda tracker: None, **wanted):
        async def once(db):
            before(tracker := Tracker(db))
            await Pruner(db, tracker, Retention(**wanted)).prune()

        moment = type(retention.now())()
        moment.GetCurrentTime()
        moment.seconds += days_later * DAY_SECONDS
        monkeypatch.setattr(retention, "now", lambda: moment)
        with contextlib.closing(Database(path)) as db:
            asyncio.run(once(db))
        return [name for (name,) in rows(path, "SELECT name FROM jobs ORDER BY position")]

    return prune


def test_by_age_all_that_has_ended_goes_and_leaves_no_row_behind(path, written, prune):
    assert len(prune(path, days_later=89)) == 6
    assert prune(path, days_later=91) == ["running", "open-chain", "open-chain"]
    assert rows(path, "SELECT name FROM runs") == [("running",)]
    kept = {"", *(i for (i,) in rows(path, "SELECT id FROM jobs UNION SELECT id FROM runs"))}
    columns = rows(
        path,
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type = 'table' AND c.name IN ('job_id', 'run_id', 'chain_id')",
    )
    for table, column in columns:
        query = f"SELECT {column}, body FROM {table} WHERE {column} != '' ORDER BY rowid"
        before = rows(written, query)
        assert {row[0] for row in before} - kept, f"nothing tests {table}.{column}"
        assert rows(path, query) == [row for row in before if row[0] in kept]


def test_by_size_the_oldest_goes_and_no_more_than_is_needed(path, prune, caplog):
    assert prune(path, size_bytes=MIB) == ["running", *["chain"] * 2, *["open-chain"] * 2]
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert used_bytes(db) < MIB
    assert not caplog.records
    assert prune(path, size_bytes=1) == ["running", "open-chain", "open-chain"]
    assert "over --keep-size 1 B" in caplog.text


def test_a_job_that_late_evidence_has_brought_back_stays(path, prune):
    ((job_id,),) = rows(path, "SELECT id FROM jobs WHERE name = 'large'")
    assert "large" in prune(path, 91, before=lambda tracker: tracker.job(job_id))
    assert len(rows(path, "SELECT 1 FROM reports")) == 1200


def test_a_batch_is_small_and_what_was_begun_is_finished(path, prune):
    count = "SELECT count(*) FROM events"
    ((before,),) = rows(path, count)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        assert pruning.thin(db, pruning.oldest_stories(db, 1)[0])
    assert rows(path, count) == [(before - pruning.BATCH_ROWS,)]
    assert prune(path) == ["running", *["chain"] * 2, *["open-chain"] * 2]


def test_a_nodes_samples_go_by_age(path, prune):
    of_nodes = "SELECT 1 FROM samples WHERE node_id != ''"
    prune(path, days_later=89)
    assert rows(path, of_nodes)
    prune(path, days_later=91)
    assert not rows(path, of_nodes)


def test_of_a_nodes_old_events_only_the_last_stays(tmp_path, prune):
    Database(path := tmp_path / "rankwatch.db").close()
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for number in range(1201):
            db.execute(*add_event(Event(node={"id": f"node-{number % 2}"})))
        db.execute(*add_event(Event(session={"id": "old"})))
        db.execute(*add_event(Event(node={"id": "node-0"}, event_time=retention.now())))
    prune(path)
    assert rows(path, "SELECT sequence FROM events") == [(1200,), (1201,), (1203,)]


@pytest.mark.parametrize("number", [1, 2])
def test_an_upgrade_removes_nothing_until_it_is_asked_to(tmp_path, prune, caplog, number):
    path = shutil.copy(FORMATS / f"database-{number}.db", tmp_path / "rankwatch.db")
    everything = [name for (name,) in rows(path, "SELECT name FROM jobs ORDER BY position")]
    assert prune(path, days_later=9999) == everything
    assert "nothing is removed" in caplog.text
    assert prune(path, days_later=9999, size_bytes=1 << 30) == everything
    assert prune(path, days_later=9999, seconds=DAY_SECONDS) == []


def test_a_live_server_stays_bounded_and_tells_a_watcher_what_it_missed(tmp_path, ray):
    server = TunedServer(tmp_path, ray.address, ["--keep-size", "2MiB"], **QUICK)
    with server, ScriptedAgent(server) as agent:
        api, jobs = server.api, []
        for _ in range(4):
            jobs.append(finished_job(api, ray, agent, 20, size=30_000))
            wait_for(lambda: ids(api.ListJobs()) == [jobs[-1].id])
        assert rows(tmp_path / "rankwatch.db", "PRAGMA page_count")[0][0] * 4096 < 4 * MIB
        ((pruned,),) = rows(tmp_path / "rankwatch.db", "SELECT pruned_sequence FROM retention")
        with refused("INVALID_ARGUMENT", "retention has removed", f"Resume after {pruned}"):
            next(api.WatchEvents(after_sequence=pruned - 1))
        with refused("NOT_FOUND"):
            next(api.WatchRun(run_id=jobs[0].id, after_sequence=1))
        assert next(api.WatchEvents(after_sequence=pruned)).events[0].sequence == pruned + 1
        assert {event.job.id for event in history(api)} == {"", jobs[-1].id}


def read_flags(*flags):
    command = click.command()(retention_options(lambda keep_for, keep_size: (keep_for, keep_size)))
    return command.main(list(flags), standalone_mode=False)


def test_the_flags():
    assert read_flags() == (None, None)
    assert read_flags("--keep-for", "2 days", "--keep-size", "1GiB") == (2 * DAY_SECONDS, 1 << 30)
    assert read_flags("--keep-for", "unlimited", "--keep-size", "Unlimited") == (math.inf,) * 2


@pytest.mark.parametrize(
    "flag",
    [f"--keep-for={v}" for v in ("30", "0", "0d", "-1d", "nan", "", "3 months")]
    + [f"--keep-size={v}" for v in ("20", "0", "lots")],
)
def test_a_flag_that_could_cost_all_history_is_refused(flag):
    with pytest.raises(InvalidInput, match=flag.partition("=")[0]):
        read_flags(flag)
