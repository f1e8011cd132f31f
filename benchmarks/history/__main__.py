"""Times lists and `why` on a long and a short history: `python -m benchmarks.history`."""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import targets
from benchmarks.history import copies, originals
from benchmarks.history.questions import Question, questions
from tests.server.harness import Api
from tests.support.daemons import Server

RUN_COUNTS = (1_000, 10_000)
TARGET_RATIO = 1.5
PAIRS = 41


def median_milliseconds(*asked: Question) -> list[float]:
    """In turns, so that whatever else the machine does falls on both alike."""
    times: list[list[float]] = [[] for _ in asked]
    for _ in range(PAIRS):
        for ask, its in zip(asked, times, strict=True):
            began = time.perf_counter()
            ask()
            its.append(1000 * (time.perf_counter() - began))
    return [statistics.median(its) for its in times]


def serve(stack: contextlib.ExitStack, home: Path) -> dict[str, Question]:
    server = stack.enter_context(Server(home))
    api = stack.enter_context(contextlib.closing(Api(server.address, f"Bearer {server.token}")))
    return questions(server, api)


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.history", description=__doc__).parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source = originals.record(folder / "originals")
        homes = [folder / str(count) for count in RUN_COUNTS]
        for home, count in zip(homes, RUN_COUNTS, strict=True):
            copies.seed(source, home, count)
            print(f"{count:,} runs take {(home / source.name).stat().st_size >> 20} MiB")
        short, long = (serve(stack, home) for home in homes)
        counts = "".join(f"{count:9,}" for count in RUN_COUNTS)
        print(f"{f'ms, medians of {PAIRS}':28}{counts}  ratio")
        for name in short:
            before, after = median_milliseconds(short[name], long[name])
            verdict = targets.judge(f"at most {TARGET_RATIO}x", after / before <= TARGET_RATIO)
            print(f"{name:28}{before:9.2f}{after:9.2f}{after / before:6.2f}x  {verdict}")


if __name__ == "__main__":
    targets.run(main)
