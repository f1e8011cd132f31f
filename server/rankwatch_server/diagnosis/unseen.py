"""A job whose ranks the hook can't follow: its Ray is too old, or it uses Ray Train V1."""

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.journal_pb2 import UnseenRun
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.exceptions import one_line
from rankwatch_server.diagnosis.text import judge_text

OLDEST_RAY = "2.51"
LOST = (
    "rankwatch can't see its ranks, metrics or stalls, and can't act on a hang or a quarantine. "
    "It has the job's state, the driver's log and the nodes"
)


def find_unseen(run: UnseenRun) -> pb.Finding:
    if run.ray_is_supported:
        why = "the job uses Ray Train V1"
        advice = "use Ray Train V2: remove RAY_TRAIN_V2_ENABLED=0, and any V1 trainer's import"
    else:
        why = f"the job runs on Ray {run.ray_version[:20]}, which is older than {OLDEST_RAY}"
        advice = f"upgrade the cluster to Ray {OLDEST_RAY} or newer, and use Ray Train V2"
    return pb.Finding(
        kind=pb.FINDING_KIND_RANKS_UNSEEN, summary=f"{why}, so {LOST}", advice=[advice]
    )


def judge_unseen_run(case: Case) -> pb.Failure | None:
    """Ray's error in the driver says only that training failed, but it quotes a worker's."""
    error = case.job.driver_ended.exception
    if not error.type.startswith("ray.train."):
        return None
    if all(finding.kind != pb.FINDING_KIND_RANKS_UNSEEN for finding in case.job.findings):
        return None
    failure = judge_text("a worker", error.traceback) or pb.Failure(
        cause=pb.CAUSE_UNKNOWN,
        confidence=pb.CONFIDENCE_LOW,
        summary=f"training failed, and Ray says only {one_line([error, *error.causes][-1])}",
        traceback=error.traceback,
        advice=[f"rankwatch logs {case.job.job.id} | rankwatch explain -"],
    )
    failure.confidence = min(failure.confidence, pb.CONFIDENCE_MEDIUM)
    failure.blind_spots.append("which rank failed first: there is only the driver's traceback")
    return failure
