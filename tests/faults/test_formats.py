"""Files as earlier releases wrote them. They are never renewed: a new format adds its own.

Beside each database is what the release that wrote it answered from it.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from google.protobuf import json_format

from rankwatch_agent.journals import SessionJournals
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Spool, SpoolError
from rankwatch_protos.v1.journal_pb2 import JournalEntry, JournalHeader
from rankwatch_server.errors import StartupError
from rankwatch_server.store.database import Database
from rankwatch_server.store.schema import MIGRATIONS
from tests.faults.rig import finished_job, rows
from tests.server.harness import TunedServer
from tests.support.scripted_agent import ScriptedAgent

FORMATS = Path(__file__).with_name("formats")


def reduced_to(old, new):
    """Without the fields that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: reduced_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(reduced_to, old, new))
    return new


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_an_old_database_opens_whole_and_takes_new_jobs(tmp_path, ray, number):
    path = shutil.copy(FORMATS / f"database-{number}.db", tmp_path / "rankwatch.db")
    assert rows(path, "PRAGMA user_version") == [(number,)]
    with TunedServer(tmp_path, ray.address, ["--keep-for", "unlimited"]) as server:
        for method, request, old in json.loads((FORMATS / f"database-{number}.json").read_text()):
            reply = getattr(server.api, method)(**request)
            if method == "WatchRun":
                (reply,) = reply
            if method == "StreamLog":
                assert reduced_to(old, list(map(json_format.MessageToDict, reply))) == old
            else:
                assert reduced_to(old, json_format.MessageToDict(reply)) == old
        with ScriptedAgent(server) as agent:
            finished_job(server.api, ray, agent)
    assert rows(path, "PRAGMA user_version") == [(len(MIGRATIONS),)]
    assert rows(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.fixture
def read_journals(tmp_path):
    shutil.copytree(FORMATS / "journal-1", tmp_path / "session/rankwatch")

    def read():
        folder = str(tmp_path / "session")
        with (
            contextlib.closing(SessionFolder(folder, folder)) as session,
            contextlib.closing(Spool(tmp_path / "spool.db")) as spool,
        ):
            journals = SessionJournals(session, spool)
            journals.read()
            return spool.after(0), [r.problem for r in journals.readers.values() if r.problem]

    return read


def test_a_journal_of_format_1_is_read_whole(read_journals):
    written = []
    for path in sorted((FORMATS / "journal-1").iterdir()):
        # Unlike the agent, this fails on a field that is no longer known.
        first, *lines = path.read_text().splitlines()
        header = json_format.Parse(first, JournalHeader())
        assert header.format == 1
        written += [(header.subject, json_format.Parse(line, JournalEntry())) for line in lines]
    events, problems = read_journals()
    assert ([(event.subject, event.entry) for event in events], problems) == (written, [])
    assert len({entry.WhichOneof("kind") for _, entry in written}) >= 12


def test_a_newer_journal_is_refused_untouched(read_journals, tmp_path):
    paths = list(contents(tmp_path / "session"))
    for path in paths:
        path.write_text(path.read_text().replace('"format":1', '"format":2'))
    before = contents(tmp_path / "session")
    events, problems = read_journals()
    assert events == []
    assert [p.endswith("it has format 2; upgrade the agent") for p in problems] == [True] * len(
        paths
    )
    assert contents(tmp_path / "session") == before


@pytest.mark.parametrize(("kind", "error"), [(Database, StartupError), (Spool, SpoolError)])
def test_a_newer_database_or_spool_is_refused_untouched(tmp_path, kind, error):
    kind(path := tmp_path / "state.db").close()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = contents(tmp_path)
    with pytest.raises(error, match=r"format 99.*upgrade"):
        kind(path)
    assert contents(tmp_path) == before
