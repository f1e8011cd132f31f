"""`rankwatch up`: Ray, the server and an agent, each a process of its own."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from rankwatch import models
from rankwatch.cli.dashboard import sign_in_terms
from rankwatch.client import Client
from rankwatch.errors import InvalidInput, RankwatchError
from rankwatch.local import children
from rankwatch.local.children import Child
from rankwatch.local.ray_head import RayHead
from rankwatch.settings import find_home, stored_token
from rankwatch.tls_settings import forget_tls_variables
from rankwatch_protos.channels import join_address

READY = "rankwatch is ready"
OPEN_RAY = (
    "this Ray has no tokens, so every user of this machine can run code as you; "
    "Ray 2.52 or newer has them"
)
START_SECONDS = 60.0
JOB_STOP_SECONDS = 20.0
WATCH_SECONDS = 0.5
# A daemon that keeps dying is started at most this often.
RESTART_SECONDS = 2.0
UNDER_WAY = (models.JobState.PENDING, models.JobState.RUNNING, models.JobState.STOPPING)


def run_cluster(
    home: Path,
    host: str,
    port: int,
    *,
    cpus: int | None,
    insecure: bool,
    webhook: str | None,
    server_flags: Sequence[str] = (),
) -> None:
    """Runs until a signal. SIGQUIT, or a second signal, skips the wait for jobs to stop."""
    forget_tls_variables()
    cluster = LocalCluster(home, host, port, [*server_flags, *["--insecure"] * insecure], webhook)
    children.adopt_orphans()
    children.stop_on_signals()
    try:
        cluster.start(cpus)
        cluster.supervise()
    except children.Stopped as stopped:
        with contextlib.suppress(children.Stopped, RankwatchError):
            cluster.stop_jobs(wait=stopped.number != signal.SIGQUIT)
    finally:
        children.ignore_signals()
        cluster.end()


class LocalCluster:
    def __init__(
        self, home: Path, host: str, port: int, flags: Sequence[str], webhook: str | None
    ) -> None:
        self._home = home
        self._host = host
        self._port = port
        self._flags = flags
        self._webhook = webhook
        self._variables = children.own_variables(home)
        self._address = ""
        self._ray: RayHead | None = None
        self._daemons: dict[Callable[[], Child], Child] = {}

    def start(self, cpus: int | None) -> None:
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._home / "logs").mkdir(exist_ok=True)
        except OSError as error:
            raise InvalidInput(
                f"can't use {self._home}: {error.strerror}. Set RANKWATCH_HOME to another folder."
            ) from None
        # Ray comes first, so that a server which answers can also launch.
        _say("starting Ray")
        self._ray = ray = RayHead(self._home, self._variables, cpus)
        ray.wait_until_ready()
        _say("starting the server and the agent")
        server = self._daemons[self._start_server] = self._start_server()
        listening = server.wait_for_line(r"listening on (\S+:(\d+));", START_SECONDS)
        self._address, self._port = listening[1], int(listening[2])
        agent = self._daemons[self._start_agent] = self._start_agent()
        with self._client() as client:
            agent.wait_until(
                lambda: client.list_nodes(states=[models.NodeState.ONLINE]), START_SECONDS
            )
            dashboard = _sign_in_line(client)
        elsewhere = "" if self._home == find_home() else f" --home {self._home}"
        access = OPEN_RAY if ray.is_open_to_all() else f"its token is in {ray.token_path}"
        _say(
            f"{READY}; Ctrl-C stops it\n"
            f"  dashboard  {dashboard}`rankwatch dashboard{elsewhere}` prints a new link\n"
            f"  server     {self._address}\n"
            f"  Ray        {ray.address} ({access})\n"
            f"  logs       {self._home / 'logs'}\n"
            f"In another terminal: rankwatch submit train.py --wait{elsewhere}"
        )

    def supervise(self) -> None:
        assert self._ray is not None
        ray, ray_was_running = self._ray.child, True
        while True:
            time.sleep(WATCH_SECONDS)
            for start, daemon in self._daemons.items():
                if not daemon.running and time.monotonic() - daemon.started > RESTART_SECONDS:
                    _say(f"{daemon.name} {_ending(daemon)}; starting it again. See {daemon.log}")
                    self._daemons[start] = start()
            if ray_was_running and not ray.running:
                ray_was_running = False
                _say(
                    f"Ray {_ending(ray)}; see {ray.log}. The server still answers about past "
                    "jobs. To launch again, press Ctrl-C and run `rankwatch up`."
                )
            children.reap_orphans(spare=[ray, *self._daemons.values()])

    def stop_jobs(self, *, wait: bool) -> None:
        """So that they go down as stopped, not as killed with their cluster."""
        if not self._address:
            return
        with self._client() as client:
            jobs = [client.stop(job.id) for job in client.list_jobs(states=UNDER_WAY)]
            if not (jobs and wait):
                return
            _say(f"\nstopping {', '.join(job.id for job in jobs)}; Ctrl-C again skips the wait")
            children.stop_on_signals()
            deadline = time.monotonic() + JOB_STOP_SECONDS
            for job in jobs:
                client.wait(job.id, timeout=deadline - time.monotonic())

    def end(self) -> None:
        daemons = list(self._daemons.values())
        if self._ray is not None:
            _say("stopping Ray, the server and the agent")
            self._ray.child.end()
        children.kill_all_descendants(spare=daemons)
        for daemon in reversed(daemons):
            daemon.end()
        children.kill_all_descendants()

    def _client(self) -> Client:
        return Client(self._address, token=stored_token(self._home), home=self._home, timeout=5)

    def _start_server(self) -> Child:
        assert self._ray is not None
        arguments = [
            *("rankwatch", "server", "--listen", join_address(self._host, self._port)),
            *("--ray-address", self._ray.address, "--job-env", f"HOME={Path.home()}"),
            *self._flags,
        ]
        variables = {
            **self._variables,
            "RAY_AUTH_TOKEN": "",
            "RAY_AUTH_TOKEN_PATH": str(self._ray.token_path),
            # Not a flag, which other users of the machine can read.
            "RANKWATCH_WEBHOOK": self._webhook or "",
        }
        return Child("the server", arguments, variables, self._home / "logs" / "server.log")

    def _start_agent(self) -> Child:
        name = os.environ.get("RANKWATCH_NODE_NAME")
        arguments = ["rankwatch", "agent", *(["--node-name", name] if name else [])]
        return Child("the agent", arguments, self._variables, self._home / "logs" / "agent.log")


def _sign_in_line(client: Client) -> str:
    try:
        link = client.create_sign_in_link()
    except RankwatchError:
        return ""
    assert link.expire_time is not None
    return f"{link.url}\n{'':13}it {sign_in_terms(link.expire_time)}; "


def _ending(child: Child) -> str:
    code = child.process.returncode
    return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"


def _say(text: str) -> None:
    # The terminal may be gone, and the clean-up must still run.
    with contextlib.suppress(OSError):
        click.echo(text)
