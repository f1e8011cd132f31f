import os
import re
import signal
import sysconfig

import pytest

from tests.compat.environments import ROOT, Environment, run
from tests.support.waiting import program, unavailable

pytestmark = pytest.mark.compat


def check_demo(isolated, environment):
    isolated.start(environment.rankwatch, "demo")

    assert isolated.process.wait(280) == 0, isolated.output()

    trained, doomed = isolated.output().split("3. Train again")
    losses = [float(loss) for loss in re.findall(r"report \d+: loss=([\d.]+)", trained)]
    assert len(losses) == 6
    assert losses[-1] < losses[0] / 2
    assert re.search(r"ONLINE.*\n(.*\n)*0 .* RUNNING .*\n1 .* RUNNING", trained)
    pid = re.search(r"kill -9 (\d+)", doomed)[1]
    assert re.search(rf"^1 .* {pid} +FAILED +CULPRIT", doomed, re.MULTILINE)
    assert re.search(r"^FAILED  rank 1 ", doomed, re.MULTILINE)
    assert isolated.left_behind() == []
    assert [path.name for path in isolated.temp.glob("rankwatch*")] == []
    assert isolated.attempts_to_call_out() == 0


def files_of(environment):
    found = (path for path in environment.packages.glob("rankwatch*/**/*") if path.is_file())
    return {
        path.relative_to(environment.packages): path.read_bytes()
        for path in found
        if path.suffix != ".pyc" and path.name not in ("RECORD", "WHEEL", "direct_url.json")
    }


def test_from_a_wheel_it_trains_and_names_the_killed_rank(isolated, installed):
    check_demo(isolated, installed)


def test_from_a_git_url_it_does_the_same(isolated, installed, tmp_path):
    program("git")
    if not (ROOT / ".git").exists():
        unavailable("this is no git checkout")
    environment = Environment.make(tmp_path / "venv")
    environment.install("--no-deps", f"git+{ROOT.as_uri()}")
    environment.borrow(sysconfig.get_path("purelib"))

    assert run(environment.rankwatch, "--version").startswith("rankwatch ")
    # The wheel's demo speaks for the same files. Git has others while changes are not committed.
    if files_of(environment) != files_of(installed):
        check_demo(isolated, environment)


def test_ctrl_c_leaves_nothing_behind(isolated, installed):
    isolated.start(installed.rankwatch, "demo")
    isolated.wait_for_text("attempt 1: waiting")

    os.killpg(isolated.process.pid, signal.SIGINT)

    assert isolated.process.wait(60) == 130
    assert isolated.left_behind() == []
    assert [path.name for path in isolated.temp.glob("rankwatch*")] == []
    assert "Traceback" not in isolated.output()
