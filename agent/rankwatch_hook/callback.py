"""The Ray Train V2 callback. It only routes Ray's calls."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.train.v2._internal.execution.callback import (
    ControllerCallback,
    ReportCallback,
    WorkerCallback,
    WorkerGroupCallback,
)
from ray.train.v2._internal.execution.context import get_train_context

from rankwatch_hook.controller import ControllerRecorder
from rankwatch_hook.describe import describe_own_logs
from rankwatch_hook.guard import never_raises
from rankwatch_hook.journal import JOB_ID_VARIABLE, Journal, Json
from rankwatch_hook.steering import Steering
from rankwatch_hook.worker import record_worker


def _session_dir() -> str:
    return str(ray._private.worker._global_node.get_session_dir_path())


class RankwatchCallback(ControllerCallback, WorkerGroupCallback, ReportCallback, WorkerCallback):
    """Made in the driver, then pickled to the controller and from there to each worker."""

    def __init__(self) -> None:
        self._subject: Json = {"job_id": os.environ.get(JOB_ID_VARIABLE, "")}
        self._driver: Json = {"pid": os.getpid()}
        with suppress(OSError):
            self._driver["logs"] = describe_own_logs()
        self._controller: ControllerRecorder | None = None
        self._steering: Steering | None = None
        self._worker_journal: Journal | None = None

    def __getstate__(self) -> Json:
        attempt = self._controller.attempt if self._controller else 0
        subject = {**self._subject, "attempt": attempt}
        return {
            "_subject": subject,
            "_driver": self._driver,
            "_controller": None,
            "_steering": None,
            "_worker_journal": None,
        }

    def _open_journal(self, **subject: object) -> Journal:
        return Journal(_session_dir(), {**self._subject, **subject})

    def _record(self, step: Callable[..., None], *args: Any) -> None:
        if self._controller is not None:
            never_raises(step)(self._controller, *args)

    @never_raises
    def after_controller_start(self, train_run_context: Any) -> None:
        self._subject["run_id"] = train_run_context.run_id
        self._controller = ControllerRecorder(self._open_journal(role="PROCESS_ROLE_CONTROLLER"))
        self._controller.run_started(train_run_context, self._driver)
        self._steering = Steering(_session_dir(), train_run_context, self._controller)

    def after_controller_state_update(self, previous_state: Any, current_state: Any) -> None:
        self._record(ControllerRecorder.state_changed, current_state)

    def before_controller_abort(self) -> None:
        self._record(ControllerRecorder.aborted)

    @contextmanager
    def on_worker_group_start(self) -> Iterator[None]:
        # A failed rendezvous reaches no other hook before the workers are cleaned up.
        try:
            yield
        except Exception as error:
            self._record(ControllerRecorder.start_failed, error)
            raise

    def before_worker_group_start(self, worker_group_context: Any) -> None:
        self._record(ControllerRecorder.attempt_requested, worker_group_context)
        if self._steering is not None:
            self._steering.requesting(worker_group_context)

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        if self._steering is not None and (objection := self._steering.objection_to(workers)):
            raise objection
        self._record(ControllerRecorder.workers_placed, workers)
        return {}

    def after_worker_group_training_start(self, worker_group: Any) -> None:
        self._record(ControllerRecorder.training_started)

    def after_worker_group_poll_status(self, worker_group_status: Any) -> None:
        self._record(ControllerRecorder.polled, worker_group_status)
        if self._steering is not None:
            self._steering.polled(worker_group_status)

    def after_report(self, training_report: Any, metrics: list[Any]) -> None:
        self._record(ControllerRecorder.reported, training_report, metrics)

    @never_raises
    def after_init_train_context(self) -> None:
        context = get_train_context()
        self._worker_journal = self._open_journal(
            role="PROCESS_ROLE_WORKER", world_rank=context.get_world_rank()
        )
        record_worker(self._worker_journal, context)

    def before_worker_shutdown(self) -> None:
        if self._worker_journal is not None:
            self._worker_journal.write("worker_released", {})
