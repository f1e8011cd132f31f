"""Follows what each worker of a run uses, and keeps the findings about that."""

from collections.abc import Mapping

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.job_pb2 import Resources
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.placement.cluster import Amounts, Cluster
from rankwatch_server.placement.use.colocated import find_colocated
from rankwatch_server.placement.use.episodes import Sign
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.placement.use.over_request import find_over_request
from rankwatch_server.placement.use.readings import Reading, add_to_reading, grouped
from rankwatch_server.placement.use.starved import find_throttling, find_waiting_tasks
from rankwatch_server.placement.use.survey import Survey
from rankwatch_server.tracking import looks, run_state
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun, UseWatch
from rankwatch_server.tracking.findings import set_findings
from rankwatch_server.tracking.looks import Look, Steps

KINDS = (pb.FINDING_KIND_COLOCATED, pb.FINDING_KIND_OVER_REQUEST, pb.FINDING_KIND_CPU_STARVED)
# Today's samples and cluster say nothing of an attempt whose end is heard of later than this.
FRESH_END_SECONDS = 60

_latest_survey = Survey(Cluster(()))


def watch_usage(tracked: TrackedRun, case: Case, cluster: Cluster | None, moment: float) -> Look:
    """Begun about once a second for a run that has not ended."""
    attempt = tracked.latest
    if attempt is None or not attempt.workers or run_state.is_over(tracked, attempt):
        return False
    watch = attempt.watch or _begin(tracked, attempt)
    if moment < watch.next_look:
        return False
    period = looks.period(tracked.crowd, looks.USE_RANKS_A_SECOND)
    watch.next_look = looks.next_look(moment, period)
    is_whole = not case.stopped and not (yield from looks.any_of(_is_leaving, case.workers))
    workers = [record.worker for record in case.workers]
    is_training = is_whole and attempt.record.attempt.HasField("start_time")
    yield from _read(watch.gauge, workers, case.nodes, moment, period, training=is_training)
    changed = is_due = moment - watch.stored_at >= looks.store_seconds(tracked.crowd)
    if is_due:
        yield from _store(attempt, watch, workers, case.nodes, cluster)
        watch.stored_at = moment
    changed |= _judge_placement(tracked, attempt, watch, workers, cluster)
    # What workers use while they end is not how they trained.
    if is_whole:
        changed |= yield from _judge(tracked, watch, workers, case, cluster, moment, reword=is_due)
    return changed


def catch_up_usage(
    tracked: TrackedRun, nodes: Mapping[str, Node], cluster: Cluster | None, moment: float
) -> None:
    """Called between deriving a run and saving it: an attempt can end, or all but begin and end,
    between two watches."""
    for attempt in tracked.attempts.values():
        if (attempt.watch or _was_missed(attempt)) and run_state.is_over(tracked, attempt):
            watch = attempt.watch or _begin(tracked, attempt)
            workers = [record.worker for record in attempt.in_rank_order()]
            # A last reading of a large attempt would hold up its verdict.
            if len(workers) <= looks.USE_RANKS_A_SECOND:
                looks.finish(_read(watch.gauge, workers, nodes, moment, 1, training=False))
            looks.finish(_store(attempt, watch, workers, nodes, cluster))
            if attempt is tracked.latest:
                _judge_placement(tracked, attempt, watch, workers, cluster)
            attempt.watch = None


def _read(
    gauge: Gauge,
    workers: list[Worker],
    nodes: Mapping[str, Node],
    moment: float,
    period: int,
    *,
    training: bool,
) -> Steps:
    reading = Reading()
    parts = looks.in_parts(grouped(workers, lambda worker: worker.ray_node_id).values())
    yield from looks.each(parts, lambda part: add_to_reading(reading, part, nodes))
    gauge.take(reading, moment, period)
    yield from looks.pause(workers)
    ranks = looks.in_slices(list(reading.workers.keys() | reading.gpu_uuids.keys()))
    yield from looks.each(ranks, lambda part: gauge.take_workers(part, training=training))


