"""Tab completion: the answers, and then the scripts in the real shells."""

import contextlib
import os
import re
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from rankwatch import Role
from rankwatch.cli.completion import remote
from rankwatch.cli.main import rankwatch as group
from tests.client.terminal import Terminal
from tests.client.world import open_world
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.support.waiting import program, wait_for

HOSTILE = ["evil$(touch owned)", "evil`touch owned`", "evil;touch owned", "evil\nrm", "evil*", "-e"]
SHELLS = {
    "bash": ["--norc"],
    "zsh": ["--no-rcs"],
    "fish": ["--no-config", "--private"],
}


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "train.py").touch()
    with open_world(home) as world, ScriptedAgent(world.server, "gpu $(touch owned)", node_id="x1"):
        job = world.client.submit(home / "train.py", name="mnist")
        ScriptedRun([world.agent], name="llama-7b", run_id="abcdef0123456789").start()
        for number, name in enumerate(HOSTILE):
            ScriptedRun([world.agent], name=name, run_id=f"bad{number}").start()
        secret = world.client.create_token("grafana", Role.VIEWER).secret
        world.client.create_token("gone", Role.VIEWER)
        world.client.revoke_token("gone")
        yield SimpleNamespace(server=world.server, job=job.id, viewer=secret)


@pytest.fixture
def complete(named, monkeypatch, cli):
    monkeypatch.setenv("RANKWATCH_HOME", str(named.server.home))
    monkeypatch.delenv("RANKWATCH_ADDRESS")
    monkeypatch.setattr(remote, "DEADLINE_SECONDS", 30)

    def complete(line):
        with monkeypatch.context() as patch:
            patch.setenv("_RANKWATCH_COMPLETE", "line_complete")
            patch.setenv("_RANKWATCH_LINE", f"rankwatch {line}")
            output = cli("")
        assert (output.code, output.err) == (0, "")
        kind, *offers = output.out.splitlines()
        return [offer.partition("\t")[0] for offer in offers] if kind == "words" else kind

    return complete


def parameters(command, path=()):
    yield from ((" ".join(path), parameter) for parameter in command.params)
    for name, child in getattr(command, "commands", {}).items():
        yield from parameters(child, (*path, name))


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("q", ["quarantine"]),
        ("token re", ["revoke"]),
        ("server --keep-f", ["--keep-for"]),
        ("agent --node-", ["--node-name"]),
        ("completion ", ["bash", "zsh", "fish"]),
        ("token create x --role v", ["viewer"]),
        ("runs --state F", ["failed"]),
        ("runs --state=stopped,s", ["stopped,succeeded"]),
        ("plan --strategy strict", ["STRICT_PACK", "STRICT_SPREAD"]),
        ("submit --on-hang res", ["restart"]),
        ("submit --backend n", ["nccl"]),
        ("submit ", "file"),
        ("submit train.py -- --data ", "file"),
        ("submit --working-dir ", "dir"),
        ("--tls-ca ", "file"),
        ("why ll", ["llama-7b"]),
        ("why 'll", ["llama-7b"]),
        ("logs --rank 1 abc", ["abcdef01"]),
        ("logs abcdef0123", ["abcdef0123456789"]),
        ("why llama-7b ", []),
        ("nodes no", ["node-a"]),
        ("quarantine add ", ["x1", "node-a"]),
        ("quarantine remove ", []),
        ("token revoke g", ["grafana"]),
        ("nonsense --what ", sorted(group.commands)),
    ],
)
def test_offers(complete, line, offers):
    assert complete(line) == offers


def test_jobs_and_runs_with_a_hostile_name_are_offered_by_id(complete, named):
    hostile = [f"bad{number}" for number in range(len(HOSTILE))]
    assert sorted(complete("why ")) == sorted([named.job, "llama-7b", *hostile])
    assert complete("why evil") == []
    assert complete("stop ") == complete("runs --job mn") == [named.job]


