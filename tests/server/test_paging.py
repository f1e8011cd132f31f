import base64
import json

import pytest

from rankwatch_protos.clock import now
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED
from rankwatch_protos.v1.run_pb2 import Report
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from tests.server.harness import METHODS, TunedServer, ids, items, refused
from tests.support.gcs import Gcs
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun, entry
from tests.support.waiting import wait_for

LISTS = [name for name in METHODS if name.startswith("List")]
OF_A_RUN = ("ListAttempts", "ListWorkers", "ListReports")


@pytest.fixture(scope="module")
def server(tmp_path_factory, jobs_api):
    with Gcs() as gcs:
        for name in "abc":
            gcs.add_node(name, CPU=1)
        arguments = ["--ray-gcs-address", gcs.address]
        with TunedServer(tmp_path_factory.mktemp("home"), jobs_api.address, arguments) as running:
            yield running


@pytest.fixture(scope="module")
def run(server, api, agents):
    """Every list has at least three items."""
    for number in range(3):
        api.launch()
        api.CreateToken(name=f"t{number}", role="ROLE_VIEWER")
        with ScriptedAgent(server, f"extra-{number}", session_id=f"session-{number}") as agent:
            ScriptedRun([agent]).start().succeed()
            agent.send(AgentEvent(gpu={"xid": 79, "uuid": f"GPU-{number}", "event_time": now()}))
            api.AddQuarantine(node_id=f"extra-{number}", force=True)
    wait_for(lambda: len(api.ListSessions().sessions) == 4)
    return start_retried(agents)


def start_retried(agents, **options):
    run = ScriptedRun(agents, 5, **options).start()
    for _ in range(3):
        run.report(loss=1)
        run.fail_attempt(0).start_attempt()
    return run


def lister(api, name, run):
    scope = {"run_id": run.id} if name in OF_A_RUN else {}
    return lambda **fields: getattr(api, name)(**scope, **fields)


def pages(call, page_token="", **fields):
    while True:
        reply = call(page_token=page_token, **fields)
        yield items(reply)
        if not (page_token := reply.next_page_token):
            return


def key(item):
    if isinstance(item, Diagnosis):
        return item.run.id or item.job.id
    names = ("id", "number", "pid", "name", "node_id")
    return next(getattr(item, name) for name in names if hasattr(item, name))


def encoded(text):
    return base64.urlsafe_b64encode(text.encode()).decode()


def send_reports(run, count, **fields):
    reports = [Report(number=number, **fields) for number in range(1, count + 1)]
    for start in range(0, count, 25):
        run.agents[0].send(
            *(entry(run.controller, 1, report=r) for r in reports[start : start + 25])
        )


@pytest.mark.parametrize("name", LISTS)
def test_pages_of_any_size_add_up_to_the_whole_list(api, run, name):
    call = lister(api, name, run)
    whole = [key(item) for item in items(call())]
    assert len(set(whole)) == len(whole) >= 3
    for size in (1, 2, len(whole), len(whole) + 1):
        got = [[key(item) for item in page] for page in pages(call, page_size=size)]
        assert got == [whole[start : start + size] for start in range(0, len(whole), size)]


@pytest.mark.parametrize("name", LISTS)
def test_bad_tokens_and_sizes_are_refused(api, run, name):
    call = lister(api, name, run)
    other = lister(api, LISTS[LISTS.index(name) - 1], run)(page_size=1).next_page_token
    good = call(page_size=1).next_page_token
    parts = json.loads(base64.urlsafe_b64decode(good))
    made_up = [[*parts[:-1], last] for last in (1 << 70, None, 1.5, True, [1])]
    texts = ["{}", "7", "null", "[]", "[" * 100_000, *map(json.dumps, made_up)]
    for token in ("nonsense", "é", good[:-6], other, *map(encoded, texts)):
        with refused("INVALID_ARGUMENT", "page_token"):
            call(page_token=token)
    with refused("INVALID_ARGUMENT", "page_size"):
        call(page_size=-1)


def test_rows_added_between_pages_shift_nothing(api, agents, run):
    names = ("ListJobs", "ListRuns", "ListFailures")
    whole = {name: ids(getattr(api, name)()) for name in names}
    first = {name: getattr(api, name)(page_size=2) for name in names}
    api.launch()
    ScriptedRun(agents).start().fail(0)
    for name in names:
        rest = getattr(api, name)(page_token=first[name].next_page_token)
        assert ids(first[name]) + ids(rest) == whole[name]
        assert ids(getattr(api, name)())[1:] == whole[name]


def test_later_pages_of_workers_stay_with_their_attempt(api, agents):
    run = ScriptedRun(agents, 4).start()
    pids, first = [w.pid for w in run.workers], api.ListWorkers(run_id=run.id, page_size=2)
    run.fail_attempt(0).start_attempt()
    rest = api.ListWorkers(run_id=run.id, page_token=first.next_page_token)
    assert [worker.pid for worker in (*first.workers, *rest.workers)] == pids


@pytest.mark.parametrize("name", OF_A_RUN)
def test_later_pages_stay_with_their_run_when_the_job_starts_another(api, agents, name):
    job, call = api.launch(), getattr(api, name)
    run = start_retried(agents, job_id=job.id).fail_attempt(0).end(OUTCOME_FAILED)
    first = call(run_id=job.id, page_size=1)
    start_retried(agents, job_id=job.id)
    rest = call(run_id=job.id, page_token=first.next_page_token)
    assert items(first) + items(rest) == items(call(run_id=run.id))


def test_a_page_holds_100_by_default_and_1000_at_most(api, agents):
    run = ScriptedRun(agents).start()
    send_reports(run, 1001)
    assert len(api.ListReports(run_id=run.id).reports) == 100
    got = list(pages(api.ListReports, run_id=run.id, page_size=5000))
    assert [len(page) for page in got] == [1000, 1]
    assert [report.number for page in got for report in page] == list(range(1, 1002))


def test_a_page_of_large_items_fits_a_default_client(api, agents):
    run = ScriptedRun(agents).start()
    send_reports(run, 50, text_metrics={"sample": "x" * 100_000})
    got = list(pages(api.ListReports, run_id=run.id))
    assert [report.number for page in got for report in page] == list(range(1, 51))
    assert max(sum(report.ByteSize() for report in page) for page in got) < 4 << 20
