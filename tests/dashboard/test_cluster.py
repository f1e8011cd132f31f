"""The Cluster page, with the doctor and quarantines."""

import contextlib
import copy
import re
import signal
import sqlite3
import time

import pytest
from playwright.sync_api import expect

from rankwatch import models
from rankwatch_protos.v1 import gpu_pb2, node_pb2
from rankwatch_protos.v1.records_pb2 import NodeRecord
from rankwatch_server.store import rows
from rankwatch_server.store.schema import migrate
from tests.dashboard.browsing import HTML, read
from tests.dashboard.fleet import (
    changing,
    gpu_agent,
    held,
    overview_when,
    post,
    section,
    serving,
    words,
)
from tests.support.gcs import ray_id
from tests.support.gpus import gpu_node, make_unreadable
from tests.support.jobs_api import SESSION_ID
from tests.support.scripted_agent import GIB, ScriptedRun
from tests.support.waiting import wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("home")) as running:
        yield running


@pytest.fixture(scope="module")
def agents(server):
    """The second is healthy, and the third has lost a GPU."""
    named = [gpu_agent(server, name) for name in ("gpu-a", "gpu-b", "gpu-c")]
    make_unreadable(named[2].sample.gpus[1], gpu_pb2.GPU_STATE_LOST)
    server.gcs.add_node("10.9.9.9", CPU=4)
    with named[0], named[1], named[2]:
        overview_when(server, lambda o: o.totals.unwatched_count and o.totals.gpus.unhealthy_count)
        yield named


@pytest.fixture(scope="module")
def viewer(server):
    return server.api.CreateToken(name="reader", role="ROLE_VIEWER").secret


def names(overview):
    return [brief.hostname for brief in overview.nodes]


def kinds(server, hostname):
    with server.client() as client:
        (brief,) = client.get_cluster_overview(search=hostname).nodes
    return {concern.kind.name: concern.grave for concern in brief.concerns}


def test_totals_and_troubled_nodes_come_first(server, agents):
    page = read(server, "/cluster")
    assert "Nodes online 3 of 4 1 with no agent GPUs healthy 5 of 6 1 unhealthy" in words(page)
    assert "GPUs busy 90%" in words(page)
    assert "Memory in use 6 GiB of 48 GiB" in words(page)
    attention = section(page, "attention")
    assert '<a href="/nodes/id-gpu-c">gpu-c</a>' in attention
    assert "GPU 1 on gpu-c has fallen off the bus no agent 10.9.9.9" in words(attention)
    assert names(server.api.GetClusterOverview()) == ["gpu-c", "10.9.9.9", "gpu-a", "gpu-b"]
    assert f'href="/?session={SESSION_ID}"' in section(page, "sessions")


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("search=GPU-B", ["gpu-b"]),
        (f"search={ray_id('gpu-a')[:8]}", ["gpu-a"]),
        ("show=attention", ["gpu-c", "10.9.9.9"]),
        ("show=no_agent", ["10.9.9.9"]),
        ("show=gpu_unhealthy&search=gpu-a", []),
    ],
)
def test_search_and_filter(server, agents, query, shown):
    table = words(section(read(server, f"/cluster?{query}"), "nodes"))
    assert [name for name in ("gpu-c", "10.9.9.9", "gpu-a", "gpu-b") if name in table] == shown
    assert ("No node matches" in table) == (not shown)


def test_bad_parameters_are_explained(server, agents):
    assert "show: must be one of attention, silent" in read(server, "/cluster?show=x", status=400)
    assert "page: must be a whole number" in read(server, "/cluster?page=-1", status=400)
    assert "The list ends on page 1" in read(server, "/cluster?page=2147483647")


def test_what_runs_out_is_a_concern_and_grave_once_it_has(server, agents):
    agent, before = agents[0], copy.copy(agents[0].sample)
    for free, used, grave in ((200 * MIB, 14.5, False), (MIB, 15.5, True)):
        with changing(agent) as sample:
            sample.CopyFrom(before)
            sample.shm.free_bytes = free
            sample.ray_nodes[0].disks.add(path="/tmp", total_bytes=100 * GIB, free_bytes=free)
            memory = {"total_bytes": 16 * GIB, "used_bytes": int(used * GIB)}
            sample.memory_trends.add(memory=memory)
        assert kinds(server, "gpu-a") == dict.fromkeys(
            ["MEMORY_LOW", "SHM_FULL", "DISK_LOW"], grave
        )
    with changing(agent) as sample:
        sample.CopyFrom(before)
    assert kinds(server, "gpu-a") == {}


