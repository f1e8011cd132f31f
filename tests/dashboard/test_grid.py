"""The rank grid and the table of workers."""

import html
import re
from functools import partial
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from benchmarks.fleet import Fleet, Shape
from rankwatch_protos.v1 import failure_pb2
from rankwatch_protos.v1.placement_pb2 import Placement, ResourceUse
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.web.dashboard.grid import MODES, RankGrid
from rankwatch_server.web.dashboard.grid.ranks import Rank
from rankwatch_server.web.dashboard.grid.scales import SCALES
from rankwatch_server.web.dashboard.render import templates
from tests.dashboard.browsing import HTML, read
from tests.server.harness import TunedServer
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun, entry
from tests.support.waiting import wait_for

CELL = re.compile(r'<a class="cell ([^"]*)" href="([^"]*)" [^>]*aria-label="Rank (\w+); ([^"]*)"')
QUICK = Shape(2, 4, 4, step_seconds=0.02, sample_seconds=0.05)


def looks(text):
    return {rank: classes.split() for classes, _, rank, _ in CELL.findall(text)}


def marked(text, mark):
    return [int(rank) for rank, classes in looks(text).items() if mark in classes]


def rows(server, run_id, query=""):
    text = read(server, f"/runs/{run_id}/workers?{query}")
    return [int(rank) for rank in re.findall(r'<tr data-key="(\d+)"', text)]


def drawn(ranks):
    view = RankGrid(Placement(run_id="r", attempt=1), ranks, "state", {})
    return str(templates.get_template("grid.html").module.grid(view))


def made_up(number, marks=(), **worker):
    state = "failed" if marks else "running"
    worker = Worker(run_id="r", attempt=1, world_rank=number, **worker)
    return Rank(worker, number, state, list(marks), False, None, ResourceUse(), 0)


@pytest.fixture(scope="module")
def failed(agents):
    return ScriptedRun(agents, workers=120).start().fail(rank=5)


def test_the_culprit_is_marked_in_every_mode(server, failed):
    for mode in MODES:
        text = read(server, f"/runs/{failed.id}?colour={mode}")
        assert marked(text, "culprit") == [5]
        assert len(marked(text, "victim")) == 119


def test_ranks_are_grouped_by_node_and_linked(server, failed):
    text = read(server, f"/runs/{failed.id}")
    _, first, second = text.split('<div class="rank-node">')
    assert 'href="/nodes/id-node-a"' in first
    assert 'href="/nodes/id-node-b"' in second
    assert [link for _, link, _, _ in CELL.findall(second)] == [
        f"/runs/{failed.id}/attempts/1/ranks/{rank}" for rank in range(1, 120, 2)
    ]


def test_a_mode_with_no_data_says_why_and_shows_no_zeros(server, failed):
    for mode, reason in ("gpu", "were given no GPUs"), ("lag", "No word of their progress"):
        text = read(server, f"/runs/{failed.id}?colour={mode}")
        assert reason in text
        assert len(marked(text, "unknown")) == 120


def test_each_attempt_has_its_own_culprit(server, agents):
    run = ScriptedRun(agents).start().fail_attempt(rank=1).start_attempt()
    assert looks(read(server, f"/runs/{run.id}")) == {"0": ["running"], "1": ["running"]}
    earlier = read(server, f"/runs/{run.id}?attempt=1")
    assert marked(earlier, "culprit") == [1]
    assert f"/runs/{run.id}?attempt=1&colour=lag" in html.unescape(earlier)
    assert rows(server, run.id, "attempt=1&part=culprit") == [1]


def test_a_run_with_no_workers_yet(server, agents):
    run = ScriptedRun(agents)
    agents[0].send(
        entry(run.controller, run_started={"name": run.name}),
        entry(run.controller, 1, attempt_requested={"world_size": 2}),
    )
    assert "No workers have been placed" in read(server, f"/runs/{run.id}/workers")


def test_a_straggler_a_stall_a_silent_node_and_kept_peaks(tmp_path):
    with (
        TunedServer(tmp_path, BLOCK_SECONDS=0.05, STALE_SECONDS=2, MOST_IN_DETAIL=4) as server,
        Fleet(server.address, server.token, QUICK) as fleet,
    ):
        run_id = fleet.start()

        def page(colour="state"):
            return read(server, f"/runs/{run_id}?colour={colour}")

        def named(kind):
            findings = server.api.GetDiagnosis(run_id=run_id).findings
            return any(finding.kind == kind and finding.ranks for finding in findings)

        fleet.slow(5, factor=3)
        wait_for(lambda: named(failure_pb2.FINDING_KIND_STRAGGLER))
        assert all(marked(page(mode), "straggler") == [5] for mode in MODES)
        shades = {rank: classes[0] for rank, classes in looks(page("gpu")).items()}
        assert shades.pop("5") > max(shades.values())
        assert "Step: " in page("lag")
        assert "Step: " not in page(), "this size stands in for a large run"
        assert rows(server, run_id, "order=-gpu")[0] == 5

        listed = partial(server.api.ListWorkers, run_id=run_id, rank=0)
        assert listed().workers[0].usage.child_count == QUICK.loaders_per_rank
        assert not listed(without_usage=True).workers[0].HasField("usage")

        fleet.hang(2)
        wait_for(lambda: named(failure_pb2.FINDING_KIND_STALLED))
        assert marked(page(), "awaited") == [2]

        fleet.silence(1)
        wait_for(lambda: marked(page(), "silent") == [4, 5, 6, 7])
        assert marked(page("lag"), "unknown") == [4, 5, 6, 7]

        fleet.kill(3)
        server.api.settled_run(run_id)
        text = page("memory")
        assert marked(text, "culprit") == [3]
        assert text.count("Memory at peak: 11") == 8

        stored = [w.progress for w in server.api.ListWorkers(run_id=run_id).workers]
        placed = partial(server.api.GetPlacement, run_id=run_id)
        assert all(progress.report_count for progress in stored)
        assert [w.progress for w in placed(with_progress=True).workers] == stored
        assert not any(w.HasField("progress") for w in placed().workers)
        assert page("lag").count("Step: ") == 8


