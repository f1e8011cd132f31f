"""The Runs page."""

import html
import itertools
import re
import signal

import pytest
from playwright.sync_api import expect

from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from tests.dashboard.browsing import HTML, read
from tests.server.harness import QUICK_SILENCE, TunedServer
from tests.stalls.rig import Body, Pose, waiting
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.support.waiting import wait_for


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def rows(markup):
    return dict(re.findall(r'<tr data-key="([^"]*)"(.*?)</tr>', markup, re.DOTALL))


def link(markup, text):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>\s*{text}', markup)[1])


def test_a_failed_run_says_its_cause_and_culprit_once(server, agents):
    run = ScriptedRun(agents, 4).start().fail(3, signal.SIGSEGV)
    summary = server.api.settled_run(run.id).state_details
    row = rows(read(server, "/"))[run.id]
    assert f"{run.name} {run.id[:8]} failed native crash rank 3 on node-b" in words(row)
    assert words(row).count(summary) == 1
    assert link(row, "rank 3") == f"/runs/{run.id}/attempts/1/ranks/3"
    assert link(row, run.name) == f"/runs/{run.id}"


def test_jobs_with_no_run_stand_among_the_runs(server, api, jobs_api, agents):
    dead = api.launch(name="among-dead")
    jobs_api.set_status(dead.id, "FAILED", message="no pip", error_type="RUNTIME_ENV_SETUP_FAILURE")
    api.settled_job(dead.id)
    run = ScriptedRun(agents, name="among-runs").start().succeed()
    pending = api.launch(name="among-pending")
    found = rows(read(server, "/?search=AMONG"))
    assert list(found) == [pending.id, run.id, dead.id]
    assert "no run failed environment" in words(found[dead.id])
    assert "no run yet pending" in words(found[pending.id])
    for state, only in {"failed": dead, "waiting": pending, "succeeded": run}.items():
        assert list(rows(read(server, f"/?search=among&state={state}"))) == [only.id]


def test_paging_keeps_the_filters(server, api):
    jobs = [api.launch(name="paged").id for _ in range(52)][::-1]
    first = read(server, "/?search=paged")
    second = read(server, link(first, "Older"))
    assert (list(rows(first)), list(rows(second))) == (jobs[:50], jobs[50:])
    assert "Older" not in second
    assert link(second, "← Newest") == "/?search=paged"


def test_no_match_says_how_to_widen(server, agents):
    page = read(server, "/?state=failed&search=nothing-so")
    assert "No failed runs match “nothing-so” in this session" in words(page)
    assert link(page, "Clear the search") == "/?state=failed"
    assert link(page, "Show all states") == "/?search=nothing-so"


@pytest.mark.parametrize(
    ("query", "message"), [("state=odd", "state: must be one of"), ("page_token=x", "page_token:")]
)
def test_a_bad_address(server, query, message):
    assert message in read(server, f"/?{query}", status=400)


def test_from_a_first_visit_to_a_dead_cluster(tmp_path):
    with TunedServer(tmp_path / "home", **QUICK_SILENCE) as server:
        assert "No runs yet" in words(read(server, "/"))
        assert "rankwatch submit train.py" in read(server, "/")
        with ScriptedAgent(server, "a", session_id="one") as first:
            with ScriptedAgent(server, "b", session_id=HTML) as second:
                old = ScriptedRun([second]).start().fail(0)
                new = ScriptedRun([first]).start()
                wait_for(lambda: "2 live sessions" in read(server, "/"))
                page = read(server, "/")
                assert list(rows(page)) == [new.id, old.id]
                assert "1 running 1 failed in the last day" in words(page)
            wait_for(lambda: list(rows(read(server, "/"))) == [new.id])
            page = read(server, "/")
            assert "b is silent" in page
            assert "<img src=x" not in page
            assert list(rows(read(server, link(page, '<span class="badge bad">lost')))) == [old.id]
            assert list(rows(read(server, link(page, "All sessions")))) == [new.id, old.id]
        wait_for(lambda: "No Ray session is live" in read(server, "/"))
        page = read(server, "/")
        assert list(rows(page)) == [new.id, old.id]
        assert "2 nodes are silent Ray does not answer the server" in words(page)


def test_a_run_that_stalls_and_hangs_does_not_look_healthy(tmp_path):
    with (
        TunedServer(tmp_path / "home", HANG_SECONDS=60, UNDECIDED_SECONDS=0) as server,
        ScriptedAgent(server) as agent,
    ):
        run, clock = ScriptedRun([agent], 2).start(), itertools.count(1000, 3)
        bodies = [Body(subject.pid, {"0": 2}) for subject in run.workers]
        assert "running no failure so far" in words(read(server, "/"))

        def shown(text):
            """Each look lets three seconds pass on the node."""
            sample = Node(ray_nodes=agent.sample.ray_nodes, sample_time={"seconds": next(clock)})
            for body in bodies:
                body.advance(3)
                sample.pulses.append(body.pulse(0.1, 0.1, ""))
            agent.sample = sample
            agent.send_sample()
            page = read(server, "/")
            return text in page and page

        bodies[0].pose, bodies[1].pose = waiting(), Pose()
        page = wait_for(lambda: shown('warn">stalled'))
        assert 'warn">running' in rows(page)[run.id]
        assert "1 of them with a finding" in page
        assert "no failure so far" not in page
        page = wait_for(lambda: shown("hung: "))
        assert 'bad">running' in rows(page)[run.id]
        assert "1 of them with a failure" in page
        assert 'warn">stalled' not in page


def test_searching_by_keyboard_and_a_live_update_with_html(page, agents):
    run = ScriptedRun(agents, name=HTML).start()
    run.report(**{HTML: 1})
    page.goto("/?state=running")
    page.keyboard.press("/")
    page.keyboard.type("src=x")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/\?state=running&search=src%3Dx$"))
    page.get_by_role("link", name="All", exact=True).click()
    row = page.locator("tbody tr")
    expect(row.get_by_role("link")).to_have_text(HTML)
    page.get_by_role("searchbox").press_sequentially("a/b")
    page.locator("#sessions summary").click()

    run.fail(1, ExceptionInfo(type="ValueError", message=HTML))
    expect(row).to_contain_text(f"ValueError: {HTML}")
    assert "a/b" in page.get_by_role("searchbox").input_value()
    expect(page.get_by_role("link", name="All sessions")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="All sessions")).to_be_hidden()
