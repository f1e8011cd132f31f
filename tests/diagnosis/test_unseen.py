"""The verdict on a job whose ranks can't be followed, from tracebacks of Ray's shape."""

import pytest

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.job_pb2 import JOB_STATE_FAILED
from rankwatch_protos.v1.journal_pb2 import UnseenRun
from rankwatch_protos.v1.records_pb2 import JobRecord
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.verdicts import judge_job
from rankwatch_server.tracking.findings import note_unseen_run

V1 = "ray.train.base_trainer.TrainingFailedError"
RAISED = """\
ray.exceptions.RayTaskError({kind}): ray::_Inner.train() (pid=5, ip=10.0.0.1)
  File "/lib/python3.11/site-packages/ray/train/_internal/utils.py", line 57, in check_for_failure
    ray.get(object_ref)
ray.exceptions.RayTaskError({kind}): \x1b[36mray::Worker.get_next()\x1b[39m (pid=6)
  File "train.py", line 14, in train
    step()
{kind}: {message}
"""
DIED = "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
PASSED_ON = f"""
The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "train.py", line 20, in <module>
    trainer.fit()
{V1}: The Ray Train run failed. Please inspect the previous error messages for a cause.
"""


def verdict(**exception):
    record = JobRecord(
        job={"id": "old-1", "state": JOB_STATE_FAILED},
        driver_ended={"exit_code": 1, "exception": exception},
    )
    note_unseen_run(record, UnseenRun(ray_version="2.49.2"))
    return judge_job(Case(job=record), a_run_failed=False)


@pytest.mark.parametrize(
    ("kind", "message", "cause"),
    [
        ("ValueError", "this shard has no labels", pb.CAUSE_USER_EXCEPTION),
        ("ModuleNotFoundError", "No module named 'timm'", pb.CAUSE_ENVIRONMENT),
    ],
)
def test_the_workers_error_is_the_cause(kind, message, cause):
    failure = verdict(type=V1, traceback=RAISED.format(kind=kind, message=message) + PASSED_ON)

    assert (failure.cause, failure.summary) == (cause, f"a worker raised {kind}: {message}")
    assert (failure.confidence, list(failure.culprit_ranks)) == (pb.CONFIDENCE_MEDIUM, [])
    assert "which rank" in failure.blind_spots[-1]


def test_a_death_with_no_reason_is_not_the_drivers_exception():
    name, _, message = DIED.partition(": ")

    failure = verdict(
        type=V1, traceback=DIED + PASSED_ON, causes=[{"type": name, "message": message}]
    )

    assert (failure.cause, failure.confidence) == (pb.CAUSE_UNKNOWN, pb.CONFIDENCE_LOW)
    assert "The actor died" in failure.summary


def test_the_drivers_own_error_stays_its_own():
    assert verdict(type="KeyError", message="'lr'").summary == "the driver raised KeyError: 'lr'"


@pytest.mark.parametrize(
    ("supported", "reason", "remedy"),
    [(False, "Ray 2.49.2", "Ray 2.51 or newer"), (True, "Ray Train V1", "RAY_TRAIN_V2_ENABLED")],
)
def test_one_finding_gives_the_reason_and_the_remedy(supported, reason, remedy):
    record = JobRecord()
    for _ in range(2):  # An agent that has lost its spool sends a journal again.
        note_unseen_run(record, UnseenRun(ray_version="2.49.2", ray_is_supported=supported))

    (finding,) = record.findings
    assert finding.kind == pb.FINDING_KIND_RANKS_UNSEEN
    assert reason in finding.summary
    assert remedy in finding.advice[0]
