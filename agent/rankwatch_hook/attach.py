"""Attaches the callback to every `fit()` in this process, without importing Ray early.

Scripts set Ray's variables before they import it, and may set RAY_TRAIN_CALLBACKS or
`py_modules` themselves, which would replace ours. So a few of Ray's functions are wrapped once
the script has imported them.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rankwatch_hook.guard import never_raises
from rankwatch_hook.release import release_on_interrupt
from rankwatch_hook.resume import resume_at_fit
from rankwatch_hook.unseen import notice_early_train_v2, notice_train_v1
from rankwatch_hook.versions import ray_is_supported


def attach() -> None:
    """Arranges the patches. A second call does nothing."""
    if not any(isinstance(finder, _PatchAfterImport) for finder in sys.meta_path):
        patches: dict[str, Callable[[ModuleType], None]] = {
            "ray.train.v2._internal.callbacks.env_callback": _add_our_callback,
            "ray._private.worker": _keep_our_modules,
            "ray.train.v2.api.data_parallel_trainer": _patch_trainer,
            "ray.train.base_trainer": notice_train_v1,
        }
        sys.meta_path.insert(0, _PatchAfterImport(patches))


@never_raises
def _patch_trainer(module: ModuleType) -> None:
    if ray_is_supported():
        release_on_interrupt(module)
        resume_at_fit(module)
    else:
        notice_early_train_v2(module)


@never_raises
def _add_our_callback(module: Any) -> None:
    from_environment = module._initialize_env_callbacks

    @functools.wraps(from_environment)
    def with_ours(*args: Any, **kwargs: Any) -> Any:
        callbacks = from_environment(*args, **kwargs)
        _insert_callback(callbacks)
        return callbacks

    if ray_is_supported():
        module._initialize_env_callbacks = with_ours


@never_raises
def _insert_callback(callbacks: list[Any]) -> None:
    import ray.cloudpickle

    import rankwatch_hook
    from rankwatch_hook.callback import RankwatchCallback

    # By value, so that a controller or worker with a runtime_env of its own needs no import.
    ray.cloudpickle.register_pickle_by_value(rankwatch_hook)
    if not any(isinstance(callback, RankwatchCallback) for callback in callbacks):
        callbacks.insert(0, RankwatchCallback())


@never_raises
def _keep_our_modules(module: Any) -> None:
    """Lets a `fit()` inside a task or a Tune trial find us, whatever the script's py_modules."""
    merge = module._merge_runtime_env

    @functools.wraps(merge)
    def with_ours(job: Any, script: Any, *args: Any, **kwargs: Any) -> Any:
        merged = merge(job, script, *args, **kwargs)
        if merged and job and isinstance(merged.get("py_modules"), list):
            theirs = merged["py_modules"]
            merged["py_modules"] = theirs + [
                m for m in job.get("py_modules", []) if m not in theirs
            ]
        return merged

    module._merge_runtime_env = with_ours


class _PatchAfterImport:
    """An import finder that lets the others find a module, and patches it once it has run."""

    def __init__(self, patches: dict[str, Callable[[ModuleType], None]]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        patch = self._patches.pop(name, None)
        if patch is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._patches[name] = patch
        loader: Any = spec.loader if spec else None
        if getattr(loader, "name", None) != name:  # A loader that serves other modules too.
            return spec
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            patch(module)

        loader.exec_module = execute_and_patch
        return spec
