"""Pages that are read partly in order and partly from an index."""

import contextlib
import sqlite3

import pytest

from rankwatch_protos.v1.records_pb2 import RunRecord
from rankwatch_protos.v1.run_service_pb2 import ListRunsRequest
from rankwatch_server.queries.history import list_runs
from rankwatch_server.store.rows import put_run
from rankwatch_server.store.schema import migrate

COMMON, RARE, ABSENT = 1, 2, 3


def made_up(number):
    """Times are out of order, as when a node reports late."""
    run = {
        "id": str(number),
        "state": COMMON if number % 37 else RARE,
        "session_id": f"session-{number // 100}",
        "create_time": {"seconds": 1000 + number - 150 * (number % 11 == 0)},
    }
    return RunRecord(run=run)


@contextlib.contextmanager
def holding(records):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        migrate(db, "test")
        for record in records:
            db.execute(*put_run(record, is_open=False))
        yield db


@pytest.mark.parametrize("page_size", [1, 3, 100])
@pytest.mark.parametrize("count", [0, 400])
@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({"states": [COMMON]}, lambda run: run.state == COMMON),
        ({"states": [RARE]}, lambda run: run.state == RARE),
        ({"states": [ABSENT]}, lambda run: False),
        ({"session_id": "session-0"}, lambda run: run.session_id == "session-0"),
        ({"since_time": {"seconds": 1200}}, lambda run: run.create_time.seconds >= 1200),
    ],
)
def test_each_match_comes_once_and_in_order(filters, passes, count, page_size):
    records = [made_up(number) for number in range(count)]
    request, found = ListRunsRequest(page_size=page_size, **filters), []
    with holding(records) as db:
        while not found or request.page_token:
            found.append(list_runs(db, request))
            request.page_token = found[-1].next_page_token
    wanted = [record.run for record in reversed(records) if passes(record.run)]
    assert [run for page in found for run in page.runs] == wanted


@pytest.mark.parametrize(
    "filters", [{"states": [COMMON]}, {"states": [ABSENT]}, {"since_time": {"seconds": 9000}}]
)
def test_a_longer_history_is_no_more_work(filters):
    def steps(count):
        taken = []
        with holding(map(made_up, range(count))) as db:
            db.set_progress_handler(lambda: taken.append(1), 1)
            list_runs(db, ListRunsRequest(page_size=5, **filters))
        return len(taken)

    assert steps(2000) <= 1.5 * steps(200)
