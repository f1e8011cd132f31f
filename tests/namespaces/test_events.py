"""An agent outside two containers whose session paths and pids are the same."""

import contextlib
import json
import signal
import time

from rankwatch_agent import open_sessions
from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.logs import read_log
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.steering import Steering
from rankwatch_protos.v1 import process_pb2 as pb
from rankwatch_protos.v1.agent_pb2 import ReadLog
from rankwatch_protos.v1.recovery_pb2 import Steer
from rankwatch_server.diagnosis.kernel import oom_kills
from tests.agent.loops import until
from tests.agent.test_recorder import in_a_loop
from tests.namespaces.containers import MS_BIND, Container
from tests.namespaces.watching import Watch
from tests.support.cgroups import memory_cgroup
from tests.support.waiting import unavailable, wait_for


def ray_blames(container, worker):
    message = f"Worker PID: {worker.own_pid} Worker exit detail: seen in {container.name}"
    event = {"label": "RAY_WORKER_FAILURE", "message": message, "timestamp": time.time()}
    with container.path("logs/events/event_RAYLET.log").open("a") as file:
        print(json.dumps({**event, "custom_fields": {"node_id": container.name}}), file=file)


@in_a_loop
async def test_a_death_is_not_its_namesakes(pair, spool, session_dir):
    spared, killed = (container.worker(rank) for rank, container in enumerate(pair))
    assert spared.own_pid == killed.own_pid != killed.pid
    with Watch(spool, session_dir) as watch:
        ray_blames(pair[1], killed)
        killed.kill()
        ended = await watch.exit_of(killed)
        watch.step()
    assert [
        (e.subject.world_rank, e.subject.pid, e.subject.host_pid) for e in watch.events("entry")
    ] == [
        (0, spared.own_pid, spared.pid),
        (1, killed.own_pid, killed.pid),
    ]
    assert watch.events("exit") == [ended]
    assert (ended.subject.world_rank, ended.exit.pid, ended.exit.signal) == (1, killed.own_pid, 9)
    assert ended.scene.log_tail == "last words in bb"
    assert ended.scene.shm.filesystem.total_bytes == 16 << 20
    assert [(e.subject.world_rank, e.notice.text) for e in watch.events("notice")] == [
        (1, "seen in bb")
    ]


@in_a_loop
async def test_an_oom_kill_is_counted_and_found_in_the_kernels_log(pair, spool, session_dir):
    worker = pair[0].worker()
    loader = worker.fork()
    with memory_cgroup(48) as cgroup, Watch(spool, session_dir) as watch:
        (cgroup / "cgroup.procs").write_text(str(loader.pid))
        watch.step()
        loader.tell("b'x' * (200 << 20)")
        ended = await watch.exit_of(loader)
    assert (ended.subject.pid, ended.exit.pid) == (worker.own_pid, loader.own_pid)
    assert (ended.exit.oom_kill_count, ended.exit.memory_limit_bytes) == (1, 48 << 20)
    if not ended.scene.HasField("kernel_log"):
        unavailable("the kernel's log can't be read")
    (kill,) = (kill for kill in oom_kills(ended.scene) if kill.pid)
    assert f"killed pid {loader.own_pid} ({loader.pid} on the host)" in kill.text


@in_a_loop
async def test_a_container_that_dies_whole_is_still_read(pair, spool, session_dir):
    known, late = pair[0].worker(0), pair[0].raylet.fork("ray::RayTrainWorker")
    request = ReadLog(path=str(session_dir / known.log))
    with Watch(spool, session_dir) as watch:
        known.write("worker_ended", {"exception": {"type": "KeyError"}})
        late.open_journal(session_dir, role="PROCESS_ROLE_WORKER", world_rank=1)
        late.write("worker_started", {})
        pair[0].kill()
        ends = [await watch.exit_of(each) for each in (known, late, pair[0].raylet)]
        watch.step()
        assert [e.entry.worker_ended.exception.type for e in watch.events("entry")] == [
            "",
            "KeyError",
            "",
        ]
        assert [end.exit.role for end in ends] == [
            *[pb.PROCESS_ROLE_WORKER] * 2,
            pb.PROCESS_ROLE_RAYLET,
        ]
        assert (ends[1].subject.world_rank, ends[0].scene.log_tail) == (1, "last words in aa")
        assert read_log(watch.sessions(), request).data == b"last words in aa\n"
        assert watch.recorder.problems() == []


