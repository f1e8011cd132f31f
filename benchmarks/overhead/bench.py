"""One real Ray, on which a job is started with rankwatch or with Ray's own command."""

import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from tests.support.daemons import variables_for
from tests.support.waiting import wait_for

JOB = Path(__file__).with_name("job")
JOB_SECONDS = 900
# Without it, Ray's own API lists no run.
TRACKING = {"RAY_TRAIN_ENABLE_STATE_TRACKING": "1"}


class Bench:
    def __init__(self, cluster: Any) -> None:
        self.cluster = cluster
        sessions = wait_for(lambda: [s for s in cluster.client.list_sessions() if s.ray_address])
        self.ray_address: str = sessions[0].ray_address
        self._ray_variables = cluster.ray_processes()[0].environ()
        self._token = Path(self._ray_variables["RAY_AUTH_TOKEN_PATH"]).read_text().strip()
        self._direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def rankwatch(self, *arguments: str) -> str:
        return _run("rankwatch", arguments, variables_for(self.cluster.home))

    def ray(self, *arguments: str) -> str:
        return _run("ray.scripts.scripts", arguments, self._ray_variables)

    def ask_ray(self, path: str) -> Any:
        headers = {"Authorization": f"Bearer {self._token}"}
        request = urllib.request.Request(self.ray_address + path, headers=headers)
        with self._direct.open(request, timeout=60) as response:
            return json.load(response)

    def submit(self, arguments: Sequence[str], *, watched: bool) -> None:
        if watched:
            variables = [f"--env={name}={value}" for name, value in TRACKING.items()]
            self.rankwatch("submit", "timed.py", *variables, "--", *arguments)
        else:
            self.ray(
                *("job", "submit", "--no-wait", "--address", self.ray_address),
                *("--working-dir", ".", "--runtime-env-json", json.dumps({"env_vars": TRACKING})),
                *("--", "python", "timed.py", *arguments),
            )

    def wait_until_idle(self) -> None:
        deadline = time.monotonic() + JOB_SECONDS
        while states := {job["status"] for job in self.ask_ray("/api/jobs/")} - {"SUCCEEDED"}:
            if states - {"PENDING", "RUNNING"} or time.monotonic() > deadline:
                raise RuntimeError(f"a job did not succeed: {self.ask_ray('/api/jobs/')}")
            time.sleep(2)

    def rays_agent(self) -> psutil.Process:
        raylet = next(p for p in self.cluster.ray_processes() if p.name() == "raylet")
        marks = "dashboard/agent.py", "DashboardAgent"
        found: psutil.Process = next(
            p for p in raylet.children() if any(mark in " ".join(p.cmdline()) for mark in marks)
        )
        return found


def _run(module: str, arguments: Sequence[str], variables: dict[str, str]) -> str:
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, env=variables, cwd=JOB, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
