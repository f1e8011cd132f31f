"""Measures the agent with and without other processes: `python -m benchmarks.agent_load`."""

import argparse
import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rankwatch
from benchmarks import targets
from benchmarks.agent_load.crowd import crowd
from benchmarks.agent_load.node import LOADERS_PER_RANK, RANKS, RUN_ID, stage_training
from benchmarks.usage import Usage, measure
from rankwatch_agent.daemon import SAMPLE_SECONDS
from rankwatch_agent.processes import LOOKS
from rankwatch_protos.wording.units import MIB
from tests.agent.stage import Stage
from tests.support.daemons import Agent, Server
from tests.support.waiting import wait_for

OTHERS = 2000
TARGET_RATIO = 1.5
# A drift in the machine's speed falls on both sides alike.
TURNS = (0, OTHERS, OTHERS, 0)
TURN_SECONDS = 10
# The agent reads each new process a few times, and then no more.
SETTLE_SECONDS = (LOOKS + 1) * SAMPLE_SECONDS


def enter_pid_namespace() -> None:
    """Runs this program again as the first process of one, if it may."""
    if os.getpid() == 1:
        return
    as_root = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *as_root, "--pid", "--kill-child", "--mount-proc"]
    if shutil.which("unshare") and not subprocess.run([*unshare, "true"], check=False).returncode:
        os.execvp("unshare", [*unshare, *sys.orig_argv])
    print("no pid namespace can be made here, so the agent also sees this machine's processes")


def sees_everything(client: rankwatch.Client) -> bool:
    """An agent that missed a part of the node would look cheap."""
    if not any(run.id == RUN_ID for run in client.list_runs()):
        return False
    workers, (node,) = client.list_workers(RUN_ID), client.list_nodes()
    pids = {worker.pid for worker in workers if worker.progress}
    loaders = sum(process.owner_pid in pids for process in node.processes)
    holders = {held.local_pid for gpu in node.gpus for held in gpu.processes}
    return len(pids) == RANKS and loaders == RANKS * LOADERS_PER_RANK and holders == pids


def take_turns(folder: Path) -> dict[int, list[Usage]]:
    """By the count of other processes."""
    found: dict[int, list[Usage]] = {count: [] for count in TURNS}
    with (
        contextlib.closing(Stage(folder)) as stage,
        Server(folder / "home") as server,
        server.client() as client,
        Agent(server.home, env=stage_training(stage, folder)) as agent,
    ):
        wait_for(lambda: sees_everything(client), what="the agent to see the whole node")
        for count, turns in itertools.groupby(TURNS):
            with crowd(count):
                time.sleep(SETTLE_SECONDS)
                found[count] += [measure(agent.process.pid, TURN_SECONDS) for _ in turns]
                if not sees_everything(client):
                    sys.exit(f"the agent lost sight of the node:\n{agent.output()}")
    return found


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m benchmarks.agent_load", description=__doc__
    ).parse_args()
    enter_pid_namespace()
    print(f"{RANKS} stand-in GPUs, {RANKS} staged ranks, {RANKS * LOADERS_PER_RANK} children")
    with tempfile.TemporaryDirectory() as folder:
        found = take_turns(Path(folder))
    cores = {count: statistics.mean(u.cores for u in turns) for count, turns in found.items()}
    for count, turns in found.items():
        each = ", ".join(f"{usage.cores:.2%}" for usage in turns)
        size = max(usage.pss_bytes for usage in turns) / MIB
        print(f"{count:5,} other processes: {cores[count]:.2%} of a core ({each}), {size:.1f} MiB")
    ratio = cores[OTHERS] / cores[0]
    print(f"CPU {ratio:.2f}x;", targets.judge(f"at most {TARGET_RATIO}x", ratio <= TARGET_RATIO))


if __name__ == "__main__":
    targets.run(main)
