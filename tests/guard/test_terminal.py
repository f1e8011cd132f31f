"""No text of a job's steers the terminal."""

import importlib
import inspect
import pkgutil
import random
import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime, timezone
from enum import Enum
from types import UnionType

import click
import pytest
from google.protobuf.message import Message

import rankwatch.cli
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.wording.text import clean
from tests.client.world import call_cli
from tests.guard.rig import launch
from tests.support.scripted_agent import GROUP_FAILED, ScriptedAgent

POISON = "\x1b]0;title\x07\x1b[2J\x1b[8m\x9b6n\x1bc\x08\r\u202e\x1b"
OUR_STYLES = re.compile(r"\x1b\[(0|1|2|22|3[0-7])m")
HARMFUL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")
VIEW = re.compile(r"\w+_(view|table|tables|lines?)")


def assert_harmless(shown, where):
    found = HARMFUL.search(plain := OUR_STYLES.sub("", shown))
    assert not found, f"{where}: {plain[max(0, found.start() - 80) : found.end()]!r}"


def made_up(kind, chance, depth=0):
    """A value of this type with the poison in every string."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (UnionType, typing.Union):
        is_unset = type(None) in parts and (depth > 5 or chance.random() < 0.15)
        return None if is_unset else made_up(parts[0], chance, depth)
    if origin in (tuple, Sequence, list, typing.get_origin(typing.Iterable[str])):
        count = 0 if depth > 5 else chance.choice([1, 2] if depth == 0 else [0, 1, 1, 2])
        return tuple(made_up(parts[0], chance, depth) for _ in range(count))
    if origin is Mapping:
        return {made_up(parts[0], chance): made_up(parts[1], chance, depth)}
    if is_dataclass(kind):
        hints = HINTS.get(kind) or HINTS.setdefault(kind, typing.get_type_hints(kind))
        # Workers are always on some node.
        depths = {f.name: 0 if f.name == "nodes" else depth + 1 for f in fields(kind)}
        return kind(**{name: made_up(hints[name], chance, at) for name, at in depths.items()})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return chance.choice(list(kind))
    plain = {bool: chance.random() < 0.5, int: chance.choice([1, 2]), float: 1.5, bytes: b""}
    return {**plain, datetime: datetime.now(timezone.utc)}.get(kind, f"{POISON}job")


def views():
    for found in pkgutil.iter_modules(rankwatch.cli.__path__, "rankwatch.cli."):
        for name, view in inspect.getmembers(
            importlib.import_module(found.name), inspect.isfunction
        ):
            takes_replies = "rankwatch.models" in str(inspect.signature(view))
            is_view = VIEW.fullmatch(name) and not name.startswith("_") and takes_replies
            if is_view and view.__module__ == found.name:
                yield view


HINTS = {}
VIEWS = list(views())


def test_the_walk_finds_the_views():
    names = {view.__name__ for view in VIEWS}
    assert names >= {"verdict_view", "stacks_view", "nodes_view", "plan_view", "reports_table"}


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.__name__)
def test_a_view_with_poison_in_every_string(view):
    hints = typing.get_type_hints(view)
    del hints["return"]
    for seed in range(20):
        chance = random.Random(seed)
        shown = view(**{name: made_up(kind, chance) for name, kind in hints.items()})
        assert_harmless(shown if isinstance(shown, str) else "\n".join(shown), seed)


def poison(message):
    for field, value in message.ListFields():
        if isinstance(value, str) and not re.search("job_id|session_id|std..._path", field.name):
            setattr(message, field.name, POISON + value)
        elif isinstance(value, Message):
            poison(value)


class Poisoner(ScriptedAgent):
    def send(self, *events):
        copies = [AgentEvent.FromString(event.SerializeToString()) for event in events]
        for copy in copies:
            poison(copy)
        super().send(*copies)


def test_every_command_on_a_poisoned_job(server, api, jobs_api, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Click would drop some escapes here, and none on a terminal.
    monkeypatch.setattr(click.utils, "should_strip_ansi", lambda *_: False)
    where, shown = ["--home", server.home, "--address", server.address], {}

    def show(*commands):
        for command in commands:
            output = call_cli(capsys, [*command.split(), *where * ("explain" not in command)])
            shown[command] = output.out + output.err
            assert_harmless(shown[command], command)

    with Poisoner(server, "poisoned") as agent:
        driver, run = launch(api, jobs_api, agent)
        job = run.job_id
        run._tell(report={"number": 1, "metrics": {POISON: 1}, "text_metrics": {POISON: POISON}})
        agent.files.update(dict.fromkeys(agent.files, f"{POISON}printed\n".encode()))
        agent.command_error = f"{POISON}refused"
        show(f"stacks {job}", f"profile {job}", f"logs {job} --rank 0", f"wait {job} --timeout 0.1")
        agent.command_error = ""
        show("nodes -p", "gpus")
        run.fail(1)
        driver.end(1, GROUP_FAILED)
        jobs_api.set_status(job, "FAILED", exit_code=1, message=POISON)
        api.settled_job(job)
        about = ("why", "why --full", "ranks", "placement", "metrics", "logs", "wait", "stop")
        show(*(f"{command} {job}{flag}" for command in about for flag in ("", " --json")))
        show("jobs", "runs", "failures", "actions", "why no-such-run")
        show(f"export {job} -o saved", f"export {job} -o -", "explain saved")
    assert "bad batch" in shown[f"why {job}"]
    assert "bad batch" in shown["explain saved"]
    assert "printed" in shown[f"logs {job}"]
    assert "refused" in shown[f"profile {job}"]


@pytest.mark.parametrize("text", ["\x1b\x1b[0m[2J", "\x1b]0;never ended", "\x1bP+q\x1b\\"])
def test_no_escape_forms_when_another_is_taken_out(text):
    assert_harmless(clean(text), text)
