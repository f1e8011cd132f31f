"""What the hook does on each Ray, with a stand-in for it. tests/compat has the real ones."""

import json

import pytest

from tests.hook.test_startup import HOOK, folder_with, python

TRAINERS = {
    "ray/train/base_trainer.py": "class BaseTrainer:\n def as_trainable(self): return 'trained'",
    "ray/train/v2/api/data_parallel_trainer.py": (
        "class DataParallelTrainer:\n def fit(self): return 'trained'\n"
        " def _register_sigint_handler(self): pass"
    ),
    "ray/train/v2/_internal/callbacks/env_callback.py": (
        "def _initialize_env_callbacks(): return []"
    ),
}
DRIVER = """
from rankwatch_hook import attach, journal, unseen
unseen.tell_unseen_runs_to(journal.Journal({folder!r}, {{}}))
attach.attach()
from ray.train.base_trainer import BaseTrainer
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2._internal.callbacks.env_callback import _initialize_env_callbacks as callbacks
print({call}, {call}, hasattr(callbacks, "__wrapped__"))
"""
V1, V2 = "BaseTrainer().as_trainable()", "DataParallelTrainer().fit()"


@pytest.mark.parametrize(
    ("version", "call", "attached", "told"),
    [
        ("2.51.0", V2, True, False),
        ("3.0.0.dev0", V2, True, False),
        ("2.100.0", V1, True, True),
        ("2.50.1", V2, False, True),
        ("2.9.3", V1, False, True),
    ],
)
def test_a_run_gets_the_callback_or_is_journaled_as_unseen(tmp_path, version, call, attached, told):
    ray = folder_with(tmp_path, {"ray/__init__.py": f"__version__ = {version!r}", **TRAINERS})

    output = python(DRIVER.format(folder=str(tmp_path), call=call), HOOK.parent, ray)

    assert output == ([f"trained trained {attached}"], "")
    lines = [line for path in tmp_path.glob("rankwatch/*") for line in path.read_text().split()]
    expected = {"ray_version": version, "ray_is_supported": attached}
    assert [json.loads(line)["unseen_run"] for line in lines[1:]] == [expected] * told
