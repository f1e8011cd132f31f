"""A script that both versions of Ray Train can run. Rank 1 raises if it is told to."""

import sys

import ddp
import ray.train
import ray.train.torch


def train(config):
    steps = ddp.trainer()
    ray.train.report({"loss": steps()})
    if config["fail"] and ray.train.get_context().get_world_rank() == 1:
        raise ValueError("this shard has no labels")
    ray.train.report({"loss": steps()})


ray.train.torch.TorchTrainer(
    train,
    train_loop_config={"fail": "--fail" in sys.argv},
    scaling_config=ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
).fit()
print("training has finished")
