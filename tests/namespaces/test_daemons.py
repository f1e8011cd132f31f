"""The real agent and server, outside two staged containers that hold one run."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from rankwatch import ProcessRole, RankwatchError
from rankwatch_agent.daemon import inspect_once
from rankwatch_protos.v1.inspection_pb2 import Inspect
from tests.agent.stage import Stage
from tests.namespaces.containers import Container
from tests.support.daemons import Agent, Server, run_cli
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    home, ray = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("ray")
    with contextlib.ExitStack() as held:
        stage = held.enter_context(contextlib.closing(Stage(tmp_path_factory.mktemp("stage"))))
        pair = [
            Container(stage, ray / "session_pair", name, shm_mib=size)
            for name, size in (("aa", 8), ("bb", 16))
        ]
        workers = [container.worker(rank, job_id="") for rank, container in enumerate(pair)]
        loader = workers[1].fork()
        for container, worker in zip(pair, workers, strict=True):
            container.train(worker)
        controller = pair[0].raylet.fork("ray::TrainController")
        controller.open_journal(pair[0].session_dir, role="PROCESS_ROLE_CONTROLLER", run_id="run")
        controller.write("run_started", {"name": "pair"})
        controller.run("journal.write('attempt_requested', {'world_size': 2}, 1)")
        controller.run("journal.write('attempt_running', {}, 1)")
        held.enter_context(Agent(home))
        client = held.enter_context(held.enter_context(Server(home)).client())

        def is_watched():
            with contextlib.suppress(RankwatchError):
                return [w.usage and w.usage.child_count for w in client.list_workers("run")] == [
                    0,
                    1,
                ]

        wait_for(is_watched)
        yield SimpleNamespace(**locals())


def test_ranks_have_rays_pids_with_the_hosts_beside(rig):
    listed = rig.client.list_workers("run")
    assert [(w.pid, w.host_pid) for w in listed] == [(w.own_pid, w.pid) for w in rig.workers]
    controller = rig.client.get_run("run").controller
    assert (controller.pid, controller.host_pid) == (rig.controller.own_pid, rig.controller.pid)
    shown = f"{rig.workers[1].own_pid} (host {rig.workers[1].pid})"
    assert shown in run_cli(rig.home, "ranks", "run").stdout
    assert shown in run_cli(rig.home, "nodes", "--processes").stdout


def test_each_ray_node_has_its_own_shm_and_disk(rig):
    node = rig.client.get_node("test-node")
    ours = {ray.id: ray for ray in node.ray_nodes if ray.session_id == "session_pair"}
    assert {name: ray.shm.total_bytes >> 20 for name, ray in ours.items()} == {"aa": 8, "bb": 16}
    assert (ours["bb"].disks[0].total_bytes >> 20, node.ray_error) == (4, "")


def test_a_driver_is_found_by_its_log(rig):
    driver = rig.pair[1].init.fork()
    log = rig.pair[1].session_dir / f"logs/python-core-driver-01ff_{driver.own_pid}.log"
    driver.run(f"log = open({str(log)!r}, 'w')")

    def drivers():
        listed = rig.client.get_node("test-node").processes
        return [(p.pid, p.container_pid) for p in listed if p.role is ProcessRole.DRIVER]

    wait_for(lambda: (driver.pid, driver.own_pid) in drivers())


def test_logs_and_stacks_are_each_ranks_own(rig):
    for rank, name in enumerate(("aa", "bb")):
        assert [c.text for c in rig.client.logs("run", rank=rank)] == [f"last words in {name}\n"]
    groups = rig.client.get_stacks("run").groups
    assert sorted((g.ranks, g.frames[0].function) for g in groups) == [
        ((0,), "train_in_aa"),
        ((1,), "train_in_bb"),
    ]


def test_doctor_looks_inside(rig):
    shm = Path(f"/proc/{rig.pair[1].init.pid}/root/dev/shm")
    # The first pid is in use in the container, and the second only outside it.
    for pid in rig.loader.own_pid, rig.loader.pid:
        (shm / f"torch_{pid}_1").write_bytes(bytes(1 << 20))
    _, inspection = inspect_once("n", Inspect(session_id="session_pair"))
    _, seen = inspection.surroundings
    assert (seen.raylet_pid, seen.shm.filesystem.total_bytes) == (rig.pair[1].raylet.pid, 16 << 20)
    assert [(g.count, g.abandoned) for g in seen.shm_contents.groups] == [(1, True), (1, False)]