def test_each_id_node_and_file_has_a_completer(complete):
    wanted = re.compile(r"\[?(ID|NODE|FILE|FOLDER|PATH|JOB\.yaml)\]?")
    for path, parameter in parameters(group):
        if wanted.fullmatch(parameter.metavar or parameter.name.upper()):
            flag = parameter.opts[0] if isinstance(parameter, click.Option) else ""
            is_new = flag == "--request-id" or path == "quarantine remove"
            assert complete(f"{path} {flag} ") or is_new, (path, parameter.name)


def test_the_lines_own_flags_name_the_server(complete, named, monkeypatch, tmp_path):
    monkeypatch.setenv("RANKWATCH_HOME", str(tmp_path))
    monkeypatch.setenv("SECRET", named.viewer)
    line = f"--address {named.server.address} why --token $SECRET ll"
    assert complete(line) == ["llama-7b"]


def test_a_refusal_is_silent(complete, named):
    assert complete("why --token wrong ") == []
    assert complete(f"token revoke --token {named.viewer} ") == []
    assert complete("why --tls-ca /no/such/file ") == []


def test_a_server_that_is_away_or_mute_is_not_waited_for(complete, monkeypatch):
    monkeypatch.setattr(remote, "DEADLINE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        line, began = f"why --address 127.0.0.1:{mute.getsockname()[1]} ", time.monotonic()
        assert complete(line) == []
    assert complete(line) == []
    assert time.monotonic() - began < 3


@contextlib.contextmanager
def open_shell(shell, folder, home):
    """Gives a function that types a line after `rankwatch`, and returns the arguments it makes."""
    log = folder / ".arguments"
    (programs := folder / ".bin").mkdir()
    # A line that is entered is only written down. A busy machine may need a longer deadline.
    (programs / "rankwatch").write_text(
        f"#!{sys.executable}\n"
        "import os, sys\n"
        "if '_RANKWATCH_COMPLETE' not in os.environ and sys.argv[1] != 'completion':\n"
        f"    sys.exit(print(*sys.argv[1:], sep='|', file=open({str(log)!r}, 'a'), flush=True))\n"
        "from rankwatch.cli import main\n"
        "from rankwatch.cli.completion import remote\n"
        "remote.DEADLINE_SECONDS = 30\n"
        "main.main()\n"
    )
    (programs / "rankwatch").chmod(0o755)
    log.touch()
    path = f"{programs}:{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": str(folder), "RANKWATCH_HOME": str(home)}
    with Terminal([program(shell), *SHELLS[shell]], variables, folder, columns=200) as terminal:

        def enter(keys):
            count = len(log.read_text().splitlines())
            terminal.type(f"rankwatch {keys}\r")
            wait_for(lambda: terminal.output and log.read_text().count("\n") > count, 60, keys)
            return log.read_text().splitlines()[count].split("|")

        terminal.type(f"rankwatch completion {shell} > .script; source .script; touch .ready\r")
        wait_for(lambda: terminal.output and (folder / ".ready").exists())
        yield enter
        assert not re.search("Traceback|rror|not found", terminal.output)


@pytest.mark.parametrize("shell", SHELLS)
def test_in_the_real_shell(shell, named, tmp_path):
    (tmp_path / "my train.py").touch()
    (tmp_path / "results.txt").touch()
    (tmp_path / "results").mkdir()
    with open_shell(shell, tmp_path, named.server.home) as enter:
        assert enter("ra\tll\t--state=running,f\t") == [
            "ranks",
            "llama-7b",
            "--state=running,failed",
        ]
        *rest, folder = enter(f"submit --address {named.server.address} --file=my\t--home res\t")
        assert (rest[3], Path(folder)) == ("--file=my train.py", Path("results"))
        assert enter("why bad0\t--full") == ["why", "bad0", "--full"]
    assert not list(tmp_path.glob("owned*"))
