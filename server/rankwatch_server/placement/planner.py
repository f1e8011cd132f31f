"""Whether a request fits now, once something finishes, on a larger cluster, or never."""

from collections.abc import Sequence
from dataclasses import replace

from rankwatch_protos.v1 import job_pb2
from rankwatch_protos.v1 import plan_pb2 as pb
from rankwatch_server.placement.cluster import TASKS, Cluster, Host, NodeType
from rankwatch_server.placement.holders import holders_on
from rankwatch_server.placement.request import ACCELERATOR, UNIT, Request, with_defaults
from rankwatch_server.placement.rooms import ENDLESS, Rooms, could_hold, room_on
from rankwatch_server.placement.scheduler import Outcome, capacity, fewer_that_fit, schedule
from rankwatch_server.placement.shortfall import explain
from rankwatch_server.placement.words import counted, listed, needs

NODES_SHOWN = 100
HOLDERS_SHOWN = 20


def plan(scaling: job_pb2.Scaling, cluster: Cluster, asked: int = 0) -> pb.Plan:
    """`asked` is the size that Ray Train has already chosen for an elastic run."""
    if scaling.max_workers > scaling.workers:
        answer = _plan_range(scaling, cluster, asked)
    else:
        answer = _plan(scaling, cluster, max(1, scaling.workers))
    _say_what_is_quarantined(answer, scaling, cluster)
    return answer


def _plan_range(scaling: job_pb2.Scaling, cluster: Cluster, asked: int) -> pb.Plan:
    most, least = Request.of(scaling, scaling.max_workers), max(1, scaling.workers)
    rooms = Rooms(cluster.hosts, most, idle=False)
    asked = asked or min(most.count, sum(room.pooled for room in rooms.suitable()))
    if asked <= least:
        return _plan(scaling, cluster, least)
    answer = _plan(scaling, cluster, asked, rooms)
    if not answer.fits:
        end = fewer_that_fit(most, rooms, answer.workers_now)
        answer.reason = (
            f"Ray Train sizes an elastic run by free resources alone, so it asks for "
            f"{asked:,} workers: {answer.reason}"
        )
        if end >= least:
            others = [line for line in answer.advice if "ask for" not in line]
            answer.advice[:] = [f"make the upper end {end:,}", *others]
    return answer


def _plan(
    scaling: job_pb2.Scaling, cluster: Cluster, count: int, rooms: Rooms | None = None
) -> pb.Plan:
    answer = pb.Plan(scaling=with_defaults(scaling))
    request = Request.of(scaling, count)
    rooms = rooms or Rooms(cluster.hosts, request, idle=False)
    outcome = schedule(request, rooms)
    answer.workers_now = outcome.count
    if outcome.count == request.count:
        _say_where(answer, request, outcome)
        return answer
    idle_rooms = Rooms(cluster.hosts, request, idle=True)
    if (idle_outcome := schedule(request, idle_rooms)).count == request.count:
        short = explain(request, rooms, outcome)
        answer.fit, answer.reason = pb.FIT_WHEN_FREED, short.text
        _say_who_holds(answer, request, rooms, idle_rooms)
    else:
        short = explain(request, idle_rooms, idle_outcome)
        answer.fit, outlook = _outlook(request, idle_rooms, cluster.node_types)
        draining = sum(host.draining for host in cluster.hosts)
        leaving = f"Ray is draining {counted(draining, 'node')}" * bool(draining)
        answer.reason = "; ".join(filter(None, [short.text, leaving, outlook]))
        if answer.fit == pb.FIT_IF_GROWN:
            answer.advice.append("let it wait: an autoscaler adds nodes only for a run that waits")
    answer.advice.extend(short.advice)
    return answer


def _say_what_is_quarantined(answer: pb.Plan, scaling: job_pb2.Scaling, cluster: Cluster) -> None:
    """Only of nodes that could hold one of these workers."""
    freed = [replace(host, quarantined=False) for host in cluster.hosts if host.quarantined]
    if names := sorted({host.name for host in could_hold(freed, scaling)}):
        verb = "is" if len(names) == 1 else "are"
        answer.reason += f"; {listed(names, '{} other nodes')} {verb} quarantined"
        if not answer.fits:
            answer.advice.append("see `rankwatch quarantine list`, and remove a node that is well")


def _say_where(answer: pb.Plan, request: Request, outcome: Outcome) -> None:
    least, most = answer.scaling.workers, answer.scaling.max_workers
    tail = f", of the {least:,} to {most:,} asked for" * (most > least)
    answer.fits, answer.fit, answer.workers_now = True, pb.FIT_NOW, outcome.count
    used = sorted(outcome.workers.items(), key=lambda pair: -pair[1])
    for room, count in used[:NODES_SHOWN]:
        answer.nodes.add(ray_node_id=room.host.id, name=room.host.name, workers=count)
    shares = [f"{count:,} on {room.host.name}" for room, count in used if count]
    each = f" with {needs(request.amounts)}{' each' * (outcome.count > 1)}" * bool(request.amounts)
    answer.reason = (
        f"there is room for {counted(outcome.count, 'worker')}{each}{tail}: "
        f"{listed(shares, 'the rest on {} other nodes')}"
    )


def _say_who_holds(answer: pb.Plan, request: Request, rooms: Rooms, idle_rooms: Rooms) -> None:
    suitable = {room.host.id for room in rooms.suitable()}
    hosts: list[Host] = []
    scarce: set[str] = set()
    for now, idle in zip(rooms.all, idle_rooms.all, strict=True):
        if now.real < idle.real and now.host.id in suitable:
            hosts.append(now.host)
            scarce.update(name for name, fits in now.by_resource.items() if fits == now.real)
    holders = holders_on(hosts, [name for name in request.amounts if name in scarce])
    answer.holders.extend(holders[:HOLDERS_SHOWN])
    if names := [holder.name for holder in holders]:
        verb = "holds" if len(names) == 1 and names != [TASKS.name] else "hold"
        answer.reason += f"; {listed(names, '{} others')} {verb} the rest"
    stoppable = next((holder.job_id for holder in holders if holder.job_id), "")
    answer.advice.append("wait" + f", or `rankwatch stop {stoppable}`" * bool(stoppable))


def _outlook(
    request: Request, rooms: Rooms, node_types: Sequence[NodeType] | None
) -> tuple[pb.Fit.ValueType, str]:
    if node_types is None:
        return pb.FIT_IF_GROWN, "nodes may be added, though Ray does not say of what kind"
    if not node_types:
        return pb.FIT_NEVER, "no autoscaler adds nodes"
    # The labels of nodes to come are not known, so each is taken to suit every worker.
    places = [room.real for room in rooms.suitable()]
    useful = []
    for kind in node_types:
        each = room_on(_imagined(kind, request), request, idle=True).real
        if each and kind.most != 0:
            places += [each] * min(request.count, kind.most or request.count)
            useful.append(kind.name)
    if useful and capacity(request.strategy, places) >= request.count:
        return pb.FIT_IF_GROWN, f"the autoscaler may add nodes of {listed(useful)}"
    return pb.FIT_NEVER, "the nodes that the autoscaler may add would not be enough"


def _imagined(kind: NodeType, request: Request) -> Host:
    """Ray finds a node's memory and accelerator type when it starts, so a config may lack them."""
    found = (name for name in request.amounts if name == "memory" or name.startswith(ACCELERATOR))
    amounts = {**dict.fromkeys(found, ENDLESS / UNIT), **kind.amounts}
    return Host("", kind.name, amounts, amounts)
