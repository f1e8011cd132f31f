"""The Node page."""

import signal

import pytest
from playwright.sync_api import expect

from rankwatch_protos.v1 import gpu_pb2, node_pb2, process_pb2
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from tests.dashboard.browsing import HTML, read
from tests.dashboard.fleet import (
    add_rank,
    changing,
    gpu_agent,
    overview_when,
    post,
    section,
    serving,
    words,
)
from tests.support.gpus import hold, make_unreadable
from tests.support.scripted_agent import GIB, ScriptedAgent, ScriptedDriver, ScriptedRun


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    arguments = ["--quarantine-limit", "100"]
    with serving(tmp_path_factory.mktemp("home"), *arguments) as running:
        running.gcs.add_node("spare", CPU=1)
        yield running


@pytest.fixture
def agent(server, request):
    with gpu_agent(server, request.node.name[5:25], gpus=3) as connected:
        yield connected


def part(server, agent, name):
    return section(read(server, f"/nodes/{agent.node_id}"), name)


def test_each_process_on_a_gpu_is_named_for_what_it_is(server, agent):
    run = ScriptedRun([agent], name="llama").start()
    with changing(agent) as sample:
        for subject in run.workers:
            add_rank(sample, subject)
        sample.processes.add(pid=7, owner_pid=run.workers[1].pid, rss_bytes=GIB)
        sample.processes.add(pid=8, role=process_pb2.PROCESS_ROLE_ACTOR)
        hold(sample.gpus[0], run.workers[0].pid)
        hold(sample.gpus[1], 7)
        for pid, name in ((8, "ray::Infer"), (9, "Xorg"), (10, "jupyter")):
            hold(sample.gpus[2], pid, GIB, name)
        hold(sample.gpus[2], 11, GIB, placed=False)
    gpus = part(server, agent, "gpus")
    for rank in (0, 1):
        assert f'href="/runs/{run.id}/attempts/1/ranks/{rank}">rank {rank}</a>' in gpus
    assert (
        "ray::Infer (Ray's) pid 8 · 1 GiB Xorg (system) pid 9 · 1 GiB "
        "foreign jupyter pid 10 · 1 GiB owner unknown pid 11 · 1 GiB"
    ) in words(gpus)
    listed = words(part(server, agent, "processes"))
    assert f"rank 1 of llama ray::RayTrainWorker {run.workers[1].pid} 102% 3 GiB 1, with" in listed
    assert "Actors, tasks and services: 1" in listed

    with changing(agent) as sample:
        sample.ray_error = "the agent may not read Ray's processes"
        sample.ClearField("processes")
    assert "foreign" not in part(server, agent, "gpus")
    assert "may not read Ray's processes" in words(part(server, agent, "processes"))


def test_a_rank_is_found_by_its_pid_on_a_mig_device(server, agent):
    run = ScriptedRun([agent], name="split").start()
    with changing(agent) as sample:
        device = sample.gpus[0].mig_devices.add(uuid="MIG-1", memory_total_bytes=10 * GIB)
        hold(device, run.workers[1].pid, 2 * GIB)
    assert "MIG device 0 2 GiB of 10 GiB rank 1 of split" in words(part(server, agent, "gpus"))


def test_a_fault_comes_with_advice_and_an_unread_gpu_is_not_healthy(server, agent):
    with changing(agent) as sample:
        sample.gpus[0].temperature_celsius = 71
        make_unreadable(sample.gpus[2], gpu_pb2.GPU_STATE_UNSPECIFIED)
    agent.send(AgentEvent(gpu={"xid": 79, "uuid": "GPU-1abc", "index": 1}))
    with server.client() as client:
        overview = client.get_node_overview(agent.name)
    assert [gpu.health.name for gpu in overview.gpus] == ["HEALTHY", "UNHEALTHY", "UNSPECIFIED"]
    gpus = words(part(server, agent, "gpus"))
    assert "run sudo nvidia-smi --gpu-reset -i GPU-1abc" in gpus
    assert "0 NVIDIA H100 healthy clock: power cap 90% 0 B of 80 GiB 71 °C unknown none" in gpus
    assert "1 NVIDIA H100 unhealthy Xid 79" in gpus
    assert "2 NVIDIA H100 unknown not read unknown unknown unknown unknown unknown" in gpus
    assert "open" in words(part(server, agent, "faults"))


def test_memory_is_set_against_its_limit(server, agent):
    with changing(agent) as sample:
        sample.memory.source = node_pb2.MEMORY_SOURCE_CGROUP_V2
        sample.memory.pressure.some_percent = 12
        sample.host_memory.total_bytes = 512 * GIB
        sample.ray_nodes[0].disks.add(path="/tmp/ray", total_bytes=200 * GIB, free_bytes=99 * GIB)
        sample.blind_spots.append("the kernel's log")
    assert words(part(server, agent, "machine")).endswith(
        "Memory 2 GiB of 16 GiB a cgroup's limit waiting for memory 12% of the time "
        "Whole machine 0 B of 512 GiB /dev/shm 1 GiB of 8 GiB 7 GiB free "
        "Disk 0 B of 99 GiB 99 GiB free /tmp/ray CPUs busy 1.5 of 8"
    )
    assert "the kernel's log" in words(part(server, agent, "unseen"))


