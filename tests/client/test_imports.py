"""The base install is light and typed."""

import subprocess
import sys
from importlib.resources import files

import pytest

from rankwatch.cli.catalog import MODULES
from rankwatch.cli.main import rankwatch as group

HEAVY = {"ray", "torch", "uvloop", "psutil", "pynvml", "aiohttp"}
DAEMONS = {"rankwatch_agent", "rankwatch_hook", "rankwatch_server"}
# Unlike -X importtime, this also shows what importlib loads.
LISTING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from rankwatch.cli.main import main
main()
"""


@pytest.mark.parametrize("arguments", [["-c", "import rankwatch"], ["-m", "rankwatch", "--help"]])
def test_nothing_heavy_is_loaded(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "rankwatch" in loaded
    assert not loaded & (HEAVY | DAEMONS)


def run_and_list_modules(*arguments):
    command = [sys.executable, "-c", LISTING, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, set(result.stderr.split())


def test_ranks_loads_only_what_it_needs(history):
    output, loaded = run_and_list_modules("ranks", history.bad.id)
    assert "RANK" in output
    assert not {name.partition(".")[0] for name in loaded} & (HEAVY | DAEMONS | {"yaml"})
    commands = {module for module in MODULES.values() if f"rankwatch.cli.{module}" in loaded}
    assert commands == {"queries", "dashboard", "completion.command"}


def test_no_command_loads_anything_heavy_until_it_runs():
    _, loaded = run_and_list_modules("--help")
    assert {f"rankwatch.cli.{module}" for module in MODULES.values()} <= loaded
    assert not {name.partition(".")[0] for name in loaded} & (HEAVY | DAEMONS)


def test_each_command_is_listed_under_its_own_name():
    assert [command.name for command in group.commands.values()] == list(MODULES)


@pytest.mark.parametrize("package", ["rankwatch", "rankwatch_protos"])
def test_type_checkers_are_told(package):
    assert (files(package) / "py.typed").is_file()
