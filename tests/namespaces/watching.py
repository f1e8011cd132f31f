"""The agent's parts, driven a step at a time."""

import contextlib

from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.host import host_memory
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.recorder import Recorder
from rankwatch_protos.v1.node_pb2 import Node
from tests.agent.loops import until


class Watch(contextlib.AbstractContextManager):
    def __init__(self, spool, session_dir):
        self._spool, self._session_id = spool, session_dir.name
        self.table = ProcessTable()
        self.recorder = Recorder(spool, self.table, Cgroups(), lambda: None)
        self.step()

    def __exit__(self, *exception):
        self.recorder.close()

    def step(self):
        self.table.scan()
        self.recorder.after_scan()
        self.recorder.poll()
        self.recorder.scenes.follow(Node(host_memory=host_memory()))

    def sessions(self):
        return [session for session in self.recorder.sessions() if session.id == self._session_id]

    def events(self, kind=None):
        ours = (event for event in self._spool.after(0) if event.session_id == self._session_id)
        return [event for event in ours if kind is None or event.HasField(kind)]

    async def exit_of(self, puppet):
        def found():
            return next((e for e in self.events("exit") if e.exit.host_pid == puppet.pid), None)

        return await until(found)
