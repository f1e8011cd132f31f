"""DDP on three hosts, which trains until the file named by its argument is there."""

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
    done = torch.zeros(1)
    while not done.item():
        inputs = torch.randn(64, 4)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.1)
        done += Path(config["gate"]).exists()
        torch.distributed.all_reduce(done)
    print(f"rank {rank} is done", flush=True)
    ray.train.report({"loss": loss.item()})


if __name__ == "__main__":
    gate = Path(sys.argv[1])
    print("the driver begins", flush=True)
    ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"gate": str(gate)},
        scaling_config=ray.train.ScalingConfig(num_workers=3),
        run_config=ray.train.RunConfig(
            name=gate.name,
            storage_path=str(gate.parent / "results"),
            failure_config=ray.train.FailureConfig(max_failures=-1),
        ),
    ).fit()
