"""The ranks, worst first. Only those that are shown have their use and progress worked out."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from rankwatch_protos.v1 import run_pb2 as pb
from rankwatch_protos.v1.top_pb2 import Top, TopRank
from rankwatch_server.queries import live
from rankwatch_server.queries.top.findings import URGENT, urgency
from rankwatch_server.queries.top.runs import Going
from rankwatch_server.tracking.tracker import Tracker

Trouble = tuple[int, str]
"""How urgent it is, and its words."""
Entry = tuple[Going, pb.Worker, list[Trouble]]

CULPRIT, UNHEARD = (-2, "culprit"), (-1, "node not heard")


def add_ranks(top: Top, going: Sequence[Going], tracker: Tracker, limit: int) -> Iterator[None]:
    top.rank_count = sum(len(each.workers) for each in going)
    troubled: list[Entry] = []
    others: list[Entry] = []
    for each in going:
        troubles = _troubles(each)
        for worker in each.workers if troubles else each.workers[: limit - len(others)]:
            if found := troubles.get(worker.world_rank):
                troubled.append((each, worker, sorted(found)))
            elif len(others) < limit:
                others.append((each, worker, []))
        yield
    troubled.sort(key=lambda entry: entry[2][0])
    for each, worker, its_troubles in islice(chain(troubled, others), limit):
        top.ranks.append(_summary(each, worker, [words for _, words in its_troubles], tracker))
        yield


def _troubles(going: Going) -> dict[int, set[Trouble]]:
    found = {rank: {UNHEARD} for rank in going.unheard}
    for finding in going.findings:
        for rank in finding.ranks if finding.kind in URGENT else ():
            found.setdefault(rank, set()).add((urgency(finding.kind), URGENT[finding.kind]))
    for failure in going.diagnosis.failures:
        if going.workers and failure.attempt == going.workers[0].attempt:
            for rank in failure.culprit_ranks:
                found.setdefault(rank, set()).add(CULPRIT)
    return found


def _summary(going: Going, stored: pb.Worker, troubles: list[str], tracker: Tracker) -> TopRank:
    worker = pb.Worker()
    worker.CopyFrom(stored)
    live.add_usage([worker], tracker.nodes.by_id)
    return TopRank(
        run_id=worker.run_id,
        run_name=going.name,
        world_rank=worker.world_rank,
        state=worker.state,
        hostname=worker.hostname or worker.node_ip,
        usage=worker.usage if worker.HasField("usage") else None,
        progress=tracker.pace.progress(worker.run_id, worker.attempt, worker.world_rank),
        troubles=troubles,
    )
