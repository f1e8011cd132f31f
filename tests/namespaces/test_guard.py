"""What is written in one container can't reach the processes or files of another, or the host's."""

import json

import pytest

from rankwatch_agent import procfs
from rankwatch_agent.steering import Steering
from rankwatch_protos.v1.recovery_pb2 import Steer
from tests.agent.stage import raylet_arguments
from tests.agent.test_recorder import in_a_loop
from tests.namespaces.containers import Container
from tests.namespaces.watching import Watch


def forge(container, victim, name="1-{}.0.jsonl", **subject):
    """As root, with every figure right."""
    subject = {"role": "PROCESS_ROLE_WORKER", "pid": victim.own_pid, "attempt": 1, **subject}
    header = {
        "format": 1,
        "subject": {**subject, "job_id": "forged", "run_id": "forged"},
        "start_ticks": procfs.read_stat(victim.pid).start_ticks,
        "pid_namespace": victim.ask("os.stat('/proc/self/ns/pid').st_ino"),
    }
    container.path("rankwatch").mkdir(exist_ok=True)
    path = container.path("rankwatch") / name.format(victim.own_pid)
    path.write_text(json.dumps(header) + '\n{"worker_started":{"local_rank":0}}\n')


def kill_the_forgers_job(watch):
    watch.recorder.end_job("forged")
    Steering(watch.table).steer(Steer(kill={"run_id": "forged", "attempt": 1}), watch.sessions())


@pytest.mark.parametrize("own_folder", [True, False], ids=["own folders", "one folder"])
@in_a_loop
async def test_a_journal_names_no_process_outside(stage, spool, session_dir, own_folder):
    session_dir.mkdir()
    forger, other = (Container(stage, session_dir, n, own_folder=own_folder) for n in ("aa", "bb"))
    victims = [
        raylet.fork("ray::RayTrainWorker") for raylet in (other.raylet, stage.raylet(session_dir))
    ]
    for victim in victims:
        forge(forger, victim)
    with Watch(spool, session_dir) as watch:
        kill_the_forgers_job(watch)
        problems = watch.recorder.problems()
    assert [p.rpartition(": ")[2] for p in problems] == [
        "it names a process outside its container"
    ] * 2
    assert ([victim.ask("1") for victim in victims], watch.events()) == ([1, 1], [])


@in_a_loop
async def test_nor_with_a_copy_of_the_name_of_its_journal(pair, spool, session_dir):
    victim = pair[1].worker()
    (own,) = pair[1].path("rankwatch").iterdir()
    forge(pair[0], victim, own.name)
    with Watch(spool, session_dir) as watch:
        kill_the_forgers_job(watch)
    assert (victim.ask("1"), [event.subject.job_id for event in watch.events()]) == (1, ["job"])


@in_a_loop
async def test_nor_once_its_raylet_has_gone_and_the_agent_is_new(stage, spool, session_dir):
    forger, bystander = Container(stage, session_dir, "aa", own_folder=False), stage.root.fork()
    with Watch(spool, session_dir):
        forger.raylet.kill()
    forge(forger, bystander)
    with Watch(spool, session_dir) as watch:
        assert "outside its container" in watch.recorder.problems()[0]
    assert watch.events("entry") == []


@in_a_loop
async def test_the_pid_on_the_host_is_the_agents_word(pair, spool, session_dir):
    live, dead = (pair[0].raylet.fork("ray::RayTrainWorker") for _ in range(2))
    for worker in (live, dead):
        forge(pair[0], worker, host_pid=pair[1].raylet.pid)
    dead.kill()
    with Watch(spool, session_dir) as watch:
        assert [event.subject.host_pid for event in watch.events("entry")] == [live.pid, 0]


@pytest.mark.parametrize("path", ["outside/{}", "ray/link/{}", "ray/../outside/{}"])
@in_a_loop
async def test_a_false_raylet_opens_no_folder_of_the_host(pair, spool, tmp_path, path):
    folder = tmp_path / "outside/session_host"
    folder.mkdir(parents=True)
    pair[0].mount("hidden", folder.parent, "tmpfs")
    pair[0].path("../link").symlink_to(folder.parent)
    pair[0].init.fork(*raylet_arguments(tmp_path / path.format(folder.name)))
    with Watch(spool, folder) as watch:
        assert folder.name in {raylet.session_id for raylet in watch.table.raylets()}
        assert watch.sessions() == []


@in_a_loop
async def test_a_link_within_the_container_is_followed_there(pair, spool, session_dir):
    pair[0].path("../real/session_linked").mkdir(parents=True)
    pair[0].path("../link").symlink_to(session_dir.parent / "real")
    folder = session_dir.parent / "link/session_linked"
    pair[0].init.fork(*raylet_arguments(folder))
    with Watch(spool, folder) as watch:
        assert len(watch.sessions()) == 1
