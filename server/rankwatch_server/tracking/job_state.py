"""Where a job stands, from Ray's word where Ray has one, and else from its driver's end."""

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import job_pb2 as pb
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_GCS
from rankwatch_protos.v1.records_pb2 import JobRecord
from rankwatch_protos.v1.recovery_pb2 import ON_HANG_FAIL, ON_HANG_RESTART
from rankwatch_server.diagnosis.waits import is_installing
from rankwatch_server.tracking.nodes import Nodes
from rankwatch_server.tracking.sessions import Sessions

RAY_ENDINGS = {
    "SUCCEEDED": pb.JOB_STATE_SUCCEEDED,
    "FAILED": pb.JOB_STATE_FAILED,
    "STOPPED": pb.JOB_STATE_STOPPED,
}
ENDED = (*RAY_ENDINGS.values(), pb.JOB_STATE_LOST)
DETAILS = {
    pb.JOB_STATE_PENDING: "Ray is preparing its environment",
    pb.JOB_STATE_STOPPING: "a stop was asked for",
    pb.JOB_STATE_STOPPED: "stopped on request",
    pb.JOB_STATE_LOST: "neither Ray nor an agent can say what became of it",
}


def ray_vouches_for(record: JobRecord, sessions: Sessions) -> bool:
    return sessions.answering == record.job.session_id and not record.forgotten_by_ray


def asks_for_recovery(record: JobRecord) -> bool:
    wishes = record.job.spec.recovery
    return wishes.retries > 0 or wishes.on_hang in (ON_HANG_RESTART, ON_HANG_FAIL)


def awaits_an_install(record: JobRecord, nodes: Nodes) -> bool:
    """A script's own runtime_env is installed before its controller can start."""
    node = nodes.by_id.get(record.job.driver.node_id)
    return not record.job.run_ids and node is not None and is_installing(node)


def derive_job(record: JobRecord, nodes: Nodes, sessions: Sessions, *, quiet: bool) -> None:
    """`quiet` says that no evidence has come for a while."""
    job = record.job
    code = _exit_code(record)
    if code is not None:
        job.exit_code = code
    job.state = _state(record, nodes, sessions, quiet=quiet)
    if job.state not in RAY_ENDINGS.values():
        job.ClearField("end_time")
    elif record.ray.HasField("end_time"):
        job.end_time.CopyFrom(record.ray.end_time)
    elif not job.HasField("end_time"):
        job.end_time.CopyFrom(job.driver.exit.exit_time if job.driver.HasField("exit") else now())


def describe_state(record: JobRecord, nodes: Nodes, sessions: Sessions) -> str:
    """For when neither a run nor a failure says more."""
    job = record.job
    details = DETAILS.get(job.state, "")
    if job.state == pb.JOB_STATE_LOST and nodes.is_lost(job.driver.node_id):
        details += f": {job.driver.hostname}, with its driver, is down or cut off"
    if job.state == pb.JOB_STATE_PENDING and not record.ray.status:
        is_away = job.relaunch_of and not sessions.answering
        details = "waiting for Ray to come back" if is_away else "being handed to Ray"
    elif job.state in (pb.JOB_STATE_STOPPING, pb.JOB_STATE_STOPPED) and record.recovery.stop_reason:
        details = f"rankwatch stopped it: {record.recovery.stop_reason}"
    elif job.state == pb.JOB_STATE_STOPPING and record.ray.status == "PENDING" and job.spec.pip:
        details += "; Ray stops it only once its pip install has ended or timed out"
    elif job.state == pb.JOB_STATE_LOST and _has_a_retry_left(record):
        details += "; it is relaunched if Ray comes back without it"
    elif job.state == pb.JOB_STATE_PENDING and job.spec.pip:
        details = "Ray is installing its pip packages; it has asked for no workers yet"
    elif job.state == pb.JOB_STATE_RUNNING and awaits_an_install(record, nodes):
        details = f"Ray is installing a runtime_env on {job.driver.hostname}"
    return details


def _has_a_retry_left(record: JobRecord) -> bool:
    past = record.recovery
    return past.retry_count < record.job.spec.recovery.retries and not past.concluded


def _state(
    record: JobRecord, nodes: Nodes, sessions: Sessions, *, quiet: bool
) -> pb.JobState.ValueType:
    job = record.job
    if record.ray.status in RAY_ENDINGS:
        return RAY_ENDINGS[record.ray.status]
    vouched = ray_vouches_for(record, sessions)
    # Ray calls a job RUNNING for ever once the raylet under it has died.
    driver_gone = job.driver.HasField("exit") and (quiet or not vouched or job.state in ENDED)
    cluster_gone = sessions.has_ended(job.session_id) or any(
        death.exit.role == PROCESS_ROLE_GCS for death in record.daemon_deaths
    )
    watched = job.HasField("driver") and not (
        nodes.is_lost(job.driver.node_id) or (sessions.has_ended(job.session_id) and quiet)
    )
    ray_had_it = bool(record.ray.status) or record.forgotten_by_ray
    never_started = not job.HasField("driver") and sessions.is_watched(job.session_id, nodes.by_id)
    if driver_gone or (cluster_gone and ray_had_it and never_started):
        if record.stop_requested:
            return pb.JOB_STATE_STOPPED
        return pb.JOB_STATE_SUCCEEDED if _exit_code(record) == 0 else pb.JOB_STATE_FAILED
    unanswered = record.forgotten_by_ray or sessions.ray_is_long_silent
    if (
        ray_had_it
        and not watched
        and not vouched
        and (unanswered or job.state == pb.JOB_STATE_LOST)
    ):
        return pb.JOB_STATE_LOST
    if record.stop_requested:
        return pb.JOB_STATE_STOPPING
    started = record.ray.status == "RUNNING" or job.HasField("driver")
    return pb.JOB_STATE_RUNNING if started else pb.JOB_STATE_PENDING


def _exit_code(record: JobRecord) -> int | None:
    ended = record.job.driver.exit
    if record.ray.HasField("exit_code"):
        return record.ray.exit_code if record.ray.exit_code >= 0 else None
    if ended.HasField("exit_code"):
        return ended.exit_code
    if record.job.driver.HasField("exit") and record.HasField("driver_ended"):
        return None if ended.HasField("signal") else record.driver_ended.exit_code
    return None
