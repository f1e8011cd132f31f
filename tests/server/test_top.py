"""GetTop on a cluster of hundreds of nodes, fed straight into the real tracker."""

import asyncio
import itertools
import signal

from rankwatch_protos.v1.agent_pb2 import Hello
from rankwatch_protos.v1.node_service_pb2 import GetTopRequest
from rankwatch_server.queries.overview.situation import Situation
from rankwatch_server.queries.top import Tops
from rankwatch_server.store.database import Database
from rankwatch_server.tracking.tracker import Tracker
from tests.support.gpus import gpu_node
from tests.support.jobs_api import SESSION_ID
from tests.support.scripted_agent import ScriptedRun, exited
from tests.support.waiting import wait_for

NODES, RANKS = 256, 2048


class Direct:
    """What ScriptedRun needs of an agent, with no link in between."""

    session_id = SESSION_ID

    def __init__(self, tracker, name):
        self.name, self.ray_node_id, self.files = name, f"ray-{name}", {}
        self._tracker, self._sequence = tracker, itertools.count(1)
        tracker.nodes.greet(Hello(node_id=name, hostname=name))
        tracker.take_sample(name, gpu_node(8, name, 8))

    def send(self, *events):
        for event in events:
            event.sequence, event.session_id = next(self._sequence), self.session_id
            self._tracker.take_event(self.name, event)


async def look_at_a_large_cluster(db):
    tracker = Tracker(db)
    agents = [Direct(tracker, f"gpu-{number:04}") for number in range(NODES)]
    run = ScriptedRun(agents, RANKS).start()
    run.agent_of(901).send(exited(run.workers[901], signal.SIGSEGV))
    tracker.nodes.by_id["gpu-0150"].gpus[3].ClearField("state")
    tracker.nodes.by_id["gpu-0199"].shm.total_bytes = 1 << 30
    tracker.nodes.by_id["gpu-0199"].shm.used_bytes = 1 << 30
    saving = asyncio.create_task(tracker.saver.run())
    await asyncio.to_thread(wait_for, lambda: tracker.families()[0].failures, 120)

    async def situation():
        return Situation(tracker, [], {})

    tops = Tops(db, tracker, situation)
    replies = await asyncio.gather(*(tops.get(GetTopRequest(limit=24)) for _ in range(20)))
    saving.cancel()
    return replies


def test_many_watchers_share_one_small_reply_that_finds_the_odd_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("rankwatch_server.queries.top.TOP_CPU_SHARE", 1e-6)
    db = Database(tmp_path / "rankwatch.db")
    try:
        top, *others = asyncio.run(look_at_a_large_cluster(db))
    finally:
        db.close()
    assert all(other == top for other in others)
    assert top.ByteSize() < 20_000
    assert (top.cluster.match_count, top.gpu_count, top.rank_count) == (NODES, RANKS, RANKS)
    assert (top.ranks[0].world_rank, top.ranks[0].troubles) == (901, ["culprit"])
    assert (top.gpus[0].hostname, top.gpus[0].index) == ("gpu-0150", 3)
    assert top.cluster.nodes[0].hostname == "gpu-0199"
