"""One node at a glance."""

from collections.abc import Iterable, Iterator

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.overview_pb2 import NodeOverview, RunProcess
from rankwatch_server.queries.overview.concerns import concerns_of
from rankwatch_server.queries.overview.gpus import gpu_statuses
from rankwatch_server.queries.overview.situation import Situation
from rankwatch_server.tracking.family import Family, TrackedRun

# Ray may be slow to end the workers of the attempt before the latest.
ATTEMPTS_SEARCHED = 2


def node_overview(node: Node, situation: Situation, families: Iterable[Family]) -> NodeOverview:
    runs = [(family, tracked) for family in families for tracked in family.runs.values()]
    of_runs = {each.pid: each for pair in runs for each in _processes_on(node.id, *pair)}
    faults = situation.faults(node)
    return NodeOverview(
        node=node,
        concerns=concerns_of(node, situation),
        gpus=gpu_statuses(node, faults, of_runs),
        faults=faults,
        run_processes=of_runs.values(),
    )


def _processes_on(node_id: str, family: Family, tracked: TrackedRun) -> Iterator[RunProcess]:
    if (run := tracked.record.run).settled:
        return
    for control in (family.job.job.driver if family.job else run.driver, run.controller):
        if control.node_id == node_id and not control.HasField("exit"):
            yield RunProcess(pid=node_pid(control), run_id=run.id, run_name=run.name)
    for number in sorted(tracked.attempts)[-ATTEMPTS_SEARCHED:]:
        for rank, record in tracked.attempts[number].workers.items():
            if (worker := record.worker).node_id == node_id and not worker.HasField("exit"):
                yield RunProcess(
                    pid=node_pid(worker),
                    run_id=run.id,
                    run_name=run.name,
                    attempt=number,
                    world_rank=rank,
                )
