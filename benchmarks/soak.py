"""Whether memory stays flat while staged jobs come and go: `python -m benchmarks.soak`."""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import targets
from benchmarks.chaos.rig import Rig
from rankwatch_protos.wording.units import MIB
from tests.support.jobs_api import JobsApi

PARTS = 8
# Ended jobs linger for a minute, and caches fill.
WARM_UP_PARTS = 4
MOST_GROWTH = 1.05


def soak(rig: Rig, seconds: float) -> dict[str, list[float]]:
    """The median of what was resident in each part, in MiB."""
    processes = {"server": psutil.Process(rig.server.process.pid), "agent": rig.nodes[0].agent()}
    found: dict[str, list[float]] = {name: [] for name in processes}
    print("minute   jobs  server MiB  agent MiB")
    for part in range(1, PARTS + 1):
        sizes = []
        for _ in range(round(seconds / PARTS)):
            time.sleep(1)
            sizes.append([process.memory_info().rss / MIB for process in processes.values()])
        for name, its in zip(processes, zip(*sizes, strict=True), strict=True):
            found[name].append(statistics.median(its))
        minute, server, agent = part * seconds / PARTS / 60, found["server"], found["agent"]
        print(f"{minute:6.1f}{len(rig.accepted):7}{server[-1]:12.1f}{agent[-1]:11.1f}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    if (minutes := parser.parse_args().minutes) < 1:
        parser.error("--minutes must be 1 or more")
    with tempfile.TemporaryDirectory() as folder, JobsApi() as ray, contextlib.ExitStack() as held:
        rig = Rig(Path(folder), ray, held)
        found = soak(rig, 60 * minutes)
        rig.calm_down()
        if rig.problems:
            raise RuntimeError(f"the load was not taken: {rig.problems[0]}")
    for name, sizes in found.items():
        growth = sizes[-1] / sizes[WARM_UP_PARTS - 1]
        verdict = targets.judge(f"at most {MOST_GROWTH}x", growth <= MOST_GROWTH)
        print(f"the {name} over the second half: {growth:.3f}x; {verdict}")


if __name__ == "__main__":
    targets.run(main)
