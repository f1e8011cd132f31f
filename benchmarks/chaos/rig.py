"""The real server, nodes with real agents, a stand-in for Ray's Jobs API, and the load on them."""

import contextlib
import itertools
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import grpc
import psutil

import rankwatch
from benchmarks import ROOT
from benchmarks.chaos import job
from benchmarks.chaos.node import START_LINE
from tests.server.harness import Api
from tests.support.daemons import Daemon, Server, variables_for
from tests.support.waiting import wait_for

OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
LAUNCHERS = 3
LAUNCH_SECONDS = 0.5
END_SECONDS = 30


def can_isolate() -> bool:
    """An agent sees every process that it can, so nodes need a pid namespace each."""
    if shutil.which(OWN_PIDS[0]) is None:
        return False
    return subprocess.run([*OWN_PIDS, "true"], capture_output=True).returncode == 0


class Node:
    def __init__(self, name: str, home: Path, ray: Any, *, isolated: bool) -> None:
        self.name = name
        self.session = home.with_name(name) / ray.session_id
        self._log = home / f"{name}.log"
        command = [sys.executable, "-m", "benchmarks.chaos.node", name, str(self.session)]
        self._process = subprocess.Popen(
            [*(OWN_PIDS if isolated else ()), *command, self._log],
            env=variables_for(home),
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._listener = threading.Thread(target=self._pass_on_endings, args=(ray,), daemon=True)
        self._listener.start()

    @property
    def is_linked(self) -> bool:
        """Whether its latest agent has reached the server."""
        return "linked to" in self._log.read_text(errors="replace").rpartition(START_LINE)[2]

    def agent(self) -> psutil.Process:
        wait_for(lambda: self._log.exists() and self.is_linked, what="the agent's link")
        family = psutil.Process(self._process.pid).children(recursive=True)
        return next(process for process in family if "--node-name" in process.cmdline())

    def tell(self, order: str) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `end` says so.
            self._process.stdin.write(f"{order}\n".encode())

    def end(self) -> int:
        """Gives its agent SIGTERM."""
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            return self._process.wait(END_SECONDS)
        finally:
            self._process.kill()
            self._listener.join(END_SECONDS)

    def _pass_on_endings(self, ray: Any) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for job_id in (line.decode().strip() for line in lines):
                failed = job.fails(job_id)
                ray.set_status(job_id, "FAILED" if failed else "SUCCEEDED", exit_code=int(failed))


class Rig:
    def __init__(self, folder: Path, ray: Any, held: contextlib.ExitStack) -> None:
        self.ray = ray
        self.home = folder / "home"
        self.server = Server(self.home, ray.address, env={"RAY_AUTH_TOKEN": "unused"}).start()
        held.callback(self.server.end, signal.SIGKILL)
        self.api = Api(self.server.address, f"Bearer {self.server.token}")
        held.callback(self.api.close)
        self.isolated = can_isolate()
        self.nodes: list[Node] = []
        for number in range(2 if self.isolated else 1):
            self.nodes.append(Node(f"node-{number}", self.home, ray, isolated=self.isolated))
            held.callback(self.nodes[-1].end)
        self.accepted: dict[str, str] = {}
        """Job ids by request id."""
        self.repeated_launches = 0
        self.watched: list[int] = []
        """The sequence of each event that a watcher got."""
        self.problems: list[str] = []
        self._numbers = itertools.count()
        self._calm, self._over = threading.Event(), threading.Event()
        self._client = held.enter_context(self.server.client(retry_for=600))
        self._threads = [
            threading.Thread(target=work, daemon=True)
            for work in (*[self._launch] * LAUNCHERS, self._run_jobs, self._watch)
        ]
        for thread in self._threads:
            thread.start()
        held.callback(self.stop_listening)

    def kill_server(self) -> bool:
        """Returns whether it had begun to serve. The next may be killed before it does."""
        if self.server.end(signal.SIGKILL) != -signal.SIGKILL:
            self.problems.append(f"the server ended by itself: {self.server.output()[-500:]}")
        was_serving = "listening on" in self.server.output()
        Daemon.start(self.server)
        return was_serving

    def await_a_launch(self, seconds: float) -> None:
        """Returns once the server has begun to store a job that Ray does not have yet."""
        folder, deadline = self.home / "launches", time.monotonic() + seconds
        before = set(folder.iterdir())
        while set(folder.iterdir()) <= before and time.monotonic() < deadline:
            time.sleep(0.001)

    def calm_down(self) -> None:
        self._calm.set()
        for launcher in self._threads[:LAUNCHERS]:
            launcher.join(2 * END_SECONDS)

    def stop_listening(self) -> None:
        self._calm.set()
        self._over.set()

    def _launch(self) -> None:
        for number in self._numbers:
            if self._calm.wait(LAUNCH_SECONDS):
                return
            name = f"{'fails' if number % 3 == 1 else 'works'}{number}"
            while name not in self.accepted and not self._over.is_set():
                try:
                    self.accepted[name] = self.api.launch(request_id=name, name=name).id
                except grpc.RpcError as error:
                    self.repeated_launches += 1
                    if error.code() != grpc.StatusCode.UNAVAILABLE and not self._over.is_set():
                        self.problems.append(f"a launch was refused: {error.details()}")
                        time.sleep(LAUNCH_SECONDS)

    def _run_jobs(self) -> None:
        """As Ray would."""
        started = 0
        while not self._over.wait(0.02):
            for job_id in list(self.ray.jobs)[started:]:
                self.ray.set_status(job_id, "RUNNING")
                self.nodes[started % len(self.nodes)].tell(f"run {job_id}")
                started += 1

    def _watch(self) -> None:
        try:
            for event in self._client.watch_events(after_sequence=0):
                self.watched.append(event.sequence)
        except rankwatch.RankwatchError as error:
            if not self._over.is_set():
                self.problems.append(f"the watcher was cut off: {error}")
