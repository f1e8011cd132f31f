"""A tracked run with pulses that a test gives and a made-up clock, and no server around it."""

import copy

from rankwatch_protos.v1 import failure_pb2, journal_pb2, node_pb2, run_pb2
from rankwatch_protos.v1.records_pb2 import RunRecord
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.looks import finish
from rankwatch_server.tracking.pace import PaceWatch

EPOCH = 1_700_000_000
PENDING_SECONDS, STARTING_SECONDS = 8, 2


class Rig:
    """`homes` names each rank's node. Its workers begin to train at moment 0."""

    def __init__(self, homes):
        self.homes, self.moment, self.saves = homes, 0.0, 0
        run = run_pb2.Run(id="run", state=run_pb2.RUN_STATE_RUNNING)
        self.stamp(run.create_time, -PENDING_SECONDS - STARTING_SECONDS)
        self.tracked, self.pace = TrackedRun(RunRecord(run=run)), PaceWatch()
        self.nodes = {
            name: node_pb2.Node(
                id=name, hostname=name, state=node_pb2.NODE_STATE_ONLINE, ray_nodes=[{"id": name}]
            )
            for name in homes
        }
        self.history = []
        """The stragglers after each change in them."""
        self.server_is_down = False
        self.start_attempt()

    def stamp(self, time, offset=0.0):
        time.FromMilliseconds(round((EPOCH + self.moment + offset) * 1000))

    def start_attempt(self):
        self.attempt = self.tracked.attempt(len(self.tracked.attempts) + 1)
        self.stamp(self.attempt.record.pace.place_time, -STARTING_SECONDS)
        self.stamp(self.attempt.record.attempt.start_time)
        for node in self.nodes.values():
            node.ClearField("pulses")
        for rank, name in enumerate(self.homes):
            worker = self.attempt.worker(rank).worker
            worker.pid, worker.node_id, worker.ray_node_id = 100 + rank, name, name

    def hear(self, pulses):
        """By rank. Like a sample, it replaces messages and changes none."""
        for name in {self.homes[rank] for rank in pulses}:
            self.nodes[name] = copy.copy(self.nodes[name])
            self.nodes[name].ClearField("pulses")
        for rank, pulse in pulses.items():
            heard = self.nodes[self.homes[rank]].pulses.add()
            heard.CopyFrom(pulse)
            heard.pid = 100 + rank

    def watch(self):
        if not self.server_is_down:
            case = self.tracked.dossier(None, self.nodes).case()
            self.saves += finish(self.pace.watch(self.tracked, case, None, self.moment))
        if self.slow_ranks != (self.history[-1] if self.history else []):
            self.history.append(self.slow_ranks)

    def restart_server(self):
        """Only the records survive."""
        attempts = {
            number: TrackedAttempt(copy.copy(attempt.record), copy.deepcopy(attempt.workers))
            for number, attempt in self.tracked.attempts.items()
        }
        self.tracked, self.pace = TrackedRun(copy.copy(self.tracked.record), attempts), PaceWatch()
        self.attempt, self.server_is_down = self.tracked.latest, False

    def report_checkpoint(self):
        report = run_pb2.Report(attempt=len(self.tracked.attempts), checkpoint_path="/checkpoint")
        self.stamp(report.report_time)
        self.tracked.new_reports.append(report)
        self.pace.catch_up(self.tracked, self.moment)
        self.tracked.new_reports.clear()

    def end_attempt(self, outcome="SUCCEEDED"):
        record = self.attempt.record
        ending = outcome.replace("STOPPED", "ABORTED")
        record.ending.outcome = journal_pb2.Outcome.Value(f"OUTCOME_{ending}")
        record.attempt.state = run_pb2.AttemptState.Value(f"ATTEMPT_STATE_{outcome}")
        self.stamp(record.attempt.end_time)
        self.pace.catch_up(self.tracked, self.moment)

    def end(self, outcome="SUCCEEDED"):
        """Returns the goodput."""
        self.end_attempt(outcome)
        run = self.tracked.record.run
        run.state = run_pb2.RunState.Value(f"RUN_STATE_{outcome}")
        self.stamp(run.end_time)
        self.pace.catch_up(self.tracked, self.moment)
        return run.goodput

    def progress(self, rank):
        return self.pace.progress("run", self.attempt.record.attempt.number, rank)

    def finding(self, kind="STRAGGLER"):
        wanted = failure_pb2.FindingKind.Value(f"FINDING_KIND_{kind}")
        return next((f for f in self.tracked.record.findings if f.kind == wanted), None)

    @property
    def slow_ranks(self):
        return list(self.finding().ranks) if self.finding() else []
