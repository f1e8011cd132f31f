"""The server's own tracking and rules on three scripted hosts, on a clock that a test moves."""

import copy
import itertools

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import pulse_pb2
from rankwatch_protos.v1.agent_pb2 import Hello
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED, Ending
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_protos.v1.records_pb2 import Fate
from rankwatch_server.tracking import ingest
from rankwatch_server.tracking.derive import derive
from rankwatch_server.tracking.family import Family
from rankwatch_server.tracking.nodes import Nodes
from rankwatch_server.tracking.sessions import Sessions
from rankwatch_server.tracking.stalls import StallWatch
from rankwatch_server.tracking.tracker import TICK_SECONDS, WATCH_SECONDS
from tests.support.scripted_agent import GIB, GROUP_FAILED, ScriptedRun, entry

RESET = ExceptionInfo(
    type="RuntimeError",
    message="[gloo/transport/tcp/pair.cc:537] Read error [10.0.0.3]:36491: "
    "Connection reset by peer.",
)
UNAVAILABLE = ExceptionInfo(
    type="ray.exceptions.ActorUnavailableError", message="The actor is temporarily unavailable"
)


class Clock:
    seconds = 1_800_000_000.0

    def __call__(self):
        return self.seconds

    def time_ns(self):
        return int(self.seconds * 1e9)


class Agent:
    """While it is not heard, it keeps its events."""

    def __init__(self, world, name):
        self.world, self.name, self.ray_node_id = world, name, f"ray-{name}"
        self.session_id, self.files = "session", {}
        self._began, self._kept, self._sequence = world.clock(), [], itertools.count(1)
        self.connect()

    def connect(self, *, restarted=False):
        self._began = self.world.clock() if restarted else self._began
        uptime = self.world.clock() - self._began
        self.world.nodes.greet(Hello(node_id=self.name, spool_id="a", uptime_seconds=uptime))
        self.is_heard = True
        self.send()

    def fall_silent(self):
        self.is_heard = False

    def die(self):
        self.is_heard = False
        self.world.nodes.hang_up(self.name)

    def send(self, *events):
        self._kept += map(copy.copy, events)
        while self.is_heard and self._kept:
            event, node = self._kept.pop(0), Node(id=self.name, hostname=self.name)
            event.session_id = self.session_id
            self.world.nodes.advance(self.name, next(self._sequence))
            ingest.apply_to_family(self.world.family, node, event)


class World:
    def __init__(self, clock, *, spare_the_head=False):
        self.clock, self.nodes, self.family = clock, Nodes([], clock), Family(None)
        self.agents = [Agent(self, name) for name in ("head", "bee", "cat")]
        self.script = ScriptedRun(self.agents, workers=3)
        if spare_the_head:
            self.script.agent_of = lambda rank: self.agents[max(1, rank)]
        self.script.start()
        self.tracked = self.family.runs[self.script.id]
        self.causes, self.rhythm_seconds = set(), 0.2
        self._blocked_at, self._stalls, self._ticks = None, StallWatch(), itertools.count()
        self.ray_says("ALIVE", *self.agents)
        self.wait(2)

    def ray_says(self, kind, *agents, message=""):
        fate = Fate(kind=f"FATE_KIND_{kind}", message=message)
        if kind not in ("ALIVE", "DRAINING"):
            fate.end_time.CopyFrom(now())
        self.nodes.take_fates({**self.nodes.fates, **{a.ray_node_id: fate for a in agents}})

    def block(self):
        self._blocked_at = self.clock()

    def unblock(self):
        self._blocked_at = None

    def lose_a_peer(self, *ranks):
        for rank in ranks:
            ending = Ending(outcome=OUTCOME_FAILED, exception=RESET)
            self.agents[rank].send(entry(self.script.workers[rank], worker_ended=ending))

    def end_attempt(self, rank, error=UNAVAILABLE):
        controller, number = self.script.controller, self.script.attempt
        ending = Ending(outcome=OUTCOME_FAILED, exception=GROUP_FAILED)
        self.agents[0].send(
            entry(controller, number, rank_failed={"world_rank": rank, "exception": error}),
            entry(controller, number, attempt_ended=ending),
        )

    def wait(self, seconds):
        """Returns the verdict on the first attempt at the end of that time, if there is one."""
        for _ in range(round(seconds / TICK_SECONDS)):
            self.clock.seconds += TICK_SECONDS
            if next(self._ticks) % round(WATCH_SECONDS / TICK_SECONDS) == 0:
                case = self.tracked.dossier(None, self.nodes.by_id).case()
                self._stalls.watch(self.tracked, case, None, self.clock())
                for rank, agent in enumerate(self.agents):
                    if agent.is_heard:
                        self.nodes.take_sample(agent.name, self._sample(rank))
            self.nodes.age()
            derive(self.family, self.nodes, Sessions([]))
            self.causes |= {failure.cause for failure in self.family.failures.values()}
        return next((f for f in self.family.failures.values() if f.attempt == 1), None)

    def _sample(self, rank):
        pid, waits = self.script.workers[rank].pid, self._blocked_at is not None
        still = self.clock() - self._blocked_at if waits else 0.05
        group = {"name": "0", "size": 3, "entered": 9 + waits, "completed": 9}
        beat = pulse_pb2.Beat(
            groups=[{**group, "pending_operation": "all_reduce" * waits}],
            activity=pulse_pb2.ACTIVITY_COLLECTIVE if waits else pulse_pb2.ACTIVITY_COMPUTING,
            still_seconds=still,
            stack_still_seconds=still,
            rhythm_seconds=self.rhythm_seconds,
        )
        return Node(
            hostname=self.agents[rank].name,
            sample_time=now(),
            memory={"total_bytes": 16 * GIB, "used_bytes": (10 + rank) * GIB},
            gpus=[{"utilization_percent": 90, "temperature_celsius": 88}],
            processes=[{"pid": pid, "rss_bytes": 3 * GIB}],
            pulses=[{"pid": pid, "beat": beat}],
        )
