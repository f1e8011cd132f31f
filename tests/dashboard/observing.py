"""A scripted agent that also gives stacks and profiles."""

import contextlib

from rankwatch_agent.observing.flames import flame_graph
from rankwatch_protos.v1 import stacks_pb2 as pb
from rankwatch_protos.v1.agent_pb2 import LinkRequest
from tests.stacks.test_grouping import BACKWARD, TRAIN, at, user
from tests.support.scripted_agent import ScriptedAgent

FLAMES = flame_graph([([user(), TRAIN], 3), ([BACKWARD, TRAIN], 1)])


class ObservingAgent(ScriptedAgent):
    def __init__(self, server, name):
        super().__init__(server, name)
        self.stacks = {}
        """By pid. Any other waits in backward."""
        self.profile = FLAMES
        self._held = None

    @contextlib.contextmanager
    def slow_profile(self):
        """A profile is not done until this ends."""
        self._held = held = []
        try:
            yield
        finally:
            self._held = None
            for result in held:
                self._outbox.put(LinkRequest(result=result))

    def asked_for(self, field):
        return [
            c.observe
            for c in self.commands
            if getattr(c.observe, field) != getattr(pb.Observe(), field)
        ]

    def _obey(self, command):
        result, wanted = super()._obey(command), command.observe
        for pid in wanted.pids:
            result.observation.stacks.append(self.stacks.get(pid) or at(BACKWARD))
            result.observation.stacks[-1].pid = pid
        if wanted.HasField("part"):
            result.observation.part = self.profile[wanted.part.offset :]
        if wanted.HasField("profile"):
            kind = "TORCH_TRACE" if wanted.profile.torch else "FLAME_GRAPH"
            taken = pb.Profile(format=f"PROFILE_FORMAT_{kind}", seconds=wanted.profile.seconds)
            result.observation.profile.CopyFrom(taken)
            result.observation.size_bytes = len(self.profile)
            if (held := self._held) is not None:
                held.append(result)
                return type(result)()
        return result
