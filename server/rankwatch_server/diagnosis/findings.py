"""Findings about a run."""

import math
from collections.abc import Iterator

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE
from rankwatch_protos.v1.run_pb2 import (
    RUN_STATE_SUCCEEDED,
    WORKER_STATE_STARTING,
    NonFiniteMetric,
    Worker,
)
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.absences import explain_silence
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.stalls import find_stall

KINDS = (
    pb.FINDING_KIND_NON_FINITE_METRIC,
    pb.FINDING_KIND_NO_METRICS_REPORTED,
    pb.FINDING_KIND_AGENT_MISSING,
    pb.FINDING_KIND_STALLED,
)


def find(case: Case) -> list[pb.Finding]:
    """For the latest attempt."""
    found = [*_non_finite(case), *_no_metrics(case), *_unwatched(case), *find_stall(case)]
    return explain_silence(case, found)


def _non_finite(case: Case) -> Iterator[pb.Finding]:
    if not case.run.non_finite:
        return
    first, *others = case.run.non_finite
    also = "".join(f"; {_turned(other)}" for other in others[:2])
    also += f"; and {len(others) - 2} more metrics" * (len(others) > 2)
    advice = ["lower the learning rate or clip gradients, and resume from an earlier checkpoint"]
    if first.rank_count == 1 and len(case.workers) > 1:
        advice.insert(
            0, f"only rank {first.world_rank} had it at first: look at its data and its GPU"
        )
    yield pb.Finding(
        kind=pb.FINDING_KIND_NON_FINITE_METRIC,
        ranks=sorted({metric.world_rank for metric in case.run.non_finite}),
        summary=_turned(first) + also,
        advice=advice,
    )


def _turned(metric: NonFiniteMetric) -> str:
    value = "NaN" if math.isnan(metric.value) else f"{metric.value:+}".replace("inf", "infinity")
    where = f"rank {metric.world_rank}"
    if metric.rank_count > 1:
        where = f"{metric.rank_count} ranks, the lowest being {where},"
    return f"{metric.name} turned {value} on {where} in report {metric.report_number}"


def _no_metrics(case: Case) -> Iterator[pb.Finding]:
    run = case.run.run
    # The ranks' own count outlasts reports that a full disk kept out of the journal.
    reported = run.HasField("latest_report") or any(w.progress.report_count for w in case.workers)
    if run.state == RUN_STATE_SUCCEEDED and not (reported or run.HasField("outside")):
        yield pb.Finding(
            kind=pb.FINDING_KIND_NO_METRICS_REPORTED,
            summary="the run succeeded but never called ray.train.report, so it has no metrics. "
            "Ray shows its workers as dead because it ends them after every run: that is normal",
            advice=["call ray.train.report(metrics) on every rank, say once an epoch"],
        )


def _unwatched(case: Case) -> Iterator[pb.Finding]:
    def is_unwatched(worker: Worker) -> bool:
        node = case.nodes.get(worker.node_id)
        if node is None:
            return worker.state != WORKER_STATE_STARTING and not worker.HasField("logs")
        return node.state != NODE_STATE_ONLINE and not worker.HasField("exit")

    if ranks := [w.worker.world_rank for w in case.workers if is_unwatched(w.worker)]:
        yield pb.Finding(
            kind=pb.FINDING_KIND_AGENT_MISSING,
            ranks=ranks,
            summary=f"no agent reports on {name_ranks(ranks)}, so use, logs and exits are unknown",
            advice=["run `rankwatch agent` on every Ray node"],
        )
