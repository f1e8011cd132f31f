"""The first line of a verdict, and the failure that it speaks of."""

import click
import pytest

from rankwatch import models
from rankwatch.cli.verdict import verdict_view
from rankwatch.convert import from_proto
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.wording.standing import add_standing

TIMES = {"create_time": {"seconds": 100}, "end_time": {"seconds": 190}}


def run(state, attempts=1, **more):
    state = f"RUN_STATE_{state}"
    return {"id": "r", "name": "mnist", "state": state, "attempt_count": attempts, **more}


def job(state, *run_ids, **more):
    return {"id": "j", "state": f"JOB_STATE_{state}", "run_ids": run_ids, **more}


def failure(attempt, cause=pb.CAUSE_KILLED):
    return [{"id": "f", "summary": "it died", "attempt": attempt, "cause": cause}]


def standing(**fields):
    return add_standing(Diagnosis(**fields))


@pytest.mark.parametrize(
    ("its_job", "its_run", "failures", "line"),
    [
        (None, run("FAILED"), failure(1), "FAILED it died"),
        (job("FAILED"), None, failure(None), "FAILED it died"),
        (job("SUCCEEDED", "r", "later"), run("FAILED"), failure(1), "FAILED it died"),
        (None, run("RUNNING"), failure(1, pb.CAUSE_HANG), "RUNNING hung: it died"),
        (None, run("STOPPED"), failure(1, pb.CAUSE_HANG), "STOPPED after a hang: it died"),
        (
            job("RUNNING", "r"),
            run("RESTARTING", 3),
            failure(2),
            "RUNNING Ray is retrying, after 2 attempts: it died",
        ),
        (
            None,
            run("RESTARTING", 2),
            failure(1, pb.CAUSE_HANG),
            "RESTARTING restarting, after 1 attempt: it died",
        ),
        (
            job("SUCCEEDED", "r"),
            run("FAILED"),
            failure(1),
            "SUCCEEDED the script exited with code 0, but its run mnist failed: it died",
        ),
    ],
)
def test_a_failure_that_explains_how_things_stand(its_job, its_run, failures, line):
    found = standing(job=its_job, run=its_run, failures=failures)
    assert (f"{found.state} {found.headline}", found.current_failure_id) == (line, "f")


@pytest.mark.parametrize(
    ("its_job", "its_run", "failures", "headline"),
    [
        (None, run("RUNNING", 2), failure(1), "no failure in this attempt"),
        (None, run("SUCCEEDED", 2, **TIMES), failure(1), "finished in 1m30s, in 2 attempts"),
        (None, run("PENDING", state_details="it waits"), [], "it waits"),
        (
            job("SUCCEEDED", **TIMES),
            None,
            [],
            "finished in 1m30s; no Ray Train V2 run was seen in it",
        ),
        (None, None, [], "no failure found in this log"),
    ],
)
def test_none_does(its_job, its_run, failures, headline):
    found = standing(job=its_job, run=its_run, failures=failures)
    assert (found.headline, found.current_failure_id) == (headline, "")


@pytest.mark.parametrize(
    ("its_job", "its_run", "failures", "line"),
    [
        (job("FAILED"), None, failure(None), "FAILED  it died"),
        (job("FAILED", "r"), run("FAILED"), failure(1), "FAILED  it died"),
        (None, run("SUCCEEDED", 2, **TIMES), failure(1), "SUCCEEDED  finished in 1m30s, in 2"),
    ],
)
def test_the_cli_finds_it_itself_for_an_older_server(its_job, its_run, failures, line):
    bare = from_proto(models.Diagnosis, Diagnosis(job=its_job, run=its_run, failures=failures))
    assert click.unstyle(verdict_view(bare)).startswith(line)


def test_a_healthy_run_gives_its_start_and_no_age():
    found = standing(run=run("RUNNING", create_time={"seconds": 100}))
    assert (found.headline, found.well_since_time.seconds) == ("no failure so far", 100)


@pytest.mark.parametrize(
    ("failures", "superseded", "warned"),
    [
        (failure(2, pb.CAUSE_HANG), [pb.FINDING_KIND_STALLED], []),
        (failure(1, pb.CAUSE_HANG), [], []),
        (failure(2, pb.CAUSE_OOM_KILLED), [], [pb.FINDING_KIND_MEMORY_PRESSURE]),
    ],
)
def test_findings_that_a_failure_has_overtaken(failures, superseded, warned):
    findings = [{"kind": pb.FINDING_KIND_STALLED}, {"kind": pb.FINDING_KIND_MEMORY_PRESSURE}]
    found = standing(run=run("RUNNING", 2), failures=failures, findings=findings)
    assert (found.superseded_kinds, found.warned_kinds) == (superseded, warned)


@pytest.mark.parametrize(("run_id", "after"), [("r", "after 15s"), ("", "after 29s")])
def test_a_failure_s_time_counts_from_the_start_of_what_failed(run_id, after):
    diagnosis = standing(
        job=job("FAILED", "r", create_time={"seconds": 100}),
        run=run("FAILED", create_time={"seconds": 114}),
        failures=[{**failure(1)[0], "run_id": run_id, "occur_time": {"seconds": 129}}],
        about_job=True,
    )
    assert after in click.unstyle(verdict_view(from_proto(models.Diagnosis, diagnosis)))
