"""Takes points of nodes and workers: each second, or by turns if there are very many."""

import asyncio
import itertools
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence

from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_ONLINE, Node
from rankwatch_server.placement.use.readings import Reading, heard_at
from rankwatch_server.store.blocks import BLOCK_POINTS, Block
from rankwatch_server.store.database import Database
from rankwatch_server.store.samples import Subject
from rankwatch_server.tracking import looks
from rankwatch_server.tracking.family import TrackedAttempt
from rankwatch_server.tracking.samples import figures
from rankwatch_server.tracking.samples.backlog import Backlog
from rankwatch_server.tracking.samples.figures import Layout
from rankwatch_server.tracking.samples.track import Track

WATCH_SECONDS = 1.0
NODES_PER_TURN = 256
WORKERS_PER_TURN = 1024
# Where points are rare, a block is stored before it is full. Until then a kill would lose it.
LONGEST_BLOCK_SECONDS = 600


class Recorder:
    def __init__(
        self, db: Database, nodes: Mapping[str, Node], is_stuck: Callable[[], bool]
    ) -> None:
        self.backlog = Backlog(db, is_stuck)
        self._nodes = nodes
        self._of_nodes: dict[str, Track] = {}
        self._of_workers: dict[tuple[str, int], dict[int, Track]] = {}
        """By run and attempt, and then by rank."""
        self._node_rounds = itertools.count()
        self._worker_rounds = itertools.count()
        self._begun = itertools.count()

    async def run(self) -> None:
        await asyncio.gather(self.backlog.run(), self._watch_nodes())

    async def store_all(self) -> None:
        self.backlog.tracks += self._of_nodes.values()
        self._of_nodes = {}
        self.take_workers([])
        await self.backlog.write()

    def unstored(self, subject: Subject) -> list[Block]:
        """Oldest first. The first of them may be on disk too."""
        tracks = [track for track in self.backlog.tracks if track.subject == subject]
        crew = self._of_workers.get((subject.run_id, subject.attempt), {})
        if latest := crew.get(subject.rank) or self._of_nodes.get(subject.node_id):
            tracks.append(latest)
        return [track.block() for track in tracks]

    def take_nodes(self) -> None:
        count = sum(node.state != NODE_STATE_LOST for node in self._nodes.values())
        turns = math.ceil(count / NODES_PER_TURN) or 1
        turn = next(self._node_rounds) % turns
        for node_id, node in itertools.islice(self._nodes.items(), turn, None, turns):
            track = self._of_nodes.get(node_id)
            if node.state == NODE_STATE_ONLINE:
                self._take_node(node, track, turns)
            elif track and node.state == NODE_STATE_LOST:
                self.backlog.tracks.append(self._of_nodes.pop(node_id))
            elif track:
                track.is_broken = True

    def take_workers(self, attempts: Collection[TrackedAttempt]) -> None:
        """Given all that are under way, just after their use was read. The others have ended."""
        crowd = sum(len(attempt.workers) for attempt in attempts)
        turns = looks.period(crowd, WORKERS_PER_TURN)
        period = max(turns, looks.period(crowd, looks.USE_RANKS_A_SECOND))
        turn = next(self._worker_rounds) % turns
        before, self._of_workers = self._of_workers, {}
        for attempt in attempts:
            key = attempt.record.attempt.run_id, attempt.record.attempt.number
            self._of_workers[key] = before.pop(key, {})
            ranks = list(itertools.islice(attempt.workers, turn, None, turns))
            turn = (turn - len(attempt.workers)) % turns
            reading = attempt.watch.gauge.latest if attempt.watch else Reading()
            self._take_ranks(key, attempt, ranks, reading, period)
        for crew in before.values():
            self.backlog.tracks += crew.values()

    async def _watch_nodes(self) -> None:
        while True:
            self.take_nodes()
            await asyncio.sleep(WATCH_SECONDS)

    def _take_node(self, node: Node, track: Track | None, period: int) -> None:
        time = heard_at(node)
        if track and track.last_time == time:
            return
        values, uuids = figures.node_values(node)
        if not track or not track.room or track.gpu_uuids != uuids:
            layout = figures.node_layout(node)
            uuids = list(map(sys.intern, uuids))  # All that keep a UUID share one copy of it.
            track = self._follow(track, Subject(node_id=node.id), layout, uuids, period)
            self._of_nodes[node.id] = track
        track.add(time, values, period)

    def _take_ranks(
        self,
        key: tuple[str, int],
        attempt: TrackedAttempt,
        ranks: list[int],
        reading: Reading,
        period: int,
    ) -> None:
        crew, times = self._of_workers[key], reading.heard_at
        for rank in ranks:
            track = crew.get(rank)
            if (seen := reading.workers.get(rank)) is None:
                if track:
                    track.is_broken = True
                continue
            worker = attempt.workers[rank].worker
            if (node_id := worker.node_id) not in times or (
                track and track.last_time == times[node_id]
            ):
                continue
            uuids = reading.gpu_uuids.get(rank, ())
            if not track or not track.room or track.gpu_uuids != uuids:
                layout = figures.worker_layout(self._nodes[node_id], worker.ray_node_id, uuids)
                track = crew[rank] = self._follow(track, Subject(*key, rank), layout, uuids, period)
            track.add(times[node_id], figures.worker_values(seen, len(uuids)), period)

    def _follow(
        self,
        done: Track | None,
        subject: Subject,
        layout: Layout,
        uuids: Sequence[str],
        period: int,
    ) -> Track:
        """`period` is the seconds between its points."""
        room = min(BLOCK_POINTS, math.ceil(LONGEST_BLOCK_SECONDS / period))
        if done is None:
            # First blocks differ in length, so that they do not all fill in the same second.
            return Track(subject, layout, uuids, room - next(self._begun) % room)
        self.backlog.tracks.append(done)
        return Track(subject, layout, uuids, room, done.last_time, done.is_broken)