def _survey(cluster: Cluster) -> Survey:
    """All runs are set beside the same view, until the next replaces it."""
    global _latest_survey
    if _latest_survey.cluster is not cluster:
        _latest_survey = Survey(cluster)
    return _latest_survey


def _was_missed(attempt: TrackedAttempt) -> bool:
    if attempt.record.HasField("use") or not attempt.workers:
        return False
    return now().seconds - attempt.record.attempt.end_time.seconds < FRESH_END_SECONDS


def _is_leaving(record: WorkerRecord) -> bool:
    worker = record.worker
    has_failed = worker.HasField("exception") or worker.HasField("exit")
    return has_failed or record.returned or record.released or record.seen_by_controller


def _begin(tracked: TrackedRun, attempt: TrackedAttempt) -> UseWatch:
    """A new attempt starts with no findings. After a restart of the server, an old one goes on."""
    is_new = not attempt.record.HasField("use")
    if is_new and attempt is tracked.latest:
        set_findings(tracked.record, KINDS, [])
    gauge = Gauge(attempt.record, attempt.workers.values())
    attempt.watch = UseWatch(gauge, awaits_placement=is_new)
    return attempt.watch


def _is_placed(attempt: TrackedAttempt, workers: list[Worker]) -> bool:
    is_complete = len(workers) == attempt.record.attempt.world_size
    return is_complete and all(worker.HasField("requested") for worker in workers)


def _judge_placement(
    tracked: TrackedRun,
    attempt: TrackedAttempt,
    watch: UseWatch,
    workers: list[Worker],
    cluster: Cluster | None,
) -> bool:
    """The first look, which a run that is already failing gets too."""
    if not watch.awaits_placement or cluster is None or not _is_placed(attempt, workers):
        return False
    watch.awaits_placement = False
    signs = find_colocated(tracked.record.run.scaling, workers, _survey(cluster))
    return set_findings(tracked.record, [pb.FINDING_KIND_COLOCATED], [s.finding for s in signs])


def _judge(
    tracked: TrackedRun,
    watch: UseWatch,
    workers: list[Worker],
    case: Case,
    cluster: Cluster | None,
    moment: float,
    *,
    reword: bool,
) -> Look:
    def is_hidden(finding: pb.Finding) -> bool:
        return case.is_silent(finding.node_id) if finding.node_id else cluster is None

    signs: list[Sign] = []
    parts = looks.in_parts(grouped(workers, lambda w: w.node_id).values(), looks.SLICE_RANKS)
    yield from looks.each(
        parts, lambda part: signs.extend(find_over_request(part, case.nodes, watch.gauge))
    )
    yield from looks.pause(workers)
    signs += find_throttling(workers, case.nodes, watch.gauge)
    if cluster is not None and tracked.latest and _is_placed(tracked.latest, workers):
        signs += find_colocated(tracked.record.run.scaling, workers, _survey(cluster))
        signs += find_waiting_tasks(workers, _survey(cluster))
    before = [finding for finding in tracked.record.findings if finding.kind in KINDS]
    found = watch.episodes.update(before, signs, moment, is_hidden=is_hidden, reword=reword)
    return set_findings(tracked.record, KINDS, found)


def _store(
    attempt: TrackedAttempt,
    watch: UseWatch,
    workers: list[Worker],
    nodes: Mapping[str, Node],
    cluster: Cluster | None,
) -> Steps:
    yield from looks.each(looks.in_slices(attempt.in_rank_order()), watch.gauge.store_workers)
    attempt.note_new_figures()
    yield from looks.pause(workers)
    watch.gauge.store(attempt.record)
    homes = (nodes[key] for key in {worker.node_id for worker in workers} if key in nodes)
    offers: dict[str, Amounts] = {r.id: r.resources for node in homes for r in node.ray_nodes}
    hosts = _survey(cluster).hosts if cluster else {}
    for key in {worker.ray_node_id for worker in workers}:
        if offer := hosts[key].total if key in hosts else offers.get(key):
            offered = Resources(
                cpus=offer.get("CPU", 0),
                gpus=offer.get("GPU", 0),
                memory_bytes=int(offer.get("memory", 0)),
            )
            attempt.record.use.ray_nodes[key].offered.CopyFrom(offered)
