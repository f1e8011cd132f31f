"""A script that knows nothing of rankwatch. Files in FOLDER, its argument, steer rank 1."""

import os
import signal
import sys
import time
from pathlib import Path

import ray.train
import ray.train.torch
import torch


def train(config):
    folder, rank = Path(config["folder"]), ray.train.get_context().get_world_rank()
    print(f"rank {rank} trains", flush=True)
    ray.train.report({"loss": 0.5})
    done = torch.zeros(1)
    while not done:
        time.sleep(0.05)
        if rank == 1:
            obey(folder)
        done = torch.tensor([float((folder / "finish").exists())])
        torch.distributed.all_reduce(done)


def obey(folder):
    if (folder / "slow").exists():
        time.sleep(0.15)
    while (folder / "hang").exists():
        time.sleep(0.05)
    if (folder / "raise").exists():
        (folder / "raise").unlink()
        raise ValueError("bad batch")
    if (folder / "die").exists():
        (folder / "die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    print("the driver begins", flush=True)
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"folder": str(folder)},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(
            name=folder.name,
            storage_path=str(folder / "results"),
            failure_config=ray.train.FailureConfig(max_failures=int(sys.argv[2])),
        ),
    ).fit()
