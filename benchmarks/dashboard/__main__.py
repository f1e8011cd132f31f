"""Loads the Run page of a simulated run in Chromium: `python -m benchmarks.dashboard`."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import targets
from benchmarks.dashboard.timing import time_load, time_refresh
from benchmarks.fleet import Fleet, Shape
from benchmarks.usage import cpu_seconds
from rankwatch import FindingKind
from tests.dashboard.browsing import chromium, tab
from tests.support.daemons import Server
from tests.support.waiting import wait_for

TARGET_MILLISECONDS = 1000
QUIET_SECONDS = 10
PATIENCE_SECONDS = 300
COLOURS = ("state", "lag")
HEADINGS = "run       colour  painted  slowest  server   KiB  | a refresh: server  browser"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--nodes", type=int, default=512, help="each has 8 ranks and 8 GPUs")
    parser.add_argument("--loads", type=int, default=7, help="how often each page is loaded")
    arguments = parser.parse_args()
    if min(arguments.nodes, arguments.loads) < 1:
        parser.error("--nodes and --loads must be 1 or more")
    return arguments


def report_background(server: Any, fleet: Fleet) -> None:
    def counters() -> tuple[float, ...]:
        cpu = cpu_seconds(server.process.pid), cpu_seconds(fleet.process.pid)
        return time.monotonic(), fleet.sample_count(), *cpu

    before = counters()
    time.sleep(QUIET_SECONDS)
    seconds, samples, own, theirs = (b - a for a, b in zip(before, counters(), strict=True))
    print(
        f"with no page open: {samples / seconds:.0f} samples a second; the server uses "
        f"{own / seconds:.0%} of a core and the fleet {theirs / seconds:.0%}"
    )


def report_pages(server: Any, run_id: str, stage: str, ranks: int, count: int) -> float:
    """Each load has an empty cache. Returns the highest median."""
    medians = []
    with chromium() as browser:
        for colour in COLOURS:
            loads, refreshes = [], []
            for _ in range(count):
                with tab(browser, server, server.token) as page:
                    loads.append(time_load(page, f"/runs/{run_id}?colour={colour}", ranks))
                    refreshes.append(time_refresh(page))
            medians.append(_median(loads, "painted"))
            print(
                f"{stage:10}{colour:6}{medians[-1]:9.0f}{max(x.painted for x in loads):9.0f}"
                f"{_median(loads, 'server'):8.0f}{_median(loads, 'sent_bytes') / 1024:6.0f}"
                f"{_median(refreshes, 'server'):21.0f}{_median(refreshes, 'browser'):9.0f}",
                flush=True,
            )
    return max(medians)


def _median(records: list[Any], name: str) -> float:
    return float(statistics.median(getattr(record, name) for record in records))


def main() -> None:
    arguments = parse_arguments()
    shape = Shape(arguments.nodes)
    print(f"{shape.ranks} simulated ranks on {shape.nodes} nodes; {os.cpu_count()} cores")
    with (
        tempfile.TemporaryDirectory() as home,
        Server(Path(home)) as server,
        server.client() as client,
        Fleet(server.address, server.token, shape) as fleet,
    ):
        run_id = fleet.start()
        fleet.slow(shape.ranks // 3)

        def has_straggler() -> bool:
            findings = client.get_diagnosis(run_id).findings
            return any(finding.kind is FindingKind.STRAGGLER for finding in findings)

        wait_for(has_straggler, PATIENCE_SECONDS, "the straggler to be named")
        report_background(server, fleet)
        print(f"medians of {arguments.loads} loads, in milliseconds\n{HEADINGS}")
        running = report_pages(server, run_id, "running", shape.ranks, arguments.loads)
        fleet.kill(2 * shape.ranks // 3)
        wait_for(lambda: client.get_run(run_id).settled, PATIENCE_SECONDS, "the run to settle")
        failed = report_pages(server, run_id, "failed", shape.ranks, arguments.loads)
    is_met = max(running, failed) <= TARGET_MILLISECONDS
    print(targets.judge(f"at most {TARGET_MILLISECONDS} ms", is_met))


if __name__ == "__main__":
    targets.run(main)
