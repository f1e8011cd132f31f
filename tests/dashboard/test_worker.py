"""The Worker page, and the stacks and profiles that it leads to."""

import asyncio
import contextlib
import functools
import html
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_protos.v1.pulse_pb2 import Frame
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.run_service_pb2 import GetStacksRequest
from rankwatch_protos.v1.stacks_pb2 import Stacks
from rankwatch_protos.wording import progress
from rankwatch_server.errors import FailedPrecondition
from rankwatch_server.web.dashboard import errands, urls
from rankwatch_server.web.dashboard.flames import flame_boxes
from rankwatch_server.web.dashboard.render import templates
from tests.dashboard.browsing import HTML, read, tab
from tests.dashboard.observing import FLAMES, ObservingAgent
from tests.stacks.test_grouping import BACKWARD, at, grouped, user
from tests.support.scripted_agent import GIB, ScriptedAgent, ScriptedRun
from tests.support.waiting import wait_for

# As py-spy 0.4 writes a box.
SPY_BOX = (
    '<g><title>{} (50 samples, 25.00%)</title><rect x="{:.4f}%" y="{}" width="{:.4f}%" height="15" '
    'fill="rgb(235,93,37)" fg:x="1" fg:w="50"/><text x="0.75%" y="78.50"></text></g>'
)


@pytest.fixture(scope="module")
def agent(server):
    with ObservingAgent(server, "gpu-01") as connected:
        yield connected


@pytest.fixture
def run(agent):
    agent.commands.clear()
    return ScriptedRun([agent], workers=3).start()


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def words(server, path, **options):
    return text_of(read(server, path, **options))


def test_a_live_worker_has_its_facts_and_its_neighbours(server, agent, run):
    pid = run.workers[1].pid
    agent.sample.processes.add(pid=pid, rss_bytes=3 * GIB, cpu_cores=1.5)
    path = urls.worker(run.id, 1, 1)
    text = wait_for(lambda: "3 GiB" in (text := words(server, path)) and text)
    for fact in (f"PID {pid}", f"actor-{pid}", "world 1 · local 1 · node 0", "Node IP 10.0.0.1"):
        assert fact in text
    assert "Reserved 1 CPU CPU 1.50 cores" in text
    assert "Progress unknown" in text
    page = read(server, path)
    for link in (urls.worker(run.id, 1, 0), urls.worker(run.id, 1, 2), urls.node(agent.node_id)):
        assert f'href="{link}"' in page
    assert 'rel="next"' not in read(server, urls.worker(run.id, 1, 2))


def test_the_culprit_has_the_verdict_and_a_victim_leads_to_it(server, run):
    run.fail_attempt(1).start_attempt()
    culprit = wait_for(lambda: "culprit" in (t := words(server, urls.worker(run.id, 1, 1))) and t)
    assert culprit.index('File "train.py", line 7') < culprit.index("Actor id")
    victim = read(server, urls.worker(run.id, 1, 0))
    assert f'href="{urls.worker(run.id, 1, 1)}">Go to the culprit' in victim
    assert "This process has ended" in victim
    retried = read(server, urls.worker(run.id, 2, 1))
    assert "Traceback" not in retried
    assert f'href="{urls.worker(run.id, 1, 1)}">Attempt 1' in retried


def test_gpus_and_progress_show_zero_and_unknown_apart():
    worker = Worker(
        usage={
            "gpus": [{"uuid": "A", "utilization_percent": 0}, {"uuid": "B", "memory_bytes": GIB}]
        },
        progress={
            "current": True,
            "activity": "ACTIVITY_LOADING",
            "collective_count": 120,
            "collectives_per_second": 0.5,
            "collective_lag": 3,
            "shares": {"loading": 0.8},
        },
    )
    imports = '{% import "parts.html" as parts %}{% import "worker/process.html" as process %}'
    card = templates.from_string(imports + '{% include "worker/use.html" %}')
    text = text_of(card.render(worker=worker, is_over=False, words=progress))
    assert "holds unknown ; the whole GPU is 0% busy A" in text
    assert "holds 1 GiB; the whole GPU is unknown busy B" in text
    assert "Now loading Collectives 120 (30.0/min) 3 behind Reports 0" in text
    assert "unknown waiting, 80% loading" in text


