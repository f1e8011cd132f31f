"""An agent that can't see Ray says what it lacks, and shows no empty list as healthy."""

import contextlib
import json
import re
import shlex
import signal
import subprocess
import sys

from rankwatch import CheckState, FindingKind, RankwatchError
from tests.namespaces.containers import Container
from tests.support.daemons import Server, run_cli, variables_for
from tests.support.waiting import program, unavailable, wait_for

AGENT = sys.executable, "-m", "rankwatch", "agent", "--node-name", "blind"
OWN_PIDS = "--pid", "--fork", "--kill-child"
NO_CAPABILITY = "setpriv --inh-caps=-all --bounding-set=-all"
# What the raylet listens on is named for all who share its network.
LISTEN = (
    "import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); "
    "import os; s.set_inheritable(True); os.execvp(sys.argv[2], sys.argv[2:])"
)


def unshare(*flags):
    prefix = [program("unshare"), *flags]
    if subprocess.run([*prefix, "true"], capture_output=True, timeout=30).returncode:
        unavailable("it takes root to make namespaces")
    return prefix


def sample(home, *prefix):
    command = [*prefix, *AGENT, "--once", "--json"]
    node = json.loads(subprocess.check_output(command, env=variables_for(home), timeout=60))
    assert node["rayError"] in ["", *node["blindSpots"]]
    return node


def test_a_sidecar_with_pids_of_its_own_is_reported_everywhere(tmp_path):
    def lack():
        with contextlib.suppress(RankwatchError):
            return client.get_node("blind").ray_error

    command = [*unshare(*OWN_PIDS, "--mount-proc"), *AGENT]
    with (
        subprocess.Popen(command, env=variables_for(tmp_path), stderr=subprocess.PIPE) as agent,
        contextlib.ExitStack() as held,
    ):
        held.callback(agent.send_signal, signal.SIGKILL)
        client = held.enter_context(held.enter_context(Server(tmp_path)).client())
        said = wait_for(lack)
        table, checkup = run_cli(tmp_path, "nodes").stdout, client.check_cluster(quick=True)
        agent.kill()
        assert agent.stderr.read().decode().count(said) == 1
    assert "shareProcessNamespace" in said
    assert f"blind: {said}" in table
    assert re.search(r"\? +\? +the agent lacks access to Ray", table), table
    (finding,) = (f for f in checkup.findings if f.kind is FindingKind.AGENT_MISSING)
    assert f"{finding.summary}; {finding.advice[0]}" == f"blind: {said}"
    assert next(c.state for c in checkup.checks if c.name == "agents") is CheckState.WARNED


def test_a_raylets_socket_shows_that_ray_runs_out_of_sight(tmp_path_factory):
    path = tmp_path_factory.mktemp("r") / "session_1/sockets/raylet"
    path.parent.mkdir(parents=True)
    listening = sys.executable, "-c", LISTEN, path
    node = sample(path.parent, *unshare("--net"), *listening, *unshare(*OWN_PIDS, "--mount-proc"))
    assert node["rayError"].startswith("Ray runs here, but its processes are hidden")


def test_a_shared_namespace_without_ray_lacks_nothing(tmp_path):
    beside = "sh", "-c", 'sleep 60 & "$@"', "sh"
    assert sample(tmp_path, *unshare(*OWN_PIDS, "--mount-proc", "--net"), *beside)["rayError"] == ""


def test_hidepid_is_named(tmp_path):
    script = f'mount -t proc -o hidepid=2,gid=1 proc /proc && exec {NO_CAPABILITY} "$@"'
    node = sample(tmp_path, *unshare(*OWN_PIDS, "--mount"), "sh", "-c", script, "sh")
    assert re.search("hidepid.*CAP_SYS_PTRACE", node["rayError"])


def test_another_namespaces_proc_is_not_used(pair, tmp_path):
    node = sample(tmp_path, *unshare(*OWN_PIDS))
    assert (node["processes"], "/proc is that of another" in node["rayError"]) == ([], True)


def test_a_container_that_is_closed_to_the_agent_is_not_given_the_agents_figures(
    stage, session_dir, tmp_path
):
    session_dir.mkdir()
    container = Container(stage, session_dir, "aa")
    node = sample(tmp_path, *shlex.split(NO_CAPABILITY))
    (ray_node,) = (ray for ray in node["rayNodes"] if ray["pid"] == container.raylet.pid)
    assert ("shm" in ray_node, ray_node["disks"]) == (False, [])
    assert node["rayError"]
    assert any(re.search(f"{session_dir}.*CAP_SYS_PTRACE", spot) for spot in node["blindSpots"])