def test_one_failure_is_no_pattern_and_two_are(server, agents):
    for expected in ({}, {"REPEAT_CULPRIT": False}):
        run = ScriptedRun(agents[2:]).start().fail(1, signal.SIGSEGV)
        server.api.settled_run(run.id)
        assert kinds(server, "gpu-c") == {"GPU_UNHEALTHY": True, **expected}
    assert "hosted the culprit of 2 failures in 2 jobs in 7 days" in read(server, "/cluster")


def test_holders_lead_to_their_runs_and_a_quarantined_node_is_not_free(server, agents):
    run = ScriptedRun(agents[:1], name="llama")
    run._tell(run_started={"name": "llama", "controller": {"actor_id": "ab" * 16}})
    server.gcs.reserve(agents[0].host, "group", actor_id="ab" * 16, CPU=2, GPU=1)
    server.api.AddQuarantine(node_id="gpu-b")
    overview_when(server, lambda o: o.reservations.resources[1].free == 3)
    page = read(server, "/cluster")
    server.api.RemoveQuarantine(node_id="gpu-b")
    for name in ("nodes", "reservations"):
        assert f'<a href="/runs/{run.id}">run llama</a>' in section(page, name)
    assert "GPU 1 of 6 3 2 memory" in words(section(page, "reservations"))


def test_the_page_does_not_wait_for_a_gcs_that_hangs_and_says_when_it_is_down(server, agents):
    with held(server.gcs, "answer") as reached:
        assert reached.wait(30)
        began = time.monotonic()
        assert "gpu-b" in read(server, "/cluster")
        assert "NVIDIA H100" in read(server, "/nodes/gpu-b")
        assert time.monotonic() - began < 4
    server.gcs.down = True
    try:
        overview_when(server, lambda o: o.reservations_error and not o.HasField("reservations"))
        for path in ("/cluster", "/nodes/gpu-b"):
            said = words(section(read(server, path), "reservations"))
            assert "Reservations are unknown: the server can't ask Ray's GCS" in said
    finally:
        server.gcs.down = False
        overview_when(server, lambda o: o.totals.unwatched_count)


def test_a_viewer_may_neither_check_nor_quarantine(server, agents, viewer):
    page = read(server, "/cluster", viewer)
    for name, role in (("doctor", "submitter or admin"), ("quarantine", "admin")):
        assert '<fieldset class="controls" disabled>' in section(page, name)
        assert f"takes the {role} role" in section(page, name)
    for path in ("checkup", "quarantines", "quarantines/lift"):
        assert post(server, f"/cluster/{path}", viewer, node="gpu-b")[0] == 403
    assert not server.api.ListQuarantines().quarantines


def test_a_quarantine_is_added_listed_and_lifted(server, agents, page):
    page.goto("/cluster")
    card = page.locator("#quarantine")
    card.get_by_label("Node", exact=True).fill("gpu-b")
    card.get_by_label("Reason").fill(HTML)
    card.get_by_role("button", name="Quarantine", exact=True).click()
    for text in ("gpu-b", HTML, "local"):
        expect(card.locator("tbody tr")).to_contain_text(text)
    expect(card.locator("th")).to_have_text(["Node", "Why", "By", "Since", "Lift"])
    expect(card).to_contain_text("until its quarantine is lifted")
    expect(page.locator("#attention")).to_contain_text(f"new attempts keep off it: {HTML}")
    card.get_by_role("button", name="Lift").click()
    expect(card).to_contain_text("No node is quarantined")
    assert not server.api.ListQuarantines().quarantines


def test_the_limit_on_quarantines_holds_unless_it_is_forced(server, agents):
    status, text = post(server, "/cluster/quarantines", node="nowhere")
    assert (status, "no node or Ray node matches 'nowhere'" in words(text)) == (404, True)
    assert post(server, "/cluster/quarantines", node="gpu-a")[0] == 200
    status, text = post(server, "/cluster/quarantines", node="10.9.9.9")
    assert (status, "--quarantine-limit allows 1" in text) == (400, True)
    post(server, "/cluster/quarantines", node="10.9.9.9", force="on")
    kind = "CONCERN_KIND_QUARANTINED"
    overview_when(server, lambda o: names(o) == ["10.9.9.9", "gpu-a"], concerns=[kind])
    for node in ("id-gpu-a", ray_id("10.9.9.9")):
        post(server, "/cluster/quarantines/lift", node=node)
    assert not server.api.ListQuarantines().quarantines


