"""The list of runs and of jobs with none: its order, its filters and its cost."""

import contextlib
import sqlite3
import sys

import pytest

from rankwatch import RunState
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.records_pb2 import JobRecord, RunRecord
from rankwatch_protos.v1.run_service_pb2 import ListDiagnosesRequest
from rankwatch_server.errors import InvalidArgument
from rankwatch_server.queries.diagnoses import list_diagnoses
from rankwatch_server.store import rows
from rankwatch_server.store.schema import migrate
from tests.support.jobs_api import SESSION_ID
from tests.support.scripted_agent import VALUE_ERROR, ScriptedDriver, ScriptedRun


@contextlib.contextmanager
def database():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.create_function("casefold", 1, str.casefold)
        migrate(db, "test")
        yield db


@pytest.fixture
def db():
    with database() as opened:
        yield opened


def store(db, name, time, job=None, runs=(), session="s"):
    """`job` and `runs` are states. The runs are NAME0, NAME1 and so on."""
    shared = {"name": name, "session_id": session, "create_time": {"seconds": time}}
    run_ids = [f"{name}{number}" for number in range(len(runs))]
    if job:
        fields = {"id": name, "state": f"JOB_STATE_{job}", "run_ids": run_ids, **shared}
        db.execute(*rows.put_job(JobRecord(job=fields), is_open=False))
    for run_id, state in zip(run_ids, runs, strict=True):
        fields = {"id": run_id, "state": f"RUN_STATE_{state}", "job_id": job and name, **shared}
        db.execute(*rows.put_run(RunRecord(run=fields), is_open=False))


def listed(db, **fields):
    request, found = ListDiagnosesRequest(**fields), []
    while True:
        reply = list_diagnoses(db, request)
        found += [each.run.id or each.job.id for each in reply.diagnoses]
        request.page_token = reply.next_page_token
        if not request.page_token:
            return found


@pytest.mark.parametrize("page_size", [1, 2, 3, 8, 100])
def test_jobs_and_runs_are_in_time_order_across_pages(db, page_size):
    store(db, "late", 9, runs=["RUNNING"])
    store(db, "first", 1, "FAILED")
    store(db, "tie", 5, "PENDING")
    store(db, "tied", 5, "SUCCEEDED", ["FAILED", "SUCCEEDED"])
    store(db, "also", 5, "FAILED")
    store(db, "early", 2, runs=["FAILED"])
    store(db, "last", 10, "PENDING")
    order = ["last", "late0", "tied1", "tied0", "also", "tie", "early0", "first"]
    assert listed(db, page_size=page_size) == order


def test_filters(db):
    store(db, "Stopping", 1, "STOPPING")
    store(db, "unborn", 2, "FAILED", session="other")
    store(db, "after", 3, "FAILED", ["SUCCEEDED", "SUCCEEDED"])
    store(db, "lone", 4, runs=["RESTARTING"], session="third")
    assert listed(db, states=["RUN_STATE_RUNNING"]) == ["Stopping"]
    assert listed(db, states=["RUN_STATE_RESTARTING"]) == ["lone0"]
    assert listed(db, states=["RUN_STATE_FAILED"]) == ["after1", "unborn"]
    assert listed(db, search="sTOP") == ["Stopping"]
    assert listed(db, session_ids=["other", "third"]) == ["lone0", "unborn"]
    assert listed(db, since_time={"seconds": 3}) == ["lone0", "after1", "after0"]
    with pytest.raises(InvalidArgument, match="session_ids: give 100 at most"):
        listed(db, session_ids=["s"] * 101)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="setlimit came with Python 3.11")
def test_the_longest_page_suits_an_old_sqlite(db):
    db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
    for number in range(1, 1002):
        store(db, f"j{number}-", number, "FAILED", ["FAILED"])
    assert listed(db, page_size=1000) == [f"j{number}-0" for number in range(1001, 0, -1)]


def cost(db, **fields):
    """The number of queries, and of SQLite's steps in hundreds."""
    queries, steps = [], []
    db.set_trace_callback(queries.append)
    db.set_progress_handler(lambda: steps.append(1), 100)
    list_diagnoses(db, ListDiagnosesRequest(page_size=50, **fields))
    return len(queries), len(steps)


def test_a_page_costs_the_same_after_a_long_history():
    def costs(count):
        with database() as db:
            for number in range(1, count + 1):
                store(db, f"j{number}-", number, "FAILED", ["FAILED"], session=f"s{number % 3}")
                failure = Failure(id=str(number), run_id=f"j{number}-0", attempt=1)
                db.execute(*rows.put_failure(failure))
            return [
                cost(db),
                cost(db, session_ids=["s1"]),
                cost(db, session_ids=["s1", "s2"]),
                cost(db, session_ids=["s1"], states=["RUN_STATE_FAILED"]),
                cost(db, session_ids=["s1"], states=["RUN_STATE_RUNNING"]),
                cost(db, states=["RUN_STATE_PENDING", "RUN_STATE_RESTARTING"]),
                cost(db, states=["RUN_STATE_FAILED"], since_time={"seconds": count - 9}),
            ]

    long = costs(3000)
    assert [queries for queries, _ in long] == [4, 4, 4, 4, 2, 2, 4]  # Two pages are empty.
    for (_, few), (_, many) in zip(costs(300), long, strict=True):
        assert many <= few + 2


def test_each_agrees_with_the_whole_diagnosis(server, api, jobs_api, agents):
    unborn = api.launch()
    jobs_api.set_status(unborn.id, "FAILED", message="no", error_type="RUNTIME_ENV_SETUP_FAILURE")
    api.settled_job(unborn.id)
    job = api.launch()
    driver = ScriptedDriver(agents[0], job.id).start()
    ScriptedRun(agents, job_id=job.id).start().fail_attempt(0).start_attempt().succeed()
    driver.end(1, VALUE_ERROR)
    jobs_api.set_status(job.id, "FAILED", exit_code=1)
    api.settled_job(job.id)
    ScriptedRun(agents).start().fail_attempt(0).start_attempt().fail(1)
    going = ScriptedRun(agents).start().fail_attempt(0).start_attempt()

    briefs = api.ListDiagnoses().diagnoses
    assert [bool(each.current_failure_id) for each in briefs] == [False, True, True, True]
    assert briefs[0].run.goodput.total_seconds > 0
    for brief in briefs:
        whole = api.GetDiagnosis(run_id=brief.run.id or brief.job.id)
        assert (brief.state, brief.headline) == (whole.state, whole.headline)
        (failure,) = brief.failures
        assert (failure.id, failure.traceback) == (whole.failures[0].id, "")
    with server.client() as client:
        (running,) = client.list_diagnoses(states=[RunState.RUNNING], session_ids=SESSION_ID)
    assert (running.run.id, running.headline) == (going.id, "no failure in this attempt")
