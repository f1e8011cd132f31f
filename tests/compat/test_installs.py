"""Each light install, in a fresh environment on the oldest supported Python."""

import json
import os
import subprocess

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.compat.environments import Environment, oldest_python, requirements_of, run
from tests.support.daemons import Agent, Server, variables_for
from tests.support.waiting import wait_for

pytestmark = pytest.mark.compat

LOG = """\
Traceback (most recent call last):
  File "train.py", line 3, in <module>
ModuleNotFoundError: No module named 'timm'
"""
ASKS = """
import asyncio, rankwatch
from google.protobuf import __version__

assert __version__.startswith("4."), __version__
with rankwatch.Client() as client:
    assert client.list_jobs() == []
    try:
        client.get_job("nothing")
    except rankwatch.NotFound as error:
        print(error)

async def ask():
    async with rankwatch.AsyncClient() as client:
        print(*(node.hostname for node in await client.list_nodes()))

asyncio.run(ask())
"""


def floors(wheel, *extras):
    """The lowest release that the wheel allows of each dependency, by name."""
    found = {}
    for wanted in map(Requirement, requirements_of(wheel)):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in extras):
            (lowest,) = wanted.specifier
            found.setdefault(wanted.name, []).append(Version(lowest.version))
    return {name: f"{name}=={max(versions)}" for name, versions in found.items()}


class Install:
    def __init__(self, folder, *requirements):
        self.home = folder / "home"
        self.environment = Environment.make(folder / "venv", oldest_python())
        self.environment.install(*requirements)
        self.names = set(self.environment.versions())
        self._folder = folder

    def run(self, *arguments, **options):
        return subprocess.run(
            [self.environment.rankwatch, *arguments],
            env=variables_for(self.home),
            cwd=self._folder,
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )

    def check_basics(self):
        assert not self.names & {"ray", "torch", "numpy"}
        assert "submit" in self.run("--help").stdout
        (failure,) = json.loads(self.run("explain", "-", "--json", input=LOG).stdout)["failures"]
        assert failure["cause"] == "CAUSE_ENVIRONMENT"

    def check_refusals(self, **extras):
        for command, extra in extras.items():
            result = self.run(command)
            assert result.returncode != 0
            assert f"`{extra}` extra" in result.stderr
            assert "Traceback" not in result.stderr

    def daemon(self, daemon):
        daemon.python = self.environment.python
        return daemon


def test_the_base_install_is_the_sdk_and_the_cli(wheel, tmp_path):
    install = Install(tmp_path, wheel)

    install.check_basics()
    assert not install.names & {"uvloop", "psutil", "aiohttp"}
    install.check_refusals(agent="agent", server="server", up="all", demo="all")
    assert "`agent` extra" in install.run("doctor", "--local").stderr


def test_the_agent_install_samples_this_machine(wheel, tmp_path):
    install = Install(tmp_path, f"{wheel}[agent]")

    install.check_basics()
    install.check_refusals(server="server", up="all", demo="all")
    node = json.loads(install.run("agent", "--once", "--json").stdout)
    assert node["hostname"] == os.uname().nodename
    assert int(node["memory"]["totalBytes"]) > 0
    assert json.loads(install.run("doctor", "--local", "--quick", "--json").stdout)["checks"]


def test_the_server_install_answers(wheel, tmp_path):
    install = Install(tmp_path, f"{wheel}[server]")

    install.check_basics()
    install.check_refusals(agent="agent", up="all", demo="all")
    with install.daemon(Server(install.home)):
        assert json.loads(install.run("jobs", "--json").stdout)["jobs"] == []


def test_the_sdk_and_the_daemons_work_on_the_lowest_releases_with_protobuf_4(wheel, tmp_path):
    sdk = Install(tmp_path / "sdk", wheel, *floors(wheel).values())
    lowest = floors(wheel, "agent", "server")
    both = Install(tmp_path / "daemons", f"{wheel}[agent,server]", *lowest.values())

    sdk.check_basics()
    with both.daemon(Server(sdk.home)), both.daemon(Agent(sdk.home, "oldest")):
        wait_for(lambda: "ONLINE" in sdk.run("nodes").stdout)
        said = run(sdk.environment.python, "-c", ASKS, env=variables_for(sdk.home))
    refusal, nodes = said.splitlines()
    assert "nothing" in refusal
    assert nodes == "oldest"
