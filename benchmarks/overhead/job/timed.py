"""A job that times itself: timed.py RESULT_FILE EMPTY_RUNS STEP_MS:ROUNDS..."""

import json
import sys
import threading
import time
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch
import torch.distributed

PHASE_SECONDS = 6
SIZE = 128


def work(rounds: int) -> None:
    """Many small operations, so that a thread which takes Python's lock is felt."""
    matrix = torch.ones(SIZE, SIZE)
    for _ in range(rounds):
        torch.mm(matrix, matrix)


def hook_seconds() -> float:
    threads = [t.ident for t in threading.enumerate() if t.name.startswith("rankwatch") and t.ident]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in threads)


def train(config: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    torch.distributed.barrier()
    result: dict[str, Any] = {"running_at": time.time(), "steps": {}}
    gradient, began, hook_before = torch.zeros(1024), time.monotonic(), hook_seconds()
    for milliseconds, rounds in config["phases"]:
        count, start = 1000 * PHASE_SECONDS // milliseconds, time.monotonic()
        for _ in range(count):
            work(rounds)
            torch.distributed.all_reduce(gradient)
        result["steps"][milliseconds] = (time.monotonic() - start) / count
    result["hook_cores"] = (hook_seconds() - hook_before) / (time.monotonic() - began)
    if ray.train.get_context().get_world_rank() == 0 and config["phases"]:
        Path(config["result"]).write_text(json.dumps(result))


def main() -> None:
    result, empty_runs, *phases = sys.argv[1:]
    timed = [[tuple(map(int, phase.split(":"))) for phase in phases]] if phases else []
    for each in timed + [[]] * int(empty_runs):
        ray.train.torch.TorchTrainer(
            train,
            train_loop_config={"result": result, "phases": each},
            scaling_config=ray.train.ScalingConfig(num_workers=2 if each else 1),
            run_config=ray.train.RunConfig(storage_path=str(Path(result).parent / "runs")),
        ).fit()


if __name__ == "__main__":
    main()
