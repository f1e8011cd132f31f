"""A real Ray in pid and mount namespaces of its own, with the agent outside."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rankwatch import Cause, CheckState, JobState, ProcessRole
from tests.namespaces.contained_ray import SHM_BYTES
from tests.namespaces.test_blindness import OWN_PIDS, unshare
from tests.support.cluster import Cluster, Stage
from tests.support.daemons import run_cli, variables_for
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster


class ContainedCluster(Cluster):
    _container = None

    def start_ray(self):
        program = sys.executable, "-m", "tests.namespaces.contained_ray"
        self._container = subprocess.Popen(
            [*unshare(*OWN_PIDS, "--mount-proc"), *program, self.home, str(self._port)],
            cwd=Path(__file__).parents[2],
            env=variables_for(self.home, RES_OPTIONS="attempts:0", RAY_enable_worker_prestart="0"),
            stdout=subprocess.PIPE,
        )
        assert self._container.stdout.readline() == b"ready\n"

    def ray_processes(self):
        return psutil.Process(self._container.pid).children(recursive=True)

    def end_ray(self):
        if self._container is not None:
            with self._container:
                self._container.kill()


def test_a_killed_rank_is_named_by_the_pid_that_ray_prints(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("stage"))
    with ContainedCluster(tmp_path_factory.mktemp("home")).running() as cluster:
        client = cluster.client
        job = cluster.submit("hangs.py:train", stage, workers=2)
        notes = cluster.wait_for(job, lambda: stage.notes("training", 2), "training")

        def moving():
            workers = client.list_workers(job.id)
            return len(workers) == 2 and all(w.usage and w.progress for w in workers) and workers

        workers = cluster.wait_for(job, moving, "both ranks' pulses")
        assert [worker.pid for worker in workers] == [note["pid"] for note in notes]
        for worker in workers:
            status = Path(f"/proc/{worker.host_pid}/status").read_text()
            assert f"NSpid:\t{worker.host_pid}\t{worker.pid}\n" in status
        assert cluster.ray_node().shm.total_bytes == SHM_BYTES
        node = client.get_node("test-node")
        roles = {process.pid: process.role for process in node.processes}
        assert roles[client.get_job(job.id).driver.host_pid] is ProcessRole.DRIVER

        stacks = client.get_stacks(job.id)
        assert sorted(rank for group in stacks.groups for rank in group.ranks) == [0, 1]
        assert (stacks.unread, stacks.notes) == ((), ())
        assert client.take_profile(job.id, rank=1, seconds=1, torch=True).step_count
        (agents,) = (c for c in client.check_cluster(quick=True).checks if c.name == "agents")
        assert agents.state is CheckState.PASSED

        victim = workers[1]
        os.kill(victim.host_pid, signal.SIGKILL)
        assert cluster.wait(job).state is JobState.FAILED
        (failure,) = client.list_failures(job.id)
        assert (failure.culprit_ranks, failure.victim_ranks, failure.pid) == (
            (1,),
            (0,),
            victim.pid,
        )
        assert failure.cause is Cause.KILLED or client.list_workers(job.id)[1].exit.unknown_reason
        why = run_cli(cluster.home, "why", job.id).stdout
        assert f"pid {victim.pid} ({victim.host_pid} on the host)" in why

        cluster.end_ray()
        wait_for(lambda: not any(r.session_id == job.session_id for r in raylets(client)))
        assert f"pid={victim.pid}" in cluster.log(job)


def raylets(client):
    return client.get_node("test-node").ray_nodes
