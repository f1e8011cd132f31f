"""The same job with and without rankwatch."""

import json
import os
import time
import timeit
import uuid
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.overhead.bench import JOB_SECONDS, Bench
from benchmarks.overhead.job.timed import PHASE_SECONDS, work
from benchmarks.usage import Usage, cpu_seconds, pss_bytes

STEP_MILLISECONDS = (10, 100)
LOOK_SECONDS = 1


@dataclass(frozen=True)
class Trial:
    start_seconds: float
    step_seconds: dict[int, float]
    hook_cores: float
    agents: list[Usage]
    """Ray's, and then ours if it ran."""


def calibrate() -> list[str]:
    """The job's arguments for steps of about those lengths."""
    torch.set_num_threads(1)
    round_seconds = min(timeit.repeat(lambda: work(200), number=1, repeat=9)) / 200
    return [f"{ms}:{round(ms / 1000 / round_seconds)}" for ms in STEP_MILLISECONDS]


def take_trial(bench: Bench, phases: list[str], *, watched: bool) -> Trial:
    """Without rankwatch, its server and its agent are not running either."""
    cluster, result = bench.cluster, Path(bench.cluster.home, f"{uuid.uuid4().hex}.json")
    agents = [bench.rays_agent().pid]
    if watched:
        agents.append(cluster.agent.process.pid)
    else:
        cluster.agent.end()
        cluster.server.end()
    submitted, looks = time.time(), []
    bench.submit([os.fspath(result), "0", *phases], watched=watched)
    while not result.exists() and time.time() - submitted < JOB_SECONDS:
        looks.append((time.monotonic(), [cpu_seconds(agent) for agent in agents]))
        time.sleep(LOOK_SECONDS)
    # The last looks are those at which the job was training.
    (began, before), (ended, after) = looks[-PHASE_SECONDS * len(phases) // LOOK_SECONDS], looks[-1]
    costs = [
        Usage((b - a) / (ended - began), pss_bytes(agent))
        for agent, a, b in zip(agents, before, after, strict=True)
    ]
    bench.wait_until_idle()
    if not watched:
        cluster.server.start()
        cluster.agent.start()
        cluster.wait_until_watched()
    noted = json.loads(result.read_text())
    steps = {int(ms): seconds for ms, seconds in noted["steps"].items()}
    return Trial(noted["running_at"] - submitted, steps, noted["hook_cores"], costs)
