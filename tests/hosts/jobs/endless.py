"""DDP on three hosts, which trains until the file GATE, its argument, is there.

It reports while GATE.report is there, and GATE.steps grows by a byte with each step.
"""

import sys
import time
from pathlib import Path

import ray.train
import ray.train.torch
import torch


def train(config):
    rank = ray.train.get_context().get_world_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    print(f"rank {rank} trains", flush=True)
    gate, done = Path(config["gate"]), False
    while not done:
        inputs = torch.randn(64, 4)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.1)
        wishes = torch.tensor([gate.exists(), gate.with_suffix(".report").exists()]).int()
        torch.distributed.all_reduce(wishes)
        done, reports = wishes.tolist()
        if reports:
            ray.train.report({"loss": loss.item()})
        if rank == 0:
            with gate.with_suffix(".steps").open("a") as steps:
                steps.write(".")
    print(f"rank {rank} is done", flush=True)
    ray.train.report({"loss": loss.item()})


if __name__ == "__main__":
    gate = Path(sys.argv[1])
    scaling = ray.train.ScalingConfig(num_workers=3)
    if "--spare-the-head" in sys.argv:
        scaling = ray.train.ScalingConfig(num_workers=2, resources_per_worker={"away": 1})
    print("the driver begins", flush=True)
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"gate": str(gate)},
        scaling_config=scaling,
        run_config=ray.train.RunConfig(
            name=gate.name,
            storage_path=str(gate.parent / "results"),
            failure_config=ray.train.FailureConfig(max_failures=-1),
        ),
    ).fit()