def test_only_so_many_results_are_held_and_refusals_go_first(monkeypatch):
    async def take(wanted):
        if wanted.rank in (1, 2):
            raise FailedPrecondition("it has ended")
        return Stacks()

    async def ranks_held(count):
        held = errands.Errands("stacks")
        for wanted in (GetStacksRequest(rank=rank) for rank in range(count)):
            await held.start(wanted, "ada", functools.partial(take, wanted))
        return [errand.wanted.rank for errand in held.latest(lambda _: True)]

    monkeypatch.setattr(errands, "MOST_HELD", 2)
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        assert list(pool.map(lambda n: asyncio.run(ranks_held(n)), (4, 5))) == [[3, 0], [4, 3]]


def test_a_silent_node_is_named(server):
    with ScriptedAgent(server, "leaves") as leaving:
        run = ScriptedRun([leaving]).start()
    path = urls.worker(run.id, 1, 0)
    wait_for(lambda: "Nothing has been heard from leaves" in words(server, path))
    assert "CPU unknown Memory unknown" in words(server, path)


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("attempts/1/ranks/3", 404, "has ranks 0 to 2, not 3"),
        ("attempts/2/ranks/0", 404, "has only attempt 1, not 2"),
        ("attempts/1/ranks/x", 400, "rank: must be a whole number"),
        ("stacks/0123", 404, "Take it again"),
        ("profiles/0123", 404, "Take it again"),
    ],
)
def test_bad_addresses(server, run, path, status, message):
    assert message in words(server, f"/runs/{run.id}/{path}", status=status)


def test_names_and_tracebacks_stay_text(server):
    with ScriptedAgent(server, HTML, node_id="odd") as odd:
        run = ScriptedRun([odd], name=HTML).start()
        run.fail(0, ExceptionInfo(type=HTML, message=HTML, traceback=HTML))
        ranks = [urls.worker(run.id, 1, rank) for rank in (0, 1)]
        for path in (*ranks, urls.log(run.id, "controller"), urls.stacks(run.id)):
            assert "<img src=x" not in read(server, path)
            assert HTML in words(server, path)


def test_stacks_are_taken_once_of_one_rank_or_of_all(page, agent, run):
    pid = run.workers[1].pid
    agent.stacks[pid] = at(Frame(function=HTML, file="/job/data.py", line=88))
    page.goto(urls.worker(run.id, 1, 1))
    page.get_by_role("button", name="Take its stack").click()
    expect(page.locator(".frames").first).to_contain_text(f"{HTML} data.py:88")
    page.reload()
    assert [list(observe.pids) for observe in agent.asked_for("pids")] == [[pid]]
    page.get_by_role("button", name="Take all ranks' stacks now").click()
    expect(page.locator("#headline")).to_have_text(
        f"rank 1: {HTML}, data.py:88 · ranks 0, 2: waiting in backward"
    )


def test_the_stacks_page_shows_those_kept_and_takes_none(server, api, agent, run):
    assert "No stacks are kept" in words(server, urls.stacks(run.id))
    api.settled_run(run.fail(1).id)
    kept = grouped([at(BACKWARD), at(user()), at(BACKWARD)])
    kept.run_id, kept.attempt, kept.stall_number = run.id, 1, 2
    with contextlib.closing(sqlite3.connect(server.home / "rankwatch.db")) as db, db:
        (body,) = db.execute("SELECT body FROM attempts WHERE run_id = ?", [run.id]).fetchone()
        body += AttemptRecord(stall_stacks=kept).SerializeToString()
        db.execute("UPDATE attempts SET body = ? WHERE run_id = ?", [body, run.id])
    text = words(server, urls.stacks(run.id, attempt=1))
    assert "when stall 2 began" in text
    assert "rank 1: load_batch, data.py:88 · ranks 0, 2: waiting in backward" in text
    assert not agent.asked_for("pids")


