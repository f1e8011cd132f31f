"""Fills in what a hook would have said, for runs that this server did not launch."""

import signal

from rankwatch_protos.v1.journal_pb2 import OUTCOME_ABORTED, OUTCOME_UNKNOWN, AttemptRequested
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_GCS
from rankwatch_protos.v1.records_pb2 import AttemptRecord, RunRecord, WorkerRecord
from rankwatch_protos.v1.run_pb2 import Outside
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun

OUTSIDE = Outside(
    blind_spots=[
        "metrics and checkpoints",
        "progress, stalls and stragglers",
        "which GPUs Ray gave each rank",
        "ranks that fail before training begins",
    ],
    remedy="install rankwatch where the script runs, and set "
    "RAY_TRAIN_CALLBACKS=rankwatch_hook.Callback",
)


def note_request(record: RunRecord, request: AttemptRequested) -> None:
    """The log gives no scaling config, only each request. One also shows that the run goes on."""
    scaling = record.run.scaling
    scaling.workers = max(scaling.workers, request.world_size)
    scaling.resources_per_worker.CopyFrom(request.resources_per_worker)
    record.ClearField("ending")
    record.run.ClearField("end_time")


def weigh_exit(run: RunRecord, attempt: TrackedAttempt, record: WorkerRecord) -> None:
    """Nothing announces Ray's clean-up, which ends healthy ranks with code 1 or SIGKILL.

    So an exit counts as clean-up until something speaks against that.
    """
    ended, worker = record.worker.exit, record.worker
    is_named = record.traces.HasField("notice") or record.HasField("ray_error")
    is_oom = ended.signal == signal.SIGKILL and ended.oom_kill_count > 0
    lost_raylet = not attempt.record.HasField("ending") and any(
        death.exit.ray_node_id == worker.ray_node_id != "" for death in run.daemon_deaths
    )
    record.released = worker.HasField("exit") and not (is_named or is_oom or lost_raylet)


def weigh_daemon_death(tracked: TrackedRun) -> None:
    if tracked.record.run.HasField("outside") and (attempt := tracked.latest):
        for record in attempt.workers.values():
            if record.released:
                weigh_exit(tracked.record, attempt, record)
    weigh_end(tracked)


def weigh_end(tracked: TrackedRun) -> None:
    """Ray ends a controller whose driver has gone, and no shim in this driver tells of that.

    A controller that leaves in silence was therefore stopped, until something says otherwise.
    """
    record, run = tracked.record, tracked.record.run
    if run.job_id or not (run.HasField("outside") or run.HasField("driver")):
        return
    ended, outcome = run.controller.exit, record.ending.outcome
    both: list[RunRecord | AttemptRecord] = [record]
    both += [tracked.latest.record] if tracked.latest else []
    is_named = record.traces.HasField("notice")
    was_killed = is_named or ended.HasField("signal") or ended.exit_code > 1 or _lost_ray(record)
    was_watched = ended.HasField("last_rss_bytes")
    if not outcome and was_watched and not was_killed:
        for each in both:
            each.ending.outcome = each.ending.outcome or OUTCOME_ABORTED
    elif (outcome == OUTCOME_UNKNOWN and is_named) or (
        outcome == OUTCOME_ABORTED and was_killed and not _has_hooks_word(tracked)
    ):
        for each in both:
            if each.ending.outcome == outcome:
                each.ClearField("ending")


def _has_hooks_word(tracked: TrackedRun) -> bool:
    """A hook's ending has a time of its own. One that was inferred has that of the exit."""
    run = tracked.record.run
    return run.HasField("end_time") and run.end_time != run.controller.exit.exit_time


def _lost_ray(record: RunRecord) -> bool:
    """An interrupted controller exits with 0, and then its script may take its own Ray along."""
    own = record.run.controller.exit
    if own.HasField("exit_code") and own.exit_code == 0:
        return False
    return any(
        death.exit.role == PROCESS_ROLE_GCS or death.exit.ray_node_id == own.ray_node_id
        for death in record.daemon_deaths
    )
