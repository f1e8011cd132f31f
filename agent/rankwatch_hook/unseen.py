"""Journals that the driver has begun a run which the callback can't follow."""

import functools
from typing import Any

from rankwatch_hook.guard import never_raises
from rankwatch_hook.journal import Journal
from rankwatch_hook.versions import ray_is_supported, ray_version

_untold: list[Journal] = []


def tell_unseen_runs_to(journal: Journal) -> None:
    """Only the driver calls it, as no other process has a journal before a run has begun."""
    _untold[:] = [journal]


@never_raises
def notice_train_v1(module: Any) -> None:
    # A Tuner that is given a trainer calls this too, and never `fit`.
    _notice(module.BaseTrainer, "as_trainable")


@never_raises
def notice_early_train_v2(module: Any) -> None:
    _notice(module.DataParallelTrainer, "fit")


def _notice(trainer_class: type, name: str) -> None:
    method = getattr(trainer_class, name)

    @functools.wraps(method)
    def noticed(*args: Any, **kwargs: Any) -> Any:
        _tell()
        return method(*args, **kwargs)

    if _untold:
        setattr(trainer_class, name, noticed)


@never_raises
def _tell() -> None:
    if _untold:
        run = {"ray_version": ray_version(), "ray_is_supported": ray_is_supported()}
        _untold.pop().write("unseen_run", run)
