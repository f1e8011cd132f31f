"""Three hosts, each with a Ray node and an agent, and the server on a fourth, with TLS."""

import contextlib
import os
import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from rankwatch import Client, NodeState, RankwatchError, Role
from tests.access.certificates import Authority
from tests.hosts.network import ROOT, Network
from tests.support.waiting import wait_for

RANKWATCH = sys.executable, "-m", "rankwatch"
RAY = sys.executable, "-m", "ray.scripts.scripts"
PORT = 7465
START_SECONDS = 180


@contextlib.contextmanager
def running_rig():
    """With KEEP_HOSTS set, every host's disk is copied to that folder at the end."""
    with contextlib.ExitStack() as stack:
        # Ray's sockets need a short path.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rw-", dir="/tmp")))
        if kept := os.environ.get("KEEP_HOSTS"):
            sockets = shutil.ignore_patterns("sockets")
            stack.callback(shutil.copytree, folder, kept, True, sockets, dirs_exist_ok=True)
        rig = Rig(folder, Network(folder, stack))
        rig.start_ray(rig.head)
        stack.enter_context(rig.start_server())
        for host in rig.hosts:
            rig.start_agent(host)
        rig.start_the_rest_of_ray()
        yield rig


class Rig:
    def __init__(self, folder, network):
        self.folder, self.network = folder, network
        self.watch, self.hosts = network.watch, network.hosts
        self.head, self.bee, self.cat = self.hosts
        self.shared = folder / "shared"
        """What every host and the test can read and write."""
        self.shared.mkdir()
        self.ray_address = f"http://{self.head.ip}:8265"
        self.gcs_address = f"{self.head.ip}:6379"
        self.client = None
        self._authority = Authority(folder, "authority")
        self._agent_tokens = {}
        (folder / "ray_token").write_text(secrets.token_hex(32))
        for host in (self.watch, *self.hosts):
            # Without it, Ray's dashboard asks cloud metadata addresses where it runs.
            (host.disk / "ray_bootstrap_config.yaml").write_text("{}\n")

    def variables(self, **extra):
        """For any process on a host."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RANKWATCH_", "RAY_")) and not name.lower().endswith("_proxy")
        }
        return {
            **kept,
            "HOME": str(self.watch.local),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "RAY_TMPDIR": str(self.watch.local),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.folder / "ray_token"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            **extra,
        }

    def start_server(self):
        cert, key = self._authority.issue("server", self.watch.ip, "127.0.0.1")
        flags = f"--listen={self.watch.ip}:{PORT}", f"--ray-address={self.ray_address}"
        tls = f"--tls-cert={cert}", f"--tls-key={key}"
        self.watch.start("server", *RANKWATCH, "server", *flags, *tls, env=self.variables())
        with socket.create_server(("127.0.0.1", 0)) as door:
            command = sys.executable, "-m", "tests.hosts.door", door.fileno(), self.watch.ip, PORT
            self.watch.start("door", *command, pass_fds=[door.fileno()])
            address = f"127.0.0.1:{door.getsockname()[1]}"
        wait_for(lambda: "listening on" in self.watch.output("server"), START_SECONDS, "a server")
        token = (self.watch.disk / ".rankwatch" / "token").read_text().strip()
        self.client = Client(address, token=token, tls_ca=self._authority.cert)
        return self.client

    def start_agent(self, host):
        if host not in self._agent_tokens:
            made = self.client.create_token(f"agent-{host.name}", Role.AGENT, node=host.name)
            self._agent_tokens[host] = made.secret
        variables = self.variables(
            RANKWATCH_ADDRESS=f"{self.watch.ip}:{PORT}",
            RANKWATCH_TOKEN=self._agent_tokens[host],
            RANKWATCH_TLS_CA=str(self._authority.cert),
        )
        host.start("agent", *RANKWATCH, "agent", env=variables)

    def kill_agent(self, host):
        host.kill(host.processes("rankwatch agent"))

    def start_ray(self, host):
        """Returns at once. Each node has one CPU, so three workers land on three hosts."""
        own = f"--node-ip-address={host.ip}", "--num-cpus=1", f"--object-store-memory={100 << 20}"
        if host is self.head:
            role = "--head", f"--dashboard-host={host.ip}", "--disable-usage-stats"
        else:
            role = f"--address={self.gcs_address}", '--resources={"away": 1}'
        return host.start("ray", *RAY, "start", *own, *role, env=self.variables())

    def start_the_rest_of_ray(self):
        self.wait_for_ray(self.head)
        for host in (self.bee, self.cat):
            self.start_ray(host)
        for host in (self.bee, self.cat):
            self.wait_for_ray(host)

    def kill_ray(self, host):
        everything = host.processes()
        agent = host.processes("rankwatch agent")
        host.kill([process for process in everything if process not in agent])

    def mend(self):
        """Starts whatever agent or Ray node is missing."""
        if not self.head.processes("gcs_server"):
            for host in self.hosts:
                self.kill_ray(host)
        missing = [host for host in self.hosts if not host.processes("raylet/raylet")]
        for host in missing:
            self.kill_ray(host)
        for host in self.hosts:
            if not host.processes("rankwatch agent"):
                self.start_agent(host)
        for host in missing:
            assert self.start_ray(host).wait(START_SECONDS) == 0, host.output("ray")
        for host in self.hosts:
            self.wait_for_ray(host)

    def node(self, host):
        with contextlib.suppress(RankwatchError):
            return self.client.get_node(host.name)
        return None

    def wait_for_ray(self, host):
        """Until the server knows its Ray node from both its agent and the GCS."""

        def ray_node():
            node = self.node(host)
            ray_nodes = node.ray_nodes if node and node.state is NodeState.ONLINE else ()
            return next((ray_node for ray_node in ray_nodes if ray_node.allocation), None)

        return wait_for(ray_node, START_SECONDS, f"Ray on {host.name}")

    def cli(self, *arguments, cwd=ROOT):
        return self.watch.run(*RANKWATCH, *arguments, env=self.variables(), cwd=cwd)