def test_the_doctor_runs_only_from_its_button_and_viewers_see_it(server, agents, viewer, page):
    page.goto("/cluster")
    expect(page.locator("#doctor")).to_contain_text("never checked")
    assert not any(command.HasField("inspect") for command in agents[0].commands)
    page.get_by_label("storage path").fill("s3://bucket/runs")
    with held(agents[0], "_obey"):
        page.get_by_role("button", name="Check now").click(no_wait_after=True)
        wait_for(lambda: server.api.GetLatestCheckup().checking)
        waiting = section(read(server, "/cluster", viewer), "doctor")
    assert '<p id="checking" role="status">' in waiting
    expect(page.locator("#doctor")).to_contain_text("GPU 1 on gpu-c has fallen off the bus")
    expect(page.locator("#checking")).to_be_hidden()
    expect(page.get_by_label("storage path")).to_have_value("s3://bucket/runs")

    seen = words(section(read(server, "/cluster", viewer), "doctor"))
    assert "1 problem that would fail a job" in seen
    assert "Checked 3 nodes with 3 Ray nodes" in seen
    assert "fallen off the bus" in section(read(server, "/nodes/gpu-c", viewer), "doctor")
    assert "No finding names this node" in section(read(server, "/nodes/gpu-b", viewer), "doctor")
    assert post(server, "/cluster/checkup", storage_path="runs")[0] == 400
    assert not server.api.GetLatestCheckup().checking


def test_the_latest_check_has_no_secrets_and_outlasts_a_restart(tmp_path):
    (tmp_path / "checkup.json").write_text("{half")
    with serving(tmp_path) as server:
        empty = words(read(server, "/cluster"))
        assert "No agent has reported yet Run rankwatch agent --server" in empty
        assert "never checked" in empty
        with gpu_agent(server, "gpu-a"):
            server.api.CheckCluster(storage_path="s3://me:hunter2hunter2@bucket/runs", quick=True)
            kept = server.api.GetLatestCheckup()
            server.api.CheckCluster(env={"NCCL_SOCKET_IFNAME": "private0"})
        assert server.crash_and_restart().GetLatestCheckup() == kept
        with server.client() as client:
            latest = client.get_latest_checkup()
    assert isinstance(latest.checkup, models.Checkup)
    assert (latest.storage_path, latest.requested_by) == ("s3://[hidden]@bucket/runs", "local")
    assert "hunter2" not in (tmp_path / "checkup.json").read_text()


def test_2048_nodes_come_in_pages_and_those_long_gone_come_last(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "rankwatch.db")) as db, db:
        migrate(db, "db")
        for number in range(2048):
            node = gpu_node(8, f"gpu-{number:04}")
            node.state = node_pb2.NODE_STATE_LOST
            node.last_seen_time.seconds = int(time.time()) - (60 if number else 2 * 86400)
            db.execute(*rows.put_node(NodeRecord(node=node)))
    with serving(tmp_path) as server:
        first, last = read(server, "/cluster"), read(server, "/cluster?page=41")
        assert "2047 nodes are silent" in words(read(server, "/"))
        server.api.AddQuarantine(node_id="gpu-0007", force=True)
        assert "gpu-0007" in section(read(server, "/cluster?show=quarantined"), "nodes")
    assert "0 of 2047 2047 silent 1 more left over a day ago" in words(first)
    assert "GPUs healthy 0 of 16376 16376 unknown GPUs busy unknown" in words(first)
    assert 'href="/cluster?show=silent#nodes">All 2047 nodes' in first
    assert 'href="/cluster?page=2#nodes">Next' in first
    assert len(first) < 60_000
    listed = [re.findall(r'data-key="(.*?)"', section(page, "nodes")) for page in (first, last)]
    assert listed[0] == [f"gpu-{number:04}" for number in range(1, 51)]
    assert (len(listed[1]), listed[1][-1], "Next" in last) == (48, "gpu-0000", False)
