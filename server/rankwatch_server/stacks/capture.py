"""Asks every node of an attempt for its workers' stacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rankwatch_protos.clock import now
from rankwatch_protos.deadlines import run_within
from rankwatch_protos.pids import node_pid
from rankwatch_protos.profiles import STACKS_SECONDS
from rankwatch_protos.v1.agent_pb2 import Command
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.stacks_pb2 import Observe, ObservedStack, Stacks
from rankwatch_server.errors import FailedPrecondition
from rankwatch_server.links import Links
from rankwatch_server.stacks.grouping import Grouping, Seat, Size
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.run_state import ENDED

# So that an answer fits in one message, however deep the stacks are.
PIDS_A_COMMAND = 16
# So that the answers of thousands of nodes do not crowd out their samples.
COMMANDS_AT_ONCE = 256
UNREPORTED = "no agent has reported its process"
SILENT = "its node's agent does not answer"

_Batch = tuple[str, Sequence[tuple[int, Seat]]]


def is_live(tracked: TrackedRun, attempt: TrackedAttempt) -> bool:
    """Its state won't do: one that hangs has failed, and its workers are still there."""
    is_over = attempt.record.HasField("ending") or tracked.record.run.state in ENDED
    return attempt is tracked.latest and bool(attempt.workers) and not is_over


def out_of_reach(record: WorkerRecord | None, nodes: Mapping[str, Node]) -> str:
    """Why a worker's agent can't be asked about it, if it can't."""
    if record is None or record.worker.node_id not in nodes:
        return UNREPORTED
    if record.worker.HasField("exit"):
        return "its process has ended"
    return "" if nodes[record.worker.node_id].state == NODE_STATE_ONLINE else SILENT


async def capture(
    links: Links,
    nodes: Mapping[str, Node],
    run: Run,
    attempt: TrackedAttempt,
    size: Size,
    only: int | None = None,
) -> Stacks:
    grouping, take_time = Grouping(), now()
    culprits = set(attempt.record.stall.culprit_ranks)
    every = {*range(attempt.record.attempt.world_size), *attempt.workers}
    batches = _batches(attempt, sorted(every) if only is None else [only], nodes, grouping)
    batches.sort(key=lambda batch: not any(seat.rank in culprits for _, seat in batch[1]))
    unanswered = dict(enumerate(batches))
    turns = iter(list(unanswered))

    async def work() -> None:
        for turn in turns:
            await _ask(links, unanswered[turn], grouping)
            del unanswered[turn]

    await run_within(STACKS_SECONDS, [work() for _ in range(min(COMMANDS_AT_ONCE, len(batches)))])
    for _, seated in unanswered.values():
        grouping.add_unread((seat for _, seat in seated), SILENT)
    stacks = grouping.finish(size, culprits)
    stacks.run_id, stacks.run_name = run.id, run.name
    stacks.attempt = attempt.record.attempt.number
    stacks.take_time.CopyFrom(take_time)
    return stacks


def _batches(
    attempt: TrackedAttempt, ranks: Sequence[int], nodes: Mapping[str, Node], grouping: Grouping
) -> list[_Batch]:
    by_node: defaultdict[str, list[tuple[int, Seat]]] = defaultdict(list)
    for rank in ranks:
        record = attempt.workers.get(rank)
        worker = (record or WorkerRecord()).worker
        seat = Seat(rank, worker.hostname or worker.node_ip, bool(record and record.returned))
        if reason := out_of_reach(record, nodes):
            grouping.add_unread([seat], reason)
        else:
            by_node[worker.node_id].append((node_pid(worker), seat))
    return [
        (node_id, seated[start : start + PIDS_A_COMMAND])
        for node_id, seated in by_node.items()
        for start in range(0, len(seated), PIDS_A_COMMAND)
    ]


async def _ask(links: Links, batch: _Batch, grouping: Grouping) -> None:
    node_id, seated = batch
    command = Command(observe=Observe(pids=[pid for pid, _ in seated]))
    try:
        result = await links.ask(node_id, command, STACKS_SECONDS)
    except FailedPrecondition:
        grouping.add_unread((seat for _, seat in seated), SILENT)
        return
    found = {stack.pid: stack for stack in result.observation.stacks}
    for pid, seat in seated:
        grouping.add(seat, found.get(pid) or ObservedStack(error=result.error))
