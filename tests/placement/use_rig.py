"""A tracked run with made-up samples and a made-up clock, and no server around it."""

import copy
import itertools

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import failure_pb2, journal_pb2, node_pb2, process_pb2, run_pb2
from rankwatch_protos.v1.job_pb2 import Scaling
from rankwatch_protos.v1.records_pb2 import RunRecord
from rankwatch_server.placement.cluster import Cluster, Host
from rankwatch_server.placement.use.view import describe_placement
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.looks import finish
from rankwatch_server.tracking.usage import catch_up_usage, watch_usage

MIB = 1 << 20
GIB = 1 << 30
OFFER = {"CPU": 16, "memory": 64 * GIB}


def host(name, total=OFFER, free=None, **more):
    return Host(f"ray-{name}", name, total, total if free is None else free, **more)


def cluster(*hosts, **more):
    return Cluster([host(h) if isinstance(h, str) else h for h in hosts], **more)


class Rig:
    """`homes` names each rank's node. At first each uses one core and half a GiB."""

    def __init__(self, homes="aa", *, cluster=None, scaling=None, offer=OFFER, **reserved):
        self.reserved = reserved or {"cpus": 1}
        self.homes, self.cluster, self.moment, self.saves = homes, cluster, 0.0, 0
        scaling = Scaling(
            **{"workers": len(homes), **(scaling or {})}, resources_per_worker=self.reserved
        )
        run = run_pb2.Run(id="run", name="run", scaling=scaling, state=run_pb2.RUN_STATE_RUNNING)
        self.tracked = TrackedRun(RunRecord(run=run))
        self.nodes = {
            name: node_pb2.Node(
                id=name,
                hostname=name,
                state=node_pb2.NODE_STATE_ONLINE,
                cpu={"core_count": 16, "used_cores": 4},
                ray_nodes=[{"id": f"ray-{name}", "resources": offer}],
            )
            for name in homes
        }
        self._pids = itertools.count(100)
        self.start_attempt(homes)

    def start_attempt(self, homes):
        run = self.tracked.record.run
        run.attempt_count += 1
        self.homes, self._started = homes, self.moment
        self.attempt = self.tracked.attempt(run.attempt_count)
        attempt = self.attempt.record.attempt
        attempt.world_size, attempt.state = len(homes), run_pb2.ATTEMPT_STATE_RUNNING
        attempt.start_time.CopyFrom(now())
        for rank, name in enumerate(homes):
            self.attempt.worker(rank).worker.MergeFrom(
                run_pb2.Worker(
                    pid=next(self._pids),
                    node_id=name,
                    hostname=name,
                    ray_node_id=f"ray-{name}",
                    requested=self.reserved,
                )
            )
        self.use()

    def worker(self, rank):
        return self.attempt.workers[rank].worker

    def use(self, *ranks, cores=1.0, memory=GIB // 2, children=()):
        """`children` are pairs of cores and memory. With no ranks, all of them."""
        for rank in ranks or range(len(self.homes)):
            pid, processes = self.worker(rank).pid, self.nodes[self.homes[rank]].processes
            self.vanish(rank)
            role = process_pb2.PROCESS_ROLE_WORKER
            processes.add(pid=pid, role=role, cpu_cores=cores, rss_bytes=memory)
            for used, size in children:
                processes.add(pid=next(self._pids), owner_pid=pid, cpu_cores=used, rss_bytes=size)
        return self

    def vanish(self, rank):
        pid, processes = self.worker(rank).pid, self.nodes[self.homes[rank]].processes
        for index in reversed(range(len(processes))):
            if pid in (processes[index].pid, processes[index].owner_pid):
                del processes[index]

    def watch(self, seconds=1):
        for _ in range(seconds):
            self.moment += 1
            case = self.tracked.dossier(None, self.nodes).case()
            self.saves += finish(watch_usage(self.tracked, case, self.cluster, self.moment))
        return self

    def end(self, *, succeeded=True, seconds_ago=0):
        record = self.attempt.record
        record.ending.outcome = (
            journal_pb2.OUTCOME_SUCCEEDED if succeeded else journal_pb2.OUTCOME_FAILED
        )
        record.attempt.state = (
            run_pb2.ATTEMPT_STATE_SUCCEEDED if succeeded else run_pb2.ATTEMPT_STATE_FAILED
        )
        ended = record.attempt.end_time.seconds = now().seconds - seconds_ago
        record.attempt.start_time.seconds = ended - int(self.moment - self._started)
        catch_up_usage(self.tracked, self.nodes, self.cluster, self.moment)
        return self

    def restart_server(self):
        """Only the records survive."""
        attempts = {
            number: TrackedAttempt(copy.copy(attempt.record), copy.deepcopy(attempt.workers))
            for number, attempt in self.tracked.attempts.items()
        }
        self.tracked = TrackedRun(copy.copy(self.tracked.record), attempts)
        self.attempt = self.tracked.latest
        return self

    def placement(self, *, ran_out_of_memory=False):
        case, watch = self.tracked.dossier(None, {}).case(), self.attempt.watch
        return describe_placement(case, watch and watch.gauge, ran_out_of_memory=ran_out_of_memory)

    @property
    def findings(self):
        return list(self.tracked.record.findings)

    @property
    def kinds(self):
        names = (failure_pb2.FindingKind.Name(finding.kind) for finding in self.findings)
        return [name.removeprefix("FINDING_KIND_") for name in names]
