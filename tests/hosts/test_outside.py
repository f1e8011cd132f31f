"""A script with no hook, started on the head, whose ranks land on three hosts."""

import contextlib
import sys

import pytest

from rankwatch import NotFound, RunState, WorkerState
from tests.hosts.network import ROOT
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster
SECONDS = 240


def test_ranks_on_three_hosts_join_into_one_run(rig):
    rig.mend()
    client, gate = rig.client, rig.shared / "unhooked"
    script = ROOT / "tests" / "hosts" / "jobs" / "endless.py"
    variables = rig.variables(RAY_ADDRESS=rig.gcs_address)
    rig.head.start("unhooked", sys.executable, str(script), str(gate), env=variables)

    def seen():
        with contextlib.suppress(NotFound):
            workers = client.list_workers("unhooked")
            return len(workers) == 3 and all(worker.usage for worker in workers) and workers

    try:
        workers = wait_for(seen, SECONDS, "an agent reports each rank")
    finally:
        gate.touch()
    assert sorted(w.hostname for w in workers) == sorted(host.name for host in rig.hosts)
    wait_for(lambda: client.get_run("unhooked").settled, SECONDS, "the run settles")
    (run,) = client.list_runs(search="unhooked")
    assert (run.state, run.attempt_count) == (RunState.SUCCEEDED, 1)
    assert run.outside
    assert not any(event.failure for event in client.watch(run.id))
    for worker in client.list_workers(run.id):
        assert worker.state is WorkerState.SUCCEEDED
        log = "".join(chunk.text for chunk in client.logs(run.id, rank=worker.world_rank))
        assert f"rank {worker.world_rank} is done" in log
