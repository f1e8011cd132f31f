"""Plays a few jobs through a real server, so that the records to copy are its own."""

import signal
from pathlib import Path
from typing import Any

from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED
from tests.client.world import open_world
from tests.support.scripted_agent import GROUP_FAILED, VALUE_ERROR, ScriptedRun

REPORTS = 10
# For each job: its name, its ranks, how each failed attempt ends, and whether a last one succeeds.
JOBS = (
    ("pretrain", 8, (), True),
    ("finetune", 4, (), True),
    ("ablation", 2, (VALUE_ERROR,), False),
    ("evaluate", 2, (), True),
    ("long-run", 8, (signal.SIGKILL,), True),
    ("sweep-lr", 4, (), True),
    ("no-torch", 0, (), False),
    ("distill", 4, (), True),
    ("new-kernel", 8, (signal.SIGSEGV, VALUE_ERROR), False),
    ("smoke", 2, (), True),
    ("sweep-wd", 4, (), True),
)


def record(home: Path) -> Path:
    """Returns the database. A job with no ranks fails before it starts a run."""
    home.mkdir()
    (script := home / "train.py").touch()
    with open_world(home) as world:
        ids = [world.client.submit(script, name=name).id for name, *_ in JOBS]
        for job_id, (name, ranks, failures, succeeds) in zip(ids, JOBS, strict=True):
            driver = world.start_driver(job_id)
            if ranks:
                run = ScriptedRun([world.agent], ranks, job_id=job_id, name=name).start()
                _train(run, failures, succeeds)
            driver.end(*((0,) if succeeds else (1, GROUP_FAILED if ranks else VALUE_ERROR)))
            status = "SUCCEEDED" if succeeds else "FAILED"
            world.ray.set_status(job_id, status, exit_code=int(not succeeds))
        for job_id in ids:
            world.client.wait(job_id, timeout=30)
    return home / "rankwatch.db"


def _train(run: Any, failures: tuple[object, ...], succeeds: bool) -> None:
    for step in range(1, REPORTS + 1):
        run.report("" if step % 5 else f"/results/{run.name}/{step}", loss=1 / step, step=step)
    for number, how in enumerate(failures, 1):
        run.fail_attempt(1, how)
        if succeeds or number < len(failures):
            run.start_attempt()
    if succeeds:
        run.succeed()
    else:
        run.end(OUTCOME_FAILED)
