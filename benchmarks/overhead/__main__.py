"""Runs real jobs with and without rankwatch: `python -m benchmarks.overhead`."""

import argparse
import compileall
import os
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import ROOT, targets
from benchmarks.overhead.bench import Bench
from benchmarks.overhead.trials import STEP_MILLISECONDS, Trial, calibrate, take_trial
from rankwatch_protos.wording.units import MIB
from tests.support.cluster import Cluster

RUNS_API = "/api/train/v2/runs/v1"
FILLING_JOBS = 4
HEADINGS = 28 * " " + "rankwatch baseline        ratio (its range)"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="of jobs, with and without")
    parser.add_argument("--runs", type=int, default=30, help="stored before the listing is timed")
    arguments = parser.parse_args()
    if arguments.pairs < 1:
        parser.error("--pairs must be 1 or more")
    return arguments


def show(what: str, unit: str, pairs: Iterable[tuple[float, float]], most: float) -> None:
    """Each pair is ours and the baseline's."""
    ours, theirs = zip(*pairs, strict=True)
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    ratio = statistics.median(ratios)
    target = f"at most {most:.3f}x" + f", or {1 / most:.0f}x faster" * (most < 0.5)
    print(
        f"{what:28}{statistics.median(ours):9.2f}{statistics.median(theirs):9.2f} {unit:4}"
        f"{ratio:7.3f}x ({min(ratios):.3f} to {max(ratios):.3f}) ",
        targets.judge(target, ratio <= most),
        flush=True,
    )


def compare_jobs(bench: Bench, count: int) -> None:
    phases, pairs = calibrate(), list[tuple[Trial, Trial]]()
    for number in range(1 + count):
        order = (True, False) if number % 2 else (False, True)
        trials = {watched: take_trial(bench, phases, watched=watched) for watched in order}
        pairs.append((trials[True], trials[False]))
    del pairs[0]  # Its baseline starts 15 s later and steps slower than any other, in our favour.
    agents = [ours.agents[::-1] for ours, _ in pairs]
    show("the agent's CPU", "%", ((100 * a.cores, 100 * b.cores) for a, b in agents), 0.5)
    show("the agent's PSS", "MiB", ((a.pss_bytes / MIB, b.pss_bytes / MIB) for a, b in agents), 0.5)
    for ms in STEP_MILLISECONDS:
        steps = ((1000 * a.step_seconds[ms], 1000 * b.step_seconds[ms]) for a, b in pairs)
        show(f"a step of about {ms} ms", "ms", steps, 1.005)
    starts = ((a.start_seconds, b.start_seconds) for a, b in pairs)
    show("submit to all ranks running", "s", starts, 1.05)
    hook = statistics.median(ours.hook_cores for ours, _ in pairs)
    print(f"the hook's threads take {hook:.2%} of a core in a worker", flush=True)


def compare_queries(bench: Bench, runs: int) -> None:
    client = bench.cluster.client
    run_id = next(run.id for run in client.list_runs() if run.scaling.workers == 2 and run.job_id)
    missing = max(0, runs - len(bench.ask_ray(RUNS_API)["train_runs"]))
    for job in range(min(FILLING_JOBS, missing)):
        share = len(range(job, missing, FILLING_JOBS))
        bench.submit([os.fspath(bench.cluster.home / "filling"), str(share)], watched=True)
    bench.wait_until_idle()
    print(f"Ray has {len(bench.ask_ray(RUNS_API)['train_runs'])} runs, and we have ", end="")
    print(len(client.list_runs()))
    listings = _in_turns(lambda: client.list_workers(run_id), lambda: bench.ask_ray(RUNS_API), 40)
    show("listing a run's workers", "ms", listings, 1 / 10)
    commands = _in_turns(
        lambda: bench.rankwatch("ranks", run_id),
        lambda: bench.ray("list", "actors", "--address", bench.ray_address),
        7,
    )
    show("`rankwatch ranks`", "ms", commands, 1 / 3)


def _in_turns(
    ours: Callable[[], object], theirs: Callable[[], object], count: int
) -> list[tuple[float, float]]:
    return [
        (1000 * timeit.timeit(ours, number=1), 1000 * timeit.timeit(theirs, number=1))
        for _ in range(count)
    ]


def main() -> None:
    arguments = parse_arguments()
    # As pip has done for Ray, and would for us if this were no editable install.
    for folder in ("agent", "client", "protos", "server"):
        compileall.compile_dir(ROOT / folder, quiet=1)
    print(f"{os.cpu_count()} cores; medians\n{HEADINGS}")
    with tempfile.TemporaryDirectory() as home, Cluster(Path(home)).running() as cluster:
        bench = Bench(cluster)
        compare_jobs(bench, arguments.pairs)
        compare_queries(bench, arguments.runs)


if __name__ == "__main__":
    targets.run(main)
