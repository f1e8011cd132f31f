"""The verdict on an attempt, a run or a job: the first rule that has one."""

from collections.abc import Callable

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.job_pb2 import JOB_STATE_FAILED, JOB_STATE_SUCCEEDED
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED, Ending
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_CONTROLLER, PROCESS_ROLE_DRIVER
from rankwatch_server.diagnosis import absences, control_plane, ranks, stalls
from rankwatch_server.diagnosis.absences.head import head_lost
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.control_plane import judge_control_raise, place
from rankwatch_server.diagnosis.exceptions import is_a, lost_a_peer, one_line
from rankwatch_server.diagnosis.ray_job import judge_rays_word, quote_ray
from rankwatch_server.diagnosis.unseen import judge_unseen_run

Rule = Callable[[Case], pb.Failure | None]

ABOVE_THE_RANKS: tuple[Rule, ...] = (
    control_plane.head_died,
    control_plane.driver_died,
    control_plane.driver_raised,
    control_plane.controller_died,
)
WHILE_RUNNING: tuple[Rule, ...] = (
    control_plane.gcs_died,
    absences.node_lost,
    head_lost,
    ranks.raylet_died,
    *ABOVE_THE_RANKS,
    ranks.ranks_died,
    ranks.ranks_raised,
    ranks.ranks_timed_out,
    ranks.ranks_died_unnoticed,
)
# People stop a job that hangs for these, and still want to know why. A daemon's death after the
# stop is not recorded.
BEFORE_A_STOP: tuple[Rule, ...] = (
    control_plane.gcs_died,
    absences.node_lost,
    head_lost,
    ranks.raylet_died,
)
ONCE_FAILED: tuple[Rule, ...] = (
    absences.preempted,
    absences.node_lost,
    ranks.raylet_died,
    ranks.ranks_died,
    ranks.ranks_raised,
    ranks.start_failed,
    ranks.ranks_timed_out,
    ranks.ranks_died_unnoticed,
)
# A memory kill can hide behind these, when the agent dies with the rest.
OPAQUE_CAUSES = (pb.CAUSE_UNKNOWN, pb.CAUSE_NODE_LOST, pb.CAUSE_CONTROL_PLANE_LOST)
RUN_FAILED = ("ray.train.TrainingFailedError", "ray.train.v2.api.exceptions.TrainingFailedError")


def judge_attempt(case: Case) -> pb.Failure | None:
    """None for an attempt that has not failed, as far as the evidence shows."""
    ending = case.attempt.ending
    failure = stalls.ended_by_us(case) or stalls.weigh_hang(case, _what_ended(case))
    if failure is None:
        return None
    culprits = set(failure.culprit_ranks)
    failure.victim_ranks[:] = [
        w.worker.world_rank
        for w in case.workers
        if w.worker.world_rank not in culprits and not w.returned
    ]
    if not failure.HasField("occur_time") and ending.outcome:
        failure.occur_time.CopyFrom(case.attempt.attempt.end_time)
    return _finished(case, failure)


def judge_run(case: Case) -> pb.Failure | None:
    """For a run that no attempt's failure explains."""
    if case.run.ending.outcome == OUTCOME_FAILED:
        return _finished(case, _controller_says(case, case.run.ending))
    if case.run.ending.outcome or _ended_on_purpose(case):
        return None
    failure = _first((control_plane.gcs_died, *ABOVE_THE_RANKS), case)
    return failure and _finished(case, failure)


def judge_job(case: Case, *, a_run_failed: bool) -> pb.Failure | None:
    """None for a job that has not failed, or whose failure one of its runs explains."""
    job, last_word = case.job.job, case.job.driver_ended
    error, failed = last_word.exception, job.state == JOB_STATE_FAILED
    passed_on = not error.type or control_plane.passes_on(error)
    if (a_run_failed and passed_on) or (not failed and (job.settled or _ended_on_purpose(case))):
        return None
    rules = control_plane.gcs_died, control_plane.head_died, control_plane.driver_died
    failure = _first(rules, case) or _script_failed(case)
    # Ray's word on the job follows the driver's end by up to a second.
    ended_well = job.driver.exit.HasField("exit_code") and not job.driver.exit.exit_code
    if not failed and (failure is None or ended_well):
        return None
    failure = failure or judge_rays_word(case)
    place(failure, PROCESS_ROLE_DRIVER, job.driver)
    if not failure.HasField("occur_time") and job.HasField("end_time"):
        failure.occur_time.CopyFrom(job.end_time)
    return _finished(case, failure)


