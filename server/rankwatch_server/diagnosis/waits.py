"""Why a run has no workers yet, and whether it ever will."""

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1 import plan_pb2
from rankwatch_protos.v1.allocation_pb2 import Holder
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED, OUTCOME_RESIZED, OUTCOME_SUCCEEDED
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_server.diagnosis.case import Case

RUNTIME_ENV_AGENT = "ray::RuntimeEnv"
OUTLOOKS = {
    plan_pb2.FIT_WHEN_FREED: "waiting for resources",
    plan_pb2.FIT_IF_GROWN: "waiting for more nodes",
    plan_pb2.FIT_NEVER: "its workers can never be placed",
}


def is_installing(node: Node) -> bool:
    """Ray's runtime_env agent has children only while pip, uv or conda runs."""
    agents = {p.pid for p in node.processes if p.name.startswith(RUNTIME_ENV_AGENT)}
    return node.state == NODE_STATE_ONLINE and any(p.parent_pid in agents for p in node.processes)


def lacks_workers(case: Case) -> bool:
    """Before its first attempt, in one that has none, or between two."""
    ending = case.attempt.ending.outcome
    return ending in (OUTCOME_FAILED, OUTCOME_RESIZED) or not case.workers


def awaited_attempt(case: Case) -> int:
    is_over = case.attempt.ending.outcome in (OUTCOME_FAILED, OUTCOME_RESIZED)
    return case.attempt.attempt.number + (is_over or not case.attempt.HasField("attempt"))


def wait_details(case: Case) -> str:
    """Empty if it does not wait, or nothing is known of why."""
    wait = case.run.wait
    if not _holds(case):
        return ""
    if not wait.HasField("plan"):
        doing = "installing the workers' runtime_env" if wait.installing else "starting the workers"
        return f"Ray has reserved its resources and is {doing}"
    return f"{OUTLOOKS[wait.plan.fit]}: {wait.plan.reason}" if wait.plan.fit in OUTLOOKS else ""


def wait_advice(case: Case) -> list[str]:
    plan = case.run.wait.plan
    return list(plan.advice) if _holds(case) and plan.fit in OUTLOOKS else []


def wait_holders(case: Case) -> list[Holder]:
    return list(case.run.wait.plan.holders) if _holds(case) else []


def unschedulable(case: Case) -> pb.Failure | None:
    """It stands after a stop too, since people stop such a run and then ask why."""
    plan = case.run.wait.plan
    if not _holds(case) or plan.fit != plan_pb2.FIT_NEVER:
        return None
    failure = pb.Failure(
        cause=pb.CAUSE_UNSCHEDULABLE,
        confidence=pb.CONFIDENCE_HIGH,
        summary=wait_details(case),
        advice=plan.advice,
        occur_time=case.run.wait.start_time,
    )
    text = "the totals of the live nodes, in Ray's GCS, fall short even with nothing else running"
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_RAY, text=text)
    if not case.run.run.HasField("end_time") and not case.stopped:
        stop = f"`rankwatch stop {case.job.job.id}`" if case.job.job.id else "stop it"
        failure.advice.append(f"Ray will wait without end: add nodes, or {stop}")
    return failure


def _holds(case: Case) -> bool:
    return (
        case.run.HasField("wait")
        and lacks_workers(case)
        and case.run.wait.attempt == awaited_attempt(case)
        and case.run.ending.outcome != OUTCOME_SUCCEEDED
    )
