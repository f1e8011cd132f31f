"""Builds and runs the TorchTrainer of a FILE:FUNCTION job."""

import importlib
import os
from collections.abc import Callable
from typing import Any

from rankwatch_hook.journal import Json
from rankwatch_hook.versions import ray_version


def import_root(path: str) -> str:
    """The folder from which the file is imported: the one above its packages."""
    folder = os.path.dirname(path)
    while folder.strip(os.sep) and os.path.exists(os.path.join(folder, "__init__.py")):
        folder = os.path.dirname(folder)
    return folder


def run_function(path: str, spec: Json) -> None:
    function = _load(path, spec["name"])

    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    _check_features(ScalingConfig, spec)
    workers = spec["workers"]
    # Left out unless they are set, since older Rays lack label selectors.
    narrowing = {key: spec[key] for key in ("accelerator_type", "label_selector") if spec[key]}
    TorchTrainer(
        function,
        train_loop_config=spec["config"],
        torch_config=TorchConfig(backend=spec["backend"] or None),
        scaling_config=ScalingConfig(
            num_workers=tuple(workers) if isinstance(workers, list) else workers,
            use_gpu="GPU" in spec["resources"],
            resources_per_worker=spec["resources"] or None,
            placement_strategy=spec["strategy"],
            **narrowing,
        ),
        run_config=RunConfig(
            name=spec["run_name"],
            storage_path=spec["storage_path"] or None,
            failure_config=FailureConfig(max_failures=spec["max_failures"]),
        ),
    ).fit()


def _check_features(scaling_class: type, spec: Json) -> None:
    """An older Ray takes a range of workers, and then fails with an error that hides why."""
    if isinstance(spec["workers"], list) and not hasattr(scaling_class, "elasticity_enabled"):
        lacking, remedy = "elastic runs", "give one number of workers"
    elif spec["label_selector"] and not hasattr(scaling_class, "label_selector"):
        lacking, remedy = "label_selector", "leave the labels out"
    else:
        return
    raise ImportError(
        f"this job's Ray Train (Ray {ray_version()}) has no {lacking}: "
        f"{remedy}, or use Ray Train V2 of a newer Ray"
    )


def _load(path: str, name: str) -> Callable[..., Any]:
    relative = os.path.relpath(path, import_root(path) or os.curdir)
    module = importlib.import_module(os.path.splitext(relative)[0].replace(os.sep, "."))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise ImportError(f"{path} has no function named {name!r}")
    return function
