"""The death of a GCS, a raylet, a driver or a controller. Each takes down those after it."""

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_DRIVER,
    PROCESS_ROLE_GCS,
    PROCESS_ROLE_RAYLET,
    ControlProcess,
    ExceptionInfo,
    ProcessExit,
    ProcessRole,
)
from rankwatch_protos.v1.records_pb2 import Death, Traces
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.deaths import End, judge_death
from rankwatch_server.diagnosis.figures import add_figures
from rankwatch_server.diagnosis.raises import judge_raise

# These say more than that the process was lost.
DEEPER_CAUSES = (
    pb.CAUSE_DISK_FULL,
    pb.CAUSE_LIMIT_REACHED,
    pb.CAUSE_OOM_KILLED,
    pb.CAUSE_PREEMPTED,
    pb.CAUSE_RAY_MEMORY_KILL,
    pb.CAUSE_SHM_EXHAUSTED,
)
# A driver runs the user's code, so its crash or exit is the user's to look into.
DRIVERS_OWN_CAUSES = (pb.CAUSE_NATIVE_CRASH, pb.CAUSE_PROCESS_EXITED, pb.CAUSE_ENVIRONMENT)
# Ray's processes give up on a GCS after 60 s. The rest is a margin for clocks that differ.
GCS_OUTAGE_SECONDS = 300
# A raylet can take longer to die than the workers that die with it.
SLOWER_SECONDS = 2
TOGETHER_SECONDS = 0.03


def gcs_died(case: Case) -> pb.Failure | None:
    """With Redis behind it a GCS can come back, which a much later report shows."""
    reported = case.run.run.latest_report.report_time.seconds
    for death in case.daemon_deaths:
        survived = reported > death.exit.exit_time.seconds + GCS_OUTAGE_SECONDS
        followed = _came_after(death, case.job.job.driver) or _followed_its_raylet(case, death)
        if death.exit.role == PROCESS_ROLE_GCS and not (survived or followed):
            return judge_daemon(case, death)
    return None


def judge_daemon(case: Case, death: Death) -> pb.Failure:
    end = End(death.exit, death.scene)
    if death.exit.role == PROCESS_ROLE_GCS:
        return _lost(case, "Ray's GCS", end, pb.CAUSE_CONTROL_PLANE_LOST)
    who = f"the raylet on {case.hostname(death.exit.node_id)}"
    failure = _lost(case, who, end, pb.CAUSE_NODE_LOST)
    if death.exit.head_raylet and failure.cause == pb.CAUSE_NODE_LOST:
        failure.confidence = min(failure.confidence, pb.CONFIDENCE_MEDIUM)
        failure.blind_spots.append(
            "whether `ray start --block` ended it, as it does once any process of the head has died"
        )
    return failure


def outlived(death: Death, ended: ProcessExit, margin_seconds: float = SLOWER_SECONDS) -> bool:
    """Whether the daemon died well after this process of its own node, by that node's clock."""
    later = death.exit.exit_time.ToMilliseconds() - ended.exit_time.ToMilliseconds()
    return ended.node_id == death.exit.node_id and later > 1000 * margin_seconds


def head_died(case: Case) -> pb.Failure | None:
    """The raylet under the driver or the controller."""
    for process in (case.job.job.driver, case.run.run.controller):
        for death in case.daemon_deaths:
            raylet, own = death.exit, process.exit
            known = raylet.ray_node_id and own.ray_node_id
            under = (
                raylet.ray_node_id == own.ray_node_id if known else raylet.node_id == own.node_id
            )
            if raylet.role == PROCESS_ROLE_RAYLET and under and not _came_after(death, process):
                return judge_daemon(case, death)
    return None


def driver_died(case: Case) -> pb.Failure | None:
    """For a driver that ended without the last word that our shim gives."""
    end = _end(case.job.job.driver, PROCESS_ROLE_DRIVER, case.job.traces)
    if end is None or (case.job.HasField("driver_ended") and not end.notice.memory_kill):
        return None
    return _lost(case, "the driver", end, pb.CAUSE_CONTROL_PLANE_LOST)


def driver_raised(case: Case) -> pb.Failure | None:
    error = case.job.driver_ended.exception
    if not error.type or passes_on(error):
        return None
    return judge_control_raise(case, PROCESS_ROLE_DRIVER, error)


def passes_on(error: ExceptionInfo) -> bool:
    """Whether it is how Ray tells a driver that its run has failed."""
    return any(
        link.type.startswith("ray.") or any(w.startswith("ray.train") for w in link.wrapper_types)
        for link in (error, *error.causes)
    )


def controller_died(case: Case) -> pb.Failure | None:
    end = _end(case.run.run.controller, PROCESS_ROLE_CONTROLLER, case.run.traces)
    if end is None or case.run.HasField("ending"):
        return None
    failure = _lost(case, "the controller", end, pb.CAUSE_CONTROL_PLANE_LOST)
    # Ray ends a controller whose driver has gone, and then has nothing to say of it.
    if failure.cause == pb.CAUSE_CONTROL_PLANE_LOST and not case.run.traces.HasField("notice"):
        failure.confidence = min(failure.confidence, pb.CONFIDENCE_MEDIUM)
    return failure


def judge_control_raise(
    case: Case, role: ProcessRole.ValueType, error: ExceptionInfo
) -> pb.Failure:
    if role == PROCESS_ROLE_DRIVER:
        who, process, traces = "the driver", case.job.job.driver, case.job.traces
    else:
        who, process, traces = "the controller", case.run.run.controller, case.run.traces
    failure, scene = judge_raise(who, error, traces.at_raise)
    place(failure, role, process)
    return add_figures(failure, case, who, scene)


def place(failure: pb.Failure, role: ProcessRole.ValueType, process: ControlProcess) -> None:
    if process.pid:
        failure.node_id = failure.node_id or process.node_id
        if not failure.HasField("pid"):
            failure.role, failure.pid = role, process.pid


def _followed_its_raylet(case: Case, gcs: Death) -> bool:
    """`ray start --block` kills all the head's processes within a second of one's death."""
    return any(
        death.exit.head_raylet and outlived(gcs, death.exit, TOGETHER_SECONDS)
        for death in case.daemon_deaths
    )


def _came_after(death: Death, process: ControlProcess) -> bool:
    return process.HasField("exit") and outlived(death, process.exit)


def _end(process: ControlProcess, role: ProcessRole.ValueType, traces: Traces) -> End | None:
    if process.HasField("exit"):
        return End(process.exit, traces.at_end, traces.notice)
    coming = ProcessExit(
        pid=process.pid, role=role, node_id=process.node_id, host_pid=process.host_pid or None
    )
    return End(coming, traces.at_end, traces.notice) if traces.notice.memory_kill else None


def _lost(case: Case, who: str, end: End, cause: pb.Cause.ValueType) -> pb.Failure:
    failure = judge_death(who, end)
    drivers_own = end.exit.role == PROCESS_ROLE_DRIVER and failure.cause in DRIVERS_OWN_CAUSES
    if failure.cause not in DEEPER_CAUSES and not drivers_own:
        if failure.cause == pb.CAUSE_PROCESS_EXITED:
            failure.advice[:] = ["find out whether Ray was stopped, or the node shut down"]
        failure.cause = cause
        failure.confidence = max(failure.confidence, pb.CONFIDENCE_MEDIUM)
    return add_figures(failure, case, who, end.scene)
