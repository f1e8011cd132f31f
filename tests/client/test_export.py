"""The file that `export` writes, and the verdict in the SDK's exception."""

import json
import os
import pickle
import subprocess
import sys

import pytest

import rankwatch
from rankwatch.export_file import ExportFile
from rankwatch_protos.v1.export_pb2 import ExportRecord
from tests.client.test_imports import HEAVY


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_explain_prints_what_why_does(history, cli, folder):
    path = folder / f"{history.bad.job_id}.rankwatch.jsonl"
    assert cli("export bad").out == f"{path}\n"
    assert list(folder.iterdir()) == [path]
    for flag in ("", "--full"):
        assert cli(f"explain {path.name} {flag}").out == cli(f"why bad {flag}").out
    asked = cli("why bad --json").json
    assert asked.pop("dashboardUrl").endswith(f"/runs/{history.bad.id}")
    assert cli(f"explain {path.name} --json").json == asked


def test_explain_loads_nothing_beyond_the_base_install(history, cli):
    cli("export bad -o saved")
    command = [sys.executable, "-X", "importtime", "-m", "rankwatch", "explain", "saved"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    loaded = {line.rpartition("|")[2].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert result.stdout.startswith("FAILED")
    assert not loaded & HEAVY


def test_a_file_is_replaced_only_on_request(history, cli, folder):
    path = folder / "saved"
    path.write_text("mine")
    refusal = cli("export bad -o saved")
    assert (refusal.code, "--force" in refusal.err, path.read_text()) == (2, True, "mine")
    said = cli("export bad -o saved --force --json").json
    assert said == {"path": str(path), "sizeBytes": path.stat().st_size}
    assert [cli("export good").code, cli("export good").code] == [0, 2]


def test_standard_output(history, cli, folder):
    header, *records = map(json.loads, cli("export bad -o -").out.splitlines())
    assert header["rankwatchExport"]["formatVersion"] == 1
    assert header["rankwatchExport"]["recordCount"] == len(records) == 11
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    "line", ["nothing", "bad -o missing/saved", "bad -o - --json", "bad -o pipe --force"]
)
def test_a_mistake_leaves_no_file(history, cli, folder, line):
    os.mkfifo("pipe")
    assert cli(f"export {line}").code == 2
    assert [(path.name, path.is_fifo()) for path in folder.iterdir()] == [("pipe", True)]


def test_both_clients(history, connect, folder):
    with connect() as client:
        assert client.export("bad", "saved") == folder / "saved"
        assert client.export(history.live.id).name == f"{history.live.id}.rankwatch.jsonl"
        with pytest.raises(rankwatch.InvalidInput, match="already exists"):
            client.export("bad", "saved")


def test_a_stream_that_starts_afresh_or_ends_early(folder):
    header = ExportRecord(rankwatch_export={"record_count": 2, "subject_id": "../up"})
    record = ExportRecord(node={"id": "a"})
    with ExportFile(None, overwrite=False) as file:
        file.add(header)
        with pytest.raises(rankwatch.ServerError, match="incomplete"):
            file.finish()
    assert list(folder.iterdir()) == []
    with ExportFile(None, overwrite=False) as file:
        for each in (header, record, header, record, record):
            file.add(each)
        assert file.finish() == folder / "up.rankwatch.jsonl"
    assert len(file.path.read_text().splitlines()) == 3


def test_job_failed_carries_the_verdict_and_pickles(history, connect, cli):
    with connect() as client, pytest.raises(rankwatch.JobFailed) as caught:
        client.wait("bad", check=True)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert f"{error}\n" == f"job {history.bad.job_id} {cli('why bad').out}"
        assert "\x1b" not in str(error)
        assert error.failure.cause is rankwatch.Cause.USER_EXCEPTION
        assert (error.failure.attempt, error.failure.culprit_ranks) == (2, (0,))
