"""Real gloo DDP that stands at a gate halfway. It prints its secrets, as careless code does."""

import json
import os
import sys
import time
from pathlib import Path

import ray.train
import torch
from ray.train.torch import TorchTrainer


def note(name, value):
    draft = Path(os.environ["STAGE"], f"{name}.draft")
    draft.write_text(json.dumps(value))
    draft.rename(draft.with_suffix(".json"))


def train():
    rank = ray.train.get_context().get_world_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for half in range(2):
        for _ in range(20):
            inputs = torch.randn(64, 4)
            loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(loss.item())
        ray.train.report({"loss": losses[-1]})
        note(f"halfway-{rank}", True)
        while not half and not Path(os.environ["STAGE"], "go").exists():
            time.sleep(0.05)
    note(f"rank-{rank}", losses)


def leak(config):
    secrets = f"{os.environ['HF_TOKEN']} and {config['db']['password']}"
    note("secrets", secrets)
    print("logging in with", secrets, flush=True)
    ray.train.report({"loss": 1.0, "login": secrets})
    raise PermissionError(f"refused: {secrets}")


if __name__ == "__main__":
    note("arguments", sys.argv[1:])
    TorchTrainer(
        train,
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=f"{os.environ['STAGE']}/results"),
    ).fit()