def test_nothing_unread_is_shown_as_zero(server, agent):
    with changing(agent) as sample:
        sample.Clear()
        sample.gpu_error = "NVML does not answer"
    machine = words(part(server, agent, "machine"))
    assert machine.endswith("Memory unknown /dev/shm unknown Disk unknown CPUs busy unknown")
    assert words(part(server, agent, "gpus")) == "GPUs unknown NVML does not answer"
    row = words(section(read(server, f"/cluster?search={agent.node_id}"), "nodes"))
    assert "online unknown unknown unknown unknown 0" in row


def test_failures_lead_to_their_run_and_culprit(server, agent):
    run = ScriptedRun([agent]).start().fail(1, signal.SIGSEGV)
    server.api.settled_run(run.id)
    failures = part(server, agent, "failures")
    assert f'href="/runs/{run.id}?attempt=1">rank 1 crashed in native code' in failures
    assert f'href="/runs/{run.id}/attempts/1/ranks/1">rank 1</a>' in failures


def test_one_ray_node_is_quarantined_from_its_nodes_page(server, agent):
    with changing(agent) as sample:
        sample.ray_nodes.add(id="feedbeef00", session_id=agent.session_id)
    assert '<option value="feedbeef00">' in part(server, agent, "quarantine")
    form = {"node": "feedbeef00", "node_page": agent.node_id}
    _, after = post(server, "/cluster/quarantines", reason="flaky", **form)
    assert f"<h1>{agent.name}</h1>" in after
    assert "only Ray node feedbeef flaky local" in words(section(after, "quarantine"))
    _, after = post(server, "/cluster/quarantines/lift", **form)
    assert "flaky" not in after


def test_an_unknown_node_and_one_with_no_sample(server):
    assert "no node matches 'nope'" in words(read(server, "/nodes/nope", status=404))
    mute = ScriptedAgent(server, "mute")
    mute.silent = True
    with mute:
        page = read(server, "/nodes/mute")
    assert "mute stale no sample yet" in words(page)
    assert 'id="gpus"' not in page


def test_a_silent_nodes_figures_are_marked_as_old(tmp_path):
    with serving(tmp_path, STALE_SECONDS=0.3, LOST_SECONDS=0.4) as server:
        agent = gpu_agent(server, "gone")
        agent.connect().close()
        overview_when(
            server, lambda o: o.concerns and "Ray still" in o.concerns[0].first[0].summary
        )
        page, cluster = read(server, "/nodes/gone"), read(server, "/cluster")
    assert "The figures on this page are old" in page
    for name in ("gpus", "machine", "processes"):
        assert "old: as of" in section(page, name)
    assert "healthy" not in section(page, "gpus")
    assert "gone lost unknown: last heard" in words(section(cluster, "nodes"))


def test_html_stays_text_and_long_names_fit_a_phone(server, page):
    name = HTML + "x" * 120
    agent = gpu_agent(server, name)
    agent.node_id = "a/b?c#d"
    agent.sample.gpus[0].model = agent.sample.gpus[0].uuid = agent.sample.agent_version = name
    make_unreadable(agent.sample.gpus[1], gpu_pb2.GPU_STATE_LOST)
    agent.sample.blind_spots.append(name)
    agent.sample.ray_nodes[0].disks.add(path=name, total_bytes=GIB)
    hold(agent.sample.gpus[0], 5, name=name)
    page.set_viewport_size({"width": 420, "height": 800})
    with agent:
        run = ScriptedRun([agent], name=name).start()
        with changing(agent) as sample:
            add_rank(sample, run.workers[0]).name = name
        server.api.AddQuarantine(node_id=agent.node_id, reason=name)
        server.api.CheckCluster(quick=True)
        page.goto("/cluster")
        assert page.evaluate("document.documentElement.scrollWidth") == 420
        page.locator("#nodes").get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        for card in ("gpus", "machine", "processes", "doctor", "unseen", "quarantine"):
            expect(page.locator(f"#{card}")).to_contain_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") == 420
        assert page.locator("main img, main script").count() == 0


def test_a_launched_jobs_driver_belongs_to_its_run(own_server):
    job = own_server.api.launch()
    with ScriptedAgent(own_server) as agent:
        ScriptedDriver(agent, job.id).start()
        run = ScriptedRun([agent], job_id=job.id).start()
        listed = own_server.api.GetNodeOverview(node_id=agent.name).run_processes
        driver = own_server.api.GetJob(job_id=job.id).driver
    assert [each.run_id for each in listed if each.pid == driver.pid] == [run.id]