def test_a_flame_graph_is_awaited_and_drawn_without_its_script(page, agent, run, monkeypatch):
    hostile = FLAMES.replace(b"</svg>", b"<script>window.injected=1</script></svg>")
    hostile = hostile.replace(b"load_batch", html.escape(HTML).encode())
    monkeypatch.setattr(agent, "profile", hostile)
    page.goto(urls.worker(run.id, 1, 1))
    with agent.slow_profile():
        page.get_by_role("button", name="Take a profile").click()
        expect(page.locator("#waiting")).to_be_visible()
    expect(page.locator(".flames a")).to_have_count(4)
    expect(page.locator("#pause")).to_be_hidden()
    assert len(agent.asked_for("profile")) == 1
    saved = page.request.get(f"{page.url}/download")
    assert saved.body() == hostile
    assert saved.headers["content-type"] == "application/octet-stream"
    assert saved.headers["content-disposition"].endswith('-rank1.svg"')
    expect(page.locator("#profile")).to_contain_text("Only time on a CPU is counted")
    page.locator(".flames a", has_text=HTML).click()
    expect(page.locator(".flames a")).to_have_count(3)


def test_py_spys_boxes_are_read_and_zoomed():
    boxes = [("all", 0, 52, 100), ("&lt;a&gt;", 0, 68, 50), ("b", 50, 68, 50), ("c", 75, 84, 25)]
    svg = "".join(SPY_BOX.format(*box) for box in boxes).encode()
    assert [box.name for box in flame_boxes(svg, None)] == ["all", "<a>", "b", "c"]
    zoomed = [(box.name, box.depth, box.left, box.width) for box in flame_boxes(svg, 2)]
    assert zoomed == [("all", 0, 0, 1), ("b", 1, 0, 1), ("c", 2, 0.5, 0.5)]
    assert flame_boxes(b"<svg/>", None) == []


def test_a_trace_is_saved_and_a_profile_can_be_cancelled(page, agent, run):
    form = {"attempt": 1, "rank": 0, "seconds": 3, "kind": "torch"}
    done = page.request.post(urls.profiles(run.id), form=form).url
    wait_for(lambda: "A trace of 3 s of rank 0" in page.request.get(done).text())
    assert (
        ".pt.trace.json.gz" in page.request.get(f"{done}/download").headers["content-disposition"]
    )
    with agent.slow_profile():
        waiting = page.request.post(urls.profiles(run.id), form=form).url
        assert page.request.post(urls.profiles(run.id), form=form).url == waiting
        assert "it was cancelled" in page.request.post(f"{waiting}/cancel").text()
        wait_for(lambda: agent.asked_for("drop_token"))


def test_profiles_are_refused_with_the_reason(browser, page, server, api, agent, run):
    path, form = urls.profiles(run.id), {"attempt": 1, "rank": 0, "seconds": 1}
    admins = page.request.post(path, form=form).url
    for role, reason in (("viewer", "takes submitter or admin"), ("submitter", "takes an admin")):
        token = api.CreateToken(name=role, role=f"ROLE_{role.upper()}").secret
        page_text = read(server, urls.worker(run.id, 1, 0), token)
        assert reason in page_text
        assert '<fieldset class="row" disabled>' in page_text
        with tab(browser, server, token) as other:
            refusal = other.request.post(path, form=form)
            assert (refusal.status, reason in refusal.text()) == (403, True)
            assert other.request.get(f"{admins}/download").status == 403
    assert page.request.post(path, form={**form, "seconds": 301}).status == 400
    run.fail_attempt(0).start_attempt()
    late = page.request.post(path, form=form).url
    wait_for(lambda: "is in attempt 2, not 1" in page.request.get(late).text())
    assert len(agent.asked_for("profile")) == 1