@pytest.mark.parametrize(
    ("value", "top", "shade"), [(0, 1, "0"), (0.15, 1, "1"), (1, 1000, "1"), (7, 7, "9")]
)
def test_only_zero_has_the_palest_shade(value, top, shade):
    assert str(SCALES["lag"].shade(value, top)) == shade


def test_a_rank_with_no_number_or_node_has_a_cell_and_no_false_link():
    text = drawn([made_up(0, node_id="a", hostname="a"), made_up(None, ["culprit"])])
    links = {rank: link for _, link, rank, _ in CELL.findall(text)}
    assert links == {"0": "/runs/r/attempts/1/ranks/0", "unknown": "/runs/r/workers?attempt=1"}
    assert text.count('href="/nodes/') == 1


def test_the_table_pages_filters_and_sorts(server, failed):
    assert rows(server, failed.id) == list(range(100))
    assert rows(server, failed.id, "page=2") == list(range(100, 120))
    assert rows(server, failed.id, "order=-number&page=9") == list(range(19, -1, -1))
    assert rows(server, failed.id, "state=failed") == [5]
    assert rows(server, failed.id, "search=NODE-B") == list(range(1, 120, 2))
    assert rows(server, failed.id, f"search={failed.workers[7].pid}") == [7]
    assert "No worker matches" in read(server, f"/runs/{failed.id}/workers?search=nowhere")


def test_a_search_of_workers_has_full_pages(server, failed):
    first = server.api.ListWorkers(run_id=failed.id, search="node-b", page_size=2)
    assert [worker.world_rank for worker in first.workers] == [1, 3]
    with server.client() as client:
        assert [w.world_rank for w in client.list_workers(failed.id, search="Bad Batch")] == [5]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("?colour=pink", 200, "colour: must be one of state, lag"),
        ("/workers?order=pid", 400, "order: must be one of"),
        ("/workers?page=-1", 400, "page: must be a whole number"),
        ("/workers?attempt=2", 404, "only attempt 1"),
        ("/attempts/1/ranks", 400, "the rank to go to"),
    ],
)
def test_a_bad_address_is_explained(server, failed, path, status, words):
    """The Run page keeps its other sections, so it is no error page."""
    assert words in read(server, f"/runs/{failed.id}{path}", status=status)


def test_the_keyboard_and_the_modes_keep_their_place(page, failed):
    page.set_viewport_size({"width": 1360, "height": 500})
    page.goto(f"/runs/{failed.id}")
    stops, tip = page.locator('#rank-grid a:not([tabindex="-1"])'), page.locator("#rank-tip")
    stops.focus()
    expect(tip).to_contain_text("Rank 5Nodenode-bStatefailed, culprit")
    for key, name in ("ArrowRight", "Rank 7"), ("Home", "Rank 0"), ("ArrowLeft", "Node node-a"):
        page.keyboard.press(key)
        expect(tip.locator("b")).to_have_text(name)
    page.keyboard.press("ArrowRight")
    start = stops.bounding_box()
    page.keyboard.press("ArrowDown")
    below = stops.bounding_box()
    assert below["x"] == start["x"]
    assert tip.locator("b").inner_text() != "Rank 0"

    place, tab = stops.get_attribute("href"), page.locator("#ranks .tabs a", has_text="Lag")
    tab.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    tab.click()
    expect(tab).to_have_attribute("aria-current", "true")
    assert "colour=lag" in page.url
    assert page.evaluate("scrollY") == scrolled > 0
    assert stops.get_attribute("href") == place

    page.get_by_label("Go to rank").fill("77")
    expect(tip.locator("b")).to_have_text("Rank 77")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/runs/{failed.id}/attempts/1/ranks/77")


@pytest.mark.parametrize("size", [4096, 16384])
def test_thousands_of_ranks_fit_one_screen(page, failed, size):
    page.route("**/live.js", lambda route: route.abort())
    page.goto(f"/runs/{failed.id}")
    card = drawn([made_up(rank, node_id=f"node-{rank // 8}") for rank in range(size)])
    page.locator("#ranks").evaluate("(old, card) => { old.outerHTML = card; }", card)
    assert page.locator("#ranks").bounding_box()["height"] < page.viewport_size["height"]


def test_html_in_names_stays_text(server, page):
    with ScriptedAgent(server, HTML, node_id="id-html") as agent:
        run = (
            ScriptedRun([agent], name=HTML)
            .start()
            .fail(0, ExceptionInfo(type="ValueError", message=HTML))
        )
    page.goto(f"/runs/{run.id}")
    page.locator("#rank-grid .culprit").hover()
    expect(page.locator("#rank-tip")).to_contain_text(HTML)
    page.goto(f"/runs/{run.id}/workers?{urlencode({'search': HTML})}")
    expect(page.locator(".details").first).to_contain_text(HTML)
    expect(page.get_by_label("Search")).to_have_value(HTML)
