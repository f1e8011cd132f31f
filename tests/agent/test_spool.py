"""The agent's store of events."""

import contextlib
import sqlite3
import tracemalloc

import pytest

from rankwatch_agent.spool import Position, Spool, SpoolError
from rankwatch_protos.v1.agent_pb2 import AgentEvent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents" / "node.db"


def opened(path):
    return contextlib.closing(Spool(path))


def add(spool, *names):
    events = [AgentEvent(session_id=name) for name in names]
    for event in events:
        spool.append(event)
    return events


def alter(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(statement)


def test_only_unacknowledged_events_survive_a_restart(path):
    with opened(path) as first:
        a, b, c = add(first, "a", "b", "c")
        assert a.sequence < b.sequence < c.sequence
        assert first.after(b.sequence) == [c]
        first.acknowledge(a.sequence)
    with opened(path) as second:
        assert (second.id, second.after(0)) == (first.id, [b, c])
    assert path.parent.stat().st_mode & 0o777 == 0o700
    with opened(path.with_name("other.db")) as other:
        assert other.id != first.id


def test_numbers_rise_although_the_clock_goes_back(path, monkeypatch):
    with opened(path) as spool:
        (old,) = add(spool, "a")
        spool.acknowledge(old.sequence)
    monkeypatch.setattr("rankwatch_agent.spool.time.time_ns", lambda: 0)
    with opened(path) as spool:
        assert add(spool, "b")[0].sequence == old.sequence + 1
        spool.acknowledge(old.sequence + 50)
        assert add(spool, "c")[0].sequence == old.sequence + 51


def test_batches_are_bounded_and_a_large_event_still_goes(path):
    with opened(path) as spool:
        events = add(spool, "a" * 400_000, "b" * 400_000, "c" * 2_000_000, "d")
        sizes = [len(spool.after(sent)) for sent in (0, *(e.sequence for e in events))]
    assert sizes == [2, 1, 1, 1, 0]


def test_sessions_and_positions_are_kept_until_forgotten(path):
    with opened(path) as spool:
        for session in ("/z", "/gone", "/a", "/z"):
            spool.remember_session(session)
            spool.set_position(session, "1-2", Position(3, 44, finished=True))
        spool.forget_session("/gone")
    with opened(path) as spool:
        assert spool.sessions() == ["/z", "/a"]
        assert spool.positions("/a") == {"1-2": Position(3, 44, finished=True)}
        assert spool.positions("/gone") == {}


def test_events_go_out_while_the_disk_is_full_and_are_saved_later(path, caplog):
    with opened(path) as spool:
        spool._db.execute("PRAGMA max_page_count = 1")
        events = add(spool, "a" * 100_000, "b")
        spool.save()
        spool.save()
        assert spool.after(0) == events
        assert [record.getMessage() for record in caplog.records] == [
            "can't save events (database or disk is full); they are kept in memory"
        ]
        spool._db.execute("PRAGMA max_page_count = 100000")
    with opened(path) as spool:
        assert spool.after(0) == events


@pytest.mark.parametrize("existing", [False, True])
def test_a_second_agent_is_refused(path, existing):
    if existing:
        Spool(path).close()
    with opened(path), pytest.raises(SpoolError, match=r"another agent is running.*--node-name"):
        Spool(path)


def test_a_newer_format_is_refused_and_left_alone(path):
    Spool(path).close()
    alter(path, "PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(SpoolError, match=r"newer rankwatch \(format 2\); upgrade"):
        Spool(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: alter(path, "DROP TABLE events"),
        lambda path: alter(path, "DELETE FROM spool"),
        lambda path: alter(path, "INSERT INTO events VALUES (1, x'ff')"),
    ],
    ids=["junk", "no table", "no id", "bad event"],
)
def test_a_damaged_file_is_named_with_the_fix(path, damage):
    Spool(path).close()
    damage(path)
    with pytest.raises(SpoolError, match=r"node\.db is damaged.*Delete it"):
        Spool(path)


def test_a_home_that_cannot_be_made_is_named(path):
    path.parent.touch()
    with pytest.raises(SpoolError, match=r"can't use .*node\.db"):
        Spool(path)


def test_a_full_disk_leaves_nothing_in_memory_that_was_acknowledged(path):
    with opened(path) as spool:
        spool._db.execute("PRAGMA max_page_count = 1")
        add(spool, "a" * 100_000)
        spool.save()
        tracemalloc.start()
        for offset in range(2000):
            (event,) = add(spool, "a" * 10_000)
            spool.set_position("/s", "1-2", Position(0, offset))
            spool.save()
            spool.acknowledge(event.sequence)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert held < 100_000
        (last,) = add(spool, "b")
        spool._db.execute("PRAGMA max_page_count = 100000")
    with opened(path) as spool:
        assert (spool.after(0), spool.positions("/s")) == ([last], {"1-2": Position(0, 1999)})


def test_a_few_large_events_fill_it(path, monkeypatch):
    monkeypatch.setattr("rankwatch_agent.spool.FULL_BYTES", 1000)
    with opened(path) as spool:
        first, _ = add(spool, "a" * 600, "b" * 600)
    with opened(path) as spool:
        assert spool.full
        spool.acknowledge(first.sequence)
        assert not spool.full


def test_an_acknowledged_event_leaves_no_trace_on_disk(tmp_path):
    def is_on_disk():
        return any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())

    with contextlib.closing(Spool(tmp_path / "spool.db")) as spool:
        spool.append(event := AgentEvent(session_id="hunter2"))
        spool.save()
        assert is_on_disk()
        spool.acknowledge(event.sequence)
        spool.save()
        spool.save()
        assert not is_on_disk()
