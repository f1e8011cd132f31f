"""What a person does across pages, and what a page does while they look, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from tests.dashboard.browsing import HTML
from tests.server.harness import TunedServer
from tests.support.daemons import free_port
from tests.support.scripted_agent import VALUE_ERROR, ScriptedRun

MOST_TABS = 60
LAST_WORDS = "step 41: the batch has no labels"


@pytest.fixture(scope="module")
def server(tmp_path_factory, jobs_api):
    """It keeps its HTTP port across a restart."""
    home, arguments = tmp_path_factory.mktemp("home"), ["--http-port", str(free_port())]
    with TunedServer(home, jobs_api.address, arguments) as running:
        yield running


def failed_run(agents, name=None, said=LAST_WORDS, error=VALUE_ERROR):
    run = ScriptedRun(agents, workers=4, name=name).start()
    for rank, logs in enumerate(run.logs):
        line = said if rank == 3 else "all is well"
        run.agent_of(rank).files[logs.stdout_path] = f"{line}\n".encode()
    return run.fail(3, error)


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(MOST_TABS):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"the Tab key does not reach {target}")


def come_back_to(page):
    """As when its tab is shown again, which saves the wait for the next update."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_from_the_list_to_the_culprits_log(page, agents):
    run = failed_run(agents)
    page.goto("/")
    page.get_by_role("link", name=run.name).first.click()
    expect(page.locator("#headline")).to_have_text("rank 3 raised ValueError: bad batch")
    expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
    expect(page.locator("#ranks h2")).to_be_in_viewport()
    page.locator("#culprits a").click()
    expect(page.locator("h1")).to_have_text("Rank 3")
    expect(page.locator("#log")).to_contain_text(LAST_WORDS)
    expect(page.locator("#log")).not_to_contain_text("all is well")


def test_the_same_by_keyboard(page, agents):
    run = failed_run(agents)
    page.goto("/")
    tab_to(page, page.get_by_role("link", name=run.name).first)
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("link", name="rank 3's log"))
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"/runs/{run.id}/attempts/1/ranks/3#log$"))
    expect(page.locator("#log").get_by_text(LAST_WORDS)).to_be_in_viewport()


def test_a_failure_appears_and_the_reader_keeps_their_place(page, agents):
    run = ScriptedRun(agents, workers=4).start()
    page.set_viewport_size({"width": 1360, "height": 260})
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#headline")).to_have_text("no failure so far")
    opener, its_id = page.locator("#by-rank summary"), page.locator("#details").get_by_text(run.id)
    opener.click()
    its_id.evaluate("element => getSelection().selectAllChildren(element)")
    page.locator("#details").evaluate("element => element.scrollIntoView()")
    top, height = its_id.bounding_box()["y"], page.locator("#verdict").bounding_box()["height"]

    run.fail(3)
    expect(page.locator("#headline")).to_have_text("rank 3 raised ValueError: bad batch")
    expect(page).to_have_title(f"{run.name} · failed · rankwatch")
    assert page.locator("#verdict").bounding_box()["height"] > height + 100
    assert its_id.bounding_box()["y"] == pytest.approx(top, abs=2)
    assert page.evaluate("getSelection().toString()") == run.id
    expect(opener).to_be_focused()
    expect(page.locator("#by-rank table")).to_be_visible()


def test_a_paused_page_asks_for_nothing_and_says_so(page, agents):
    run, asked = ScriptedRun(agents).start(), []
    page.clock.install()
    page.goto(f"/runs/{run.id}")
    page.click("#pause")
    expect(page.locator("#stale")).to_contain_text("Updates are paused.")
    page.on("request", lambda request: request.resource_type == "fetch" and asked.append(request))
    run.fail(1)
    page.clock.run_for(60_000)
    come_back_to(page)
    expect(page.locator("#headline")).to_have_text("no failure so far")
    assert not asked

    page.click("#pause")
    expect(page.locator("#headline")).to_contain_text("rank 1 raised")
    expect(page.locator("#stale")).to_be_hidden()
    assert asked


def test_html_in_a_name_an_error_and_a_log_stays_text(page, agents):
    error = ExceptionInfo(type="ValueError", message=HTML, traceback=HTML)
    failed_run(agents, name=HTML, said=HTML, error=error)

    def holds_it_as_text(selector):
        expect(page.locator(selector)).to_contain_text(HTML)
        expect(page.locator("main :is(img, script)")).to_have_count(0)

    page.goto("/")
    holds_it_as_text("main")
    page.get_by_role("link", name=HTML).first.click()
    for selector in ("h1", "#headline", "#traceback"):
        holds_it_as_text(selector)
    page.get_by_role("link", name="rank 3's log").click()
    holds_it_as_text("#log")


def test_a_page_says_that_it_is_stale_while_the_server_is_away(page, server, agents):
    run = ScriptedRun(agents).start()
    page.goto(f"/runs/{run.id}")
    banner = page.locator("#stale")
    expect(banner).to_be_hidden()
    server.end()
    try:
        come_back_to(page)
        expect(banner).to_contain_text(re.compile(r"does not answer.* stood at \d\d:\d\d:\d\d"))
        expect(page.locator("#pause")).to_have_text("Stale")
        expect(page.locator("h1")).to_have_text(run.name)
    finally:
        server.start()
        for agent in agents:
            agent.connect()
    run.fail(1)
    expect(page.locator("#headline")).to_contain_text("rank 1 raised")
    expect(banner).to_be_hidden()
    expect(page.locator("#pause")).to_have_text("Live")
