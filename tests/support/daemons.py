"""The real server, agent and CLI, as processes with a home of their own."""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys

import rankwatch
from tests.support.waiting import wait_for

# Above Ray's workers, and below those that Linux gives to any connection while ours is not yet
# bound. Each lane of tests has its own, and the port after each is left for HTTP.
LANE = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
LANES = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
PORTS = range(20_000 + 2 * LANE, 32_766, 2 * LANES)
_ports = itertools.cycle(random.SystemRandom().sample(PORTS, len(PORTS)))


def free_port():
    for port in itertools.islice(_ports, len(PORTS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


def variables_for(home, **extra):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RANKWATCH_")}
    return {**kept, "RANKWATCH_HOME": str(home), **extra}


def run_cli(home, *arguments, cwd=None, env=None, timeout=120, **options):
    return subprocess.run(
        [sys.executable, "-m", "rankwatch", *map(str, arguments)],
        env=variables_for(home, **env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def cli_json(home, *arguments):
    result = run_cli(home, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Daemon:
    """Can be ended and started again."""

    python = sys.executable

    def __init__(self, home, name, arguments, env=None):
        self.home = home
        self.log = home / f"{name}.log"
        self.arguments = arguments
        self.env = env or {}
        self.process = None
        self._log_start = 0

    def start(self):
        self.home.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            self.process = subprocess.Popen(
                [self.python, "-m", "rankwatch", *self.arguments],
                env=variables_for(self.home, **self.env),
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        return self

    def output(self):
        """Since the last start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_for_line(self, pattern):
        def found():
            assert self.process.poll() is None, self.output()
            return re.search(pattern, self.output())

        return wait_for(found, 60, f"{pattern!r} in {self.log}")

    def end(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(20)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.end(signal.SIGKILL)
        assert "Traceback" not in self.log.read_text(errors="replace"), self.log.read_text()


class Server(Daemon):
    """Keeps its port across restarts. By default its Ray address is a port that nothing holds."""

    def __init__(self, home, ray_address=None, arguments=(), env=None):
        self.address = f"127.0.0.1:{free_port()}"
        ray_address = ray_address or f"http://127.0.0.1:{free_port()}"
        flags = ["--listen", self.address, "--ray-address", ray_address, *arguments]
        super().__init__(home, "server", ["server", *flags], env)

    def start(self):
        super().start().wait_for_line("listening on")
        return self

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def client(self, **options):
        return rankwatch.Client(self.address, token=self.token, **options)


class Agent(Daemon):
    """Finds the server through the home. It sees every Ray on the machine, not only a test's."""

    def __init__(self, home, name="test-node", env=None):
        super().__init__(home, f"agent-{name}", ["agent", "--node-name", name], env)