def test_a_dead_containers_folder_is_let_go(pair, spool):
    def held():
        sessions.follow([r for r in table.raylets() if r.node_id in ("aa", "bb")])
        return [folder.ray_node_ids for folder in sessions.folders]

    now, table = [0.0], ProcessTable()
    with contextlib.closing(open_sessions.OpenSessions(spool, lambda: now[0])) as sessions:
        table.scan()
        assert held() == [{"aa"}, {"bb"}]
        pair[0].kill()
        table.scan()
        assert held() == [{"aa"}, {"bb"}]
        now[0] += open_sessions.DEAD_CONTAINER_SECONDS
        assert held() == [{"bb"}]


@in_a_loop
async def test_a_restarted_agent_repeats_nothing(pair, spool, session_dir):
    gone, _ = (container.worker(rank) for rank, container in enumerate(pair))
    with Watch(spool, session_dir):
        pass
    gone.kill()
    with Watch(spool, session_dir) as watch:
        (ended,) = watch.events("exit")
    assert len(watch.events("entry")) == 2
    assert (ended.subject.world_rank, ended.scene.log_tail) == (0, "last words in aa")
    # Its pid on the host went with it, and its own would be another process's in the kernel's log.
    assert not ended.exit.HasField("host_pid")
    assert not ended.scene.HasField("kernel_log")


@in_a_loop
async def test_leftovers_are_killed_in_their_own_container(pair, spool, session_dir):
    by_job = [c.worker(job_id=f"job-{c.name}") for c in pair]
    by_run = [c.worker(run_id=f"run-{c.name}") for c in pair]
    children = [worker.fork() for worker in (*by_job, *by_run)]
    with Watch(spool, session_dir) as watch:
        watch.recorder.end_job("job-aa")
        Steering(watch.table).steer(
            Steer(kill={"run_id": "run-bb", "attempt": 1}), watch.sessions()
        )
        doomed = by_job[0], children[0], by_run[1], children[3]
        await until(lambda: not any(puppet.running for puppet in doomed))
    assert [p.ask("1") for p in (by_job[1], children[1], by_run[0], children[2])] == [1] * 4


@in_a_loop
async def test_each_container_gets_the_control_files(stage, pair, spool, session_dir):
    def control(container):
        return sorted(path.name for path in container.path("rankwatch-control").iterdir())

    with Watch(spool, session_dir) as watch:
        steering = Steering(watch.table)
        steering.steer(Steer(avoid={"ray_node_ids": ["bad"]}), watch.sessions())
        pair[0].kill()
        again = Container(stage, session_dir, "aa")
        watch.step()
        steering.after_scan(watch.sessions())
        end = {"session_id": session_dir.name, "run_id": "run", "attempt": 1}
        steering.steer(Steer(end=end), watch.sessions())
    assert control(again) == control(pair[1]) == ["avoid.json", "end-run.json"]


@in_a_loop
async def test_containers_that_share_a_folder_are_told_apart(stage, spool, session_dir):
    pair = [Container(stage, session_dir, name, own_folder=False) for name in ("aa", "bb")]
    _, killed = (container.worker(rank) for rank, container in enumerate(pair))
    with Watch(spool, session_dir) as watch:
        ray_blames(pair[1], killed)
        killed.kill()
        ended = await watch.exit_of(killed)
    assert [event.subject.world_rank for event in watch.events()] == [0, 1, 1, 1]
    assert not ended.scene.HasField("log_tail")


@in_a_loop
async def test_a_sidecar_with_other_mounts_needs_no_mapping(stage, spool, session_dir):
    worker = Container(stage, session_dir, "aa", own_pids=False).worker()
    with Watch(spool, session_dir) as watch:
        worker.kill()
        (ended,) = await until(lambda: watch.events("exit"))
    assert (ended.exit.pid, ended.exit.signal) == (worker.pid, signal.SIGKILL)
    assert not ended.exit.HasField("host_pid")
    assert not ended.subject.HasField("host_pid")
    assert (ended.scene.log_tail, ended.scene.container_pids) == ("last words in aa", {})


def test_a_cgroup_found_through_a_containers_root_outlasts_the_process(pair):
    """As for an agent in a cgroup namespace of its own, which has no mount above Ray's cgroup."""
    worker, cgroups = pair[0].worker(), Cgroups()
    cgroups._mounts.clear()
    with memory_cgroup(48) as folder:
        is_v1 = (folder / "memory.limit_in_bytes").exists()
        pair[0].mount(folder, "/sys/fs/cgroup" + "/memory" * is_v1, "", MS_BIND)
        (folder / "cgroup.procs").write_text(str(worker.pid))
        cgroup = cgroups.of(worker.pid)
        assert (cgroup, cgroup.oom_kill_count()) == (cgroups.of(pair[0].raylet.pid), 0)
        worker.tell("b'x' * (200 << 20)")
        wait_for(lambda: not worker.running)
        assert (cgroup.oom_kill_count(), cgroup.limit_bytes()) == (1, 48 << 20)