def _what_ended(case: Case) -> pb.Failure | None:
    ending = case.attempt.ending
    if ending.outcome == OUTCOME_FAILED:
        # Workers that are stuck in their set-up never hear of the clean-up that ends them.
        verdicts = filter(None, [_first(ONCE_FAILED, case), _controller_says(case, ending)])
        return max(verdicts, key=lambda v: v.confidence > pb.CONFIDENCE_LOW)
    if ending.outcome:
        return None
    if case.job.stop_requested:
        return _first(BEFORE_A_STOP, case)
    return None if _ended_on_purpose(case) else _first(WHILE_RUNNING, case)


def _script_failed(case: Case) -> pb.Failure | None:
    if unseen := judge_unseen_run(case):
        return unseen
    last_word = case.job.driver_ended
    if last_word.HasField("exception"):
        failure = judge_control_raise(case, PROCESS_ROLE_DRIVER, last_word.exception)
        if is_a(last_word.exception, *RUN_FAILED):
            failure.confidence = pb.CONFIDENCE_LOW
            failure.blind_spots.append("the run that failed: no agent has reported its failure")
        return failure
    if not last_word.exit_code:
        return None
    failure = pb.Failure(
        cause=pb.CAUSE_PROCESS_EXITED,
        confidence=pb.CONFIDENCE_HIGH,
        summary=f"the script exited with code {last_word.exit_code}",
        exit_code=last_word.exit_code,
        advice=["read the end of its log; argparse gives code 2 for a bad argument"],
    )
    quote_ray(case, failure)
    return failure


def _ended_on_purpose(case: Case) -> bool:
    """A stop, or a script that finished well and left the run behind, as Ray Tune may."""
    finished_well = case.job.job.state == JOB_STATE_SUCCEEDED or (
        case.job.HasField("driver_ended") and case.job.driver_ended.exit_code == 0
    )
    return case.stopped or (finished_well and not case.run.run.controller.exit.HasField("signal"))


def _first(rules: tuple[Rule, ...], case: Case) -> pb.Failure | None:
    return next((failure for rule in rules if (failure := rule(case)) is not None), None)


def _controller_says(case: Case, ending: Ending) -> pb.Failure:
    error = ending.exception
    failure = judge_control_raise(case, PROCESS_ROLE_CONTROLLER, error)
    vague = failure.cause in (pb.CAUSE_USER_EXCEPTION, pb.CAUSE_UNKNOWN)
    if not (is_a(error, *RUN_FAILED) or (vague and error.type.startswith("ray."))):
        return failure
    summary = f"Ray ended it with {one_line(error)}"
    if any(lost_a_peer(w.worker.exception) for w in case.workers):
        summary = "ranks lost their connection to a peer, and none was seen to fail first"
    return pb.Failure(
        cause=pb.CAUSE_UNKNOWN if vague else failure.cause,
        confidence=pb.CONFIDENCE_LOW if vague else min(failure.confidence, pb.CONFIDENCE_MEDIUM),
        summary=summary,
        evidence=failure.evidence,
        advice=["read the controller's log"] if vague else failure.advice,
        blind_spots=["a rank that failed on its own"],
    )


def _finished(case: Case, failure: pb.Failure) -> pb.Failure:
    failure.hostname = failure.hostname or case.hostname(failure.node_id)
    pressed = any(
        finding.kind == pb.FINDING_KIND_MEMORY_PRESSURE and finding.node_id == failure.node_id
        for finding in (*case.job.findings, *case.run.findings)
    )
    if pressed and failure.cause in OPAQUE_CAUSES and failure.confidence < pb.CONFIDENCE_HIGH:
        text = f"memory was running out on {failure.hostname}, so an out-of-memory kill is likely"
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text=text)
    return failure
