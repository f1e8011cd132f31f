"""The capabilities in the unit and the manifests are enough, against a staged Ray."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from rankwatch_agent.observing.spy import find_program
from tests.agent.stage import Stage
from tests.deploy.files import DEPLOY, unit_settings
from tests.support.daemons import variables_for
from tests.support.waiting import program, unavailable

NOBODY = 65534
UNIT = {name.removeprefix("CAP_") for name in unit_settings("agent")["CapabilityBoundingSet"]}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    if os.geteuid() != 0:
        unavailable("it takes root to stage a Ray in mounts of its own")
    with contextlib.closing(Stage(tmp_path_factory.mktemp("stage"))) as stage:
        yield stage


@pytest.fixture(scope="module")
def raylet(stage):
    return contained_raylet(stage, NOBODY)


def contained_raylet(stage, user):
    """It has no capability, pids of its own, and a private session folder in mounts of its own."""
    folder = stage.folder / f"session_{user}"
    folder.mkdir()
    runtime = stage.root.fork()
    runtime.run("assert ctypes.CDLL(None).unshare(0x20000000) == 0")  # CLONE_NEWPID
    puppet = stage.raylet(folder, parent=runtime)
    puppet.run(
        f"""libc = ctypes.CDLL(None)
assert libc.unshare(0x20000) == 0  # CLONE_NEWNS
assert libc.mount(None, b"/", None, 0x44000, None) == 0  # MS_REC | MS_PRIVATE
assert libc.mount(b"ray", {bytes(folder)}, b"tmpfs", 0, b"size=1m,mode=700,uid={user}") == 0
os.setgid({user}); os.setuid({user})
assert libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
libc.prctl(4, 1)  # PR_SET_DUMPABLE, as after an exec"""
    )
    return puppet


def run_with(capabilities, *command, **options):
    kept = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities)])
    setpriv = program("setpriv"), "--no-new-privs", "--inh-caps=-all", f"--bounding-set={kept}"
    return subprocess.run([*setpriv, *command], capture_output=True, text=True, **options)


def sees_the_session(raylet, capabilities, home):
    command = sys.executable, "-m", "rankwatch", "agent", "--once", "--json"
    node = json.loads(run_with(capabilities, *command, env=variables_for(home)).stdout)
    (ray_node,) = (each for each in node["rayNodes"] if each["pid"] == raylet.pid)
    is_its_own = [disk["totalBytes"] for disk in ray_node["disks"]] == [str(1 << 20)]
    return is_its_own and not any(ray_node["sessionDir"] in spot for spot in node["blindSpots"])


def test_rays_own_user_needs_no_capability(stage, tmp_path):
    assert sees_the_session(contained_raylet(stage, os.getuid()), [], tmp_path)


def test_another_users_session_takes_two(raylet, tmp_path):
    assert sees_the_session(raylet, UNIT, tmp_path)
    assert not sees_the_session(raylet, UNIT - {"DAC_OVERRIDE"}, tmp_path)
    assert not sees_the_session(raylet, UNIT - {"SYS_PTRACE"}, tmp_path)


def test_py_spy_and_signals_work(raylet):
    dump = find_program(), "dump", "--nonblocking", "--pid", str(raylet.pid)
    assert "serve" in run_with(UNIT, *dump).stdout
    assert run_with(UNIT - {"SYS_PTRACE"}, *dump).returncode != 0
    probe = shutil.which("sh"), "-c", f"kill -0 {raylet.pid}"
    assert run_with(UNIT, *probe).returncode == 0
    assert run_with(UNIT - {"KILL"}, *probe).returncode != 0


def test_the_root_component_has_the_same_but_the_kernels_log():
    component = yaml.safe_load(
        (DEPLOY / "kubernetes/components/root/kustomization.yaml").read_text()
    )
    for step in (step for each in component["patches"] for step in yaml.safe_load(each["patch"])):
        assert set(step["value"]["capabilities"]["add"]) == UNIT - {"SYSLOG"}
