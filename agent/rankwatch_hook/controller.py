"""Records what a run's controller sees."""

import socket
from typing import Any

import ray

from rankwatch_hook.describe import (
    describe_exception,
    describe_metrics,
    describe_non_finite,
    describe_own_logs,
    describe_ranks,
    describe_resources,
    describe_scaling,
)
from rankwatch_hook.journal import Journal, Json

# The controller's states that end an attempt, and those that end the run.
ATTEMPT_OUTCOMES = {
    "FINISHED": "OUTCOME_SUCCEEDED",
    "ERRORED": "OUTCOME_FAILED",
    "ABORTED": "OUTCOME_ABORTED",
    "RESTARTING": "OUTCOME_FAILED",
    "RESIZING": "OUTCOME_RESIZED",
}
FINAL_STATES = ("FINISHED", "ERRORED", "ABORTED")


class ControllerRecorder:
    """Numbers a run's attempts and reports, and journals each step once."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.attempt = 0
        self._attempt_open = False
        self._failed_ranks: set[int] = set()
        self._reports = 0
        self._ended = False

    def run_started(self, context: Any, driver: Json | None = None) -> None:
        storage = context.run_config.storage_path
        run = {
            "name": context.run_config.name,
            "scaling": describe_scaling(context.scaling_config),
            "driver": driver,
            "backend_config": type(context.backend_config).__name__,
            "storage_path": f"{_without_credentials(str(storage))}/{context.run_config.name}",
            "controller": {
                "actor_id": ray.get_runtime_context().get_actor_id(),
                "hostname": socket.gethostname(),
                "logs": describe_own_logs(),
            },
        }
        self._journal.write("run_started", run)

    def attempt_requested(self, context: Any) -> None:
        # Ray asks again each minute while it waits for resources. That is still one attempt.
        if not self._attempt_open:
            self.attempt += 1
            self._attempt_open = True
            self._failed_ranks = set()
        request = {
            "world_size": context.num_workers,
            "resources_per_worker": describe_resources(context.resources_per_worker),
        }
        self._journal.write("attempt_requested", request, self.attempt)

    def workers_placed(self, workers: list[Any]) -> None:
        for worker in workers:
            placed = {
                **describe_ranks(worker.distributed_context),
                "pid": worker.metadata.pid,
                "actor_id": worker.actor._actor_id.hex(),
                "ray_node_id": worker.metadata.node_id,
                "node_ip": worker.metadata.node_ip,
                "hostname": worker.metadata.hostname,
                "gpu_ids": [str(gpu) for gpu in worker.metadata.gpu_ids],
                "requested": describe_resources(worker.resources),
            }
            self._journal.write("worker_placed", placed, self.attempt)

    def start_failed(self, error: BaseException) -> None:
        if type(error).__name__ != "WorkerGroupStartupTimeoutError":
            self._end_attempt({"outcome": "OUTCOME_FAILED", "exception": describe_exception(error)})

    def training_started(self) -> None:
        self._journal.write("attempt_running", {}, self.attempt)

    def polled(self, status: Any) -> None:
        for rank, worker in status.worker_statuses.items():
            if worker.error is not None and rank not in self._failed_ranks:
                self._failed_ranks.add(rank)
                failure = {
                    "world_rank": rank,
                    "raised": type(worker.error).__name__ == "UserExceptionWithTraceback",
                    "exception": describe_exception(worker.error),
                }
                self._journal.write("rank_failed", failure, self.attempt)

    def ended_by_order(self, error: BaseException) -> None:
        self._end_attempt({"outcome": "OUTCOME_FAILED", "exception": describe_exception(error)})

    def reported(self, report: Any, metrics: list[Any]) -> None:
        self._reports += 1
        body = {"number": self._reports, **describe_metrics(metrics[0])}
        if non_finite := describe_non_finite(metrics):
            body["non_finite"] = non_finite
        if report.checkpoint is not None:
            body["checkpoint_path"] = str(report.checkpoint.path)
        self._journal.write("report", body, self.attempt)

    def state_changed(self, state: Any) -> None:
        # SHUTTING_DOWN comes before the clean-up of the workers, and knows what follows it.
        coming = getattr(state, "next_state", state)
        name = coming._state_type.name
        if name not in ATTEMPT_OUTCOMES:
            return
        ending: Json = {"outcome": ATTEMPT_OUTCOMES[name]}
        if error := getattr(coming, "training_failed_error", None):
            ending["exception"] = describe_exception(error)
        # A failure is final at once. A success can still fail while the workers shut down.
        if name == "ERRORED" or (coming is state and name in FINAL_STATES):
            self._end_run(ending)
        self._end_attempt(ending)

    def aborted(self) -> None:
        ending = {"outcome": "OUTCOME_ABORTED"}
        self._end_run(ending)
        self._end_attempt(ending)

    def _end_attempt(self, ending: Json) -> None:
        if self._attempt_open:
            self._attempt_open = False
            self._journal.write("attempt_ended", ending, self.attempt)

    def _end_run(self, ending: Json) -> None:
        if not self._ended:
            self._ended = True
            self._journal.write("run_ended", ending)


def _without_credentials(path: str) -> str:
    """A storage URI can hold keys before its host and in its query."""
    scheme, found, rest = path.partition("://")
    if found:
        path = f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"
    return path.rstrip("/")
