"""A GpuWatch with one node and one run, on a clock that the test moves."""

import sqlite3

from rankwatch_protos.clock import now
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE
from rankwatch_protos.v1.node_service_pb2 import ListGpuFaultsRequest
from rankwatch_protos.v1.records_pb2 import RunRecord
from rankwatch_protos.v1.scene_pb2 import GpuEvent
from rankwatch_server.queries.gpu_faults import list_gpu_faults
from rankwatch_server.store.schema import migrate
from rankwatch_server.tracking.family import TrackedRun
from rankwatch_server.tracking.gpus import GpuWatch
from rankwatch_server.tracking.looks import finish
from tests.support.gpus import gpu_node, gpu_worker


class Rig:
    def __init__(self, *workers):
        self.db = sqlite3.connect(":memory:")
        migrate(self.db, "db")
        self.node, self.cluster = gpu_node(), None
        self.run = TrackedRun(RunRecord(run={"id": "r1", "name": "mnist"}))
        self.runs = [self.run]
        self.start_attempt(*workers or (gpu_worker(0, 0), gpu_worker(1, 1)))
        self.moment = self.writes = self.changes = 0
        self.restart()

    def start_attempt(self, *workers):
        attempt = self.run.attempt(len(self.run.attempts) + 1)
        attempt.record.attempt.create_time.CopyFrom(now())
        attempt.record.attempt.start_time.CopyFrom(now())
        for worker in workers:
            attempt.worker(worker.world_rank).worker.MergeFrom(worker)

    def restart(self):
        self.watch = GpuWatch(self.db, lambda: self.runs)

    def wait(self, seconds=1):
        """Returns the run's findings."""
        for _ in range(seconds):
            self.moment += 1
            if self.node.state == NODE_STATE_ONLINE:
                self.watch.take_sample(self.node, self.moment)
            for run in self.runs:
                case = run.dossier(None, {self.node.id: self.node}).case()
                changed = self.watch.watch(run, case, self.cluster, self.moment)
                changed |= finish(self.watch.watch_use(run, case, self.cluster, self.moment))
                self.changes += changed
            self._save()
        return list(self.run.record.findings)

    def xid(self, number, index=1, time=None):
        event = GpuEvent(xid=number, uuid=f"GPU-{index}abc", index=index, event_time=time or now())
        self.watch.take_event(self.node, event, self.moment)
        self._save()
        return event.event_time

    def faults(self, **filters):
        return list(list_gpu_faults(self.db, ListGpuFaultsRequest(**filters), "").faults)

    def _save(self):
        for statement in self.watch.take_changes():
            self.db.execute(*statement)
            self.writes += 1
