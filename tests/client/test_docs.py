"""The reference pages name all that there is."""

import inspect
import re
from pathlib import Path

import click
import pytest

import rankwatch
from rankwatch.cli.common import Exit
from rankwatch.cli.main import rankwatch as group
from rankwatch.jobfile import read_job_file
from rankwatch.options import KEYS
from rankwatch.spec import build_launch
from rankwatch_protos.v1 import (
    agent_pb2,
    dashboard_pb2,
    job_pb2,
    node_service_pb2,
    run_service_pb2,
    token_pb2,
)

PAGES = {
    name: (Path(__file__).parents[2] / "docs" / name).read_text()
    for name in ("api.md", "cli.md", "jobs.md", "sdk.md")
}
SHARED_FLAGS = {"--address", "--token", "--home", "--json", "--version"}
SHARED_FLAGS |= {"--tls", "--tls-ca", "--server-name", "--client-cert", "--client-key"}


def flags_of(command):
    return [option.opts for option in command.params if isinstance(option, click.Option)]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


@pytest.mark.parametrize("name", group.commands)
def test_a_commands_flags_are_in_its_section(name):
    section = re.search(rf"^### `{name}`\n(.*?)(?=^##|\Z)", PAGES["cli.md"], re.M | re.S)
    assert section, f"docs/cli.md has no section for {name}"
    for spellings in flags_of(group.commands[name]):
        assert spellings[0] in flags_in(section[1]) | SHARED_FLAGS
        assert set(spellings) <= flags_in(PAGES["cli.md"])


def test_the_groups_flags_and_the_exit_codes():
    assert {spellings[0] for spellings in flags_of(group)} <= flags_in(PAGES["cli.md"])
    assert re.findall(r"^\| (\d+) \|", PAGES["cli.md"], re.M) == [str(code.value) for code in Exit]


@pytest.mark.parametrize("name", [n for n in vars(rankwatch.Client) if not n.startswith("_")])
def test_a_method_is_shown_with_its_parameters(name):
    shown = re.search(rf"`{name}(\(.*?\))?`", PAGES["sdk.md"])
    assert shown
    if inspect.isfunction(method := getattr(rankwatch.Client, name)):
        parameters = ", ".join(list(inspect.signature(method).parameters)[1:])
        assert f"`{name}({parameters})`" in re.sub(r"\*, |\*\*", "", PAGES["sdk.md"])


def test_exceptions():
    assert [name for name in rankwatch.errors.__all__ if f"`{name}`" not in PAGES["sdk.md"]] == []


@pytest.mark.parametrize(
    "module", [agent_pb2, dashboard_pb2, job_pb2, node_service_pb2, run_service_pb2, token_pb2]
)
def test_services_and_rpcs(module):
    (service,) = module.DESCRIPTOR.services_by_name.values()
    names = [service.name, *service.methods_by_name]
    assert [name for name in names if f"`{name}`" not in PAGES["api.md"]] == []


def test_job_options():
    assert tuple(re.findall(r"^\| `(\w+)` \|", PAGES["jobs.md"], re.M)) == KEYS


def test_the_job_file_shown_is_valid(project):
    (project / "job.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGES["jobs.md"], re.S)[1])
    assert build_launch(*read_job_file("job.yaml", {})).spec.function.scaling.max_workers == 8
