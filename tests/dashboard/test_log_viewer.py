"""The log viewer, on the pages of a rank, a controller and a driver."""

import pytest
from playwright.sync_api import expect

from rankwatch_server.web.dashboard import urls
from tests.dashboard.browsing import HTML, read
from tests.guard.rig import wait_until_kept
from tests.support.scripted_agent import ScriptedAgent, ScriptedDriver, ScriptedRun

SELECTED = "getSelection().toString().trim()"
LEFT_BELOW = "text => text.scrollHeight - text.scrollTop - text.clientHeight"


@pytest.fixture
def run(agents):
    return ScriptedRun(agents).start()


class Output:
    """Rank 0's output, as the job writes it and as the page shows it."""

    def __init__(self, page, run):
        self._page, self._run = page, run
        self.pane = page.locator('.log-pane[data-file="output"]')
        self.text = self.pane.locator(".log-text")
        self.rows = self.pane.locator('[data-part="rows"] > div')
        page.clock.install()

    def open(self, **query):
        self._page.goto(urls.worker(self._run.id, 1, 0, **query) + "#log")

    def write(self, text):
        self._run.agent_of(0).files[self._run.logs[0].stdout_path] += text.encode()
        self.hurry()

    def hurry(self):
        """Spares the test the viewer's pause."""
        self._page.clock.fast_forward(1500)


def steps(start, stop):
    return "".join(f"step {n}\n" for n in range(start, stop))


def test_it_follows_only_at_the_end_and_keeps_a_selection(page, run):
    log = Output(page, run)
    log.write(steps(0, 700))
    run.agent_of(0).files[run.logs[0].stderr_path] = f"\x1b[31m{HTML}\x1b[0m\n".encode()
    log.open()
    expect(page.locator('[data-file="errors"] [data-part="rows"]')).to_have_text(HTML)
    expect(log.rows.last).to_be_in_viewport()
    log.write("\r10%\r20%")
    expect(log.rows.last).to_have_text("20%")
    log.write("\r100%\ndone\n")
    expect(log.rows.last).to_have_text("done")
    assert log.rows.all_text_contents()[-3:] == ["step 699", "100%", "done"]
    assert log.text.evaluate(LEFT_BELOW) < 2

    log.text.evaluate("text => text.scrollTop = 0")
    first = log.pane.get_by_text("step 200", exact=True)
    first.select_text()
    place = first.bounding_box()
    log.write("more\n")
    expect(log.rows.last).to_have_text("more")
    log.pane.get_by_text("Load earlier lines").dispatch_event("click")
    expect(log.rows.first).to_have_text("step 0")
    assert first.bounding_box() == pytest.approx(place, abs=1)
    assert page.evaluate(SELECTED) == "step 200"
    log.pane.get_by_role("button", name="Jump to the end").click()
    expect(log.rows.last).to_be_in_viewport()


def test_a_search_covers_what_is_not_loaded_and_is_in_the_address(page, run):
    log = Output(page, run)
    log.write("loss is NaN (x)\n" + steps(0, 20_000) + "nan (X) again\nend\n")
    log.open()
    expect(log.rows.last).to_have_text("end")
    page.keyboard.press("/")
    page.keyboard.type("nan (x")
    count = page.locator("#log output")
    expect(count).to_have_text("2 matching lines")
    page.keyboard.press("Enter")
    current = log.pane.locator("[aria-current]")
    expect(current).to_have_text("loss is NaN (x)")
    expect(current.locator("mark")).to_have_text("NaN (x")
    expect(current).to_be_in_viewport()
    expect(count).to_have_text("1 of 2 matching lines")
    page.get_by_label("Previous match").click()
    expect(current).to_have_text("nan (X) again")
    page.get_by_label("Only matches").check()
    assert page.url.endswith("?q=nan+%28x&only=1#log")
    page.reload()
    expect(log.rows).to_have_text(["loss is NaN (x)", "nan (X) again"])
    log.write("other\nNAN (x) live\n")
    expect(log.rows).to_have_text(["loss is NaN (x)", "nan (X) again", "NAN (x) live"])


def test_it_resumes_with_nothing_doubled_and_skips_a_flood(page, run):
    log = Output(page, run)
    log.write("a\nb")
    log.open()
    expect(log.rows).to_have_text(["a", "b"])
    page.context.set_offline(True)
    log.write("c\nd\n")
    expect(log.pane).to_contain_text("The server does not answer")
    page.context.set_offline(False)
    log.hurry()
    expect(log.rows).to_have_text(["a", "bc", "d"])
    log.write(steps(0, 100_000) + "x" * 3_000_000 + "\nlast\n")
    expect(log.rows.last).to_have_text("last")
    assert len(log.text.text_content()) < 1 << 20
    expect(log.pane.get_by_text("Load earlier lines")).to_be_visible()


def test_an_empty_log_an_absent_agent_and_a_kept_tail_say_so(page, server):
    with ScriptedAgent(server, "away") as agent:
        run = ScriptedRun([agent]).start()
        log = Output(page, run)
        log.open()
        expect(log.pane).to_contain_text("Nothing written yet")
        agent.close()
        log.hurry()
        expect(log.pane).to_contain_text("the agent on away is not connected. No tail is kept")
        log.write("last words\n")
        agent.connect()
        run.fail(0)
        wait_until_kept(server, run, 3)
    log.open(file="output")
    expect(log.rows).to_have_text(["last words"])
    expect(log.pane).to_contain_text("so this is the copy that the server kept")


def test_a_driver_has_its_log_before_there_is_a_run(page, server, api, agents):
    job = api.launch()
    driver = ScriptedDriver(agents[0], job.id).start()
    agents[0].files[driver.log] = b"importing\n"
    page.goto(urls.log(job.id, "driver"))
    expect(page.locator('[data-part="rows"]')).to_have_text(["importing"])
    run = ScriptedRun(agents, job_id=job.id).start()
    agents[0].files[run.controller_logs.stderr_path] = b"control\n"
    page.goto(urls.log(job.id, "controller"))
    expect(page.locator('[data-part="rows"]')).to_have_text(["", "control"])


def test_a_download_has_both_files_whole(server, agents, run):
    logs, base = run.logs[0], f"{urls.worker(run.id, 1, 0)}/log"
    agents[0].files.update({logs.stdout_path: steps(0, 50_000).encode(), logs.stderr_path: b"e\r"})
    assert read(server, f"{base}/download") == (
        f"==> {logs.stdout_path} <==\n{steps(0, 50_000)}\n==> {logs.stderr_path} <==\ne\r"
    )
    assert "after: must be a whole number" in read(server, f"{base}/lines?after=-1", status=400)
    assert "has no job" in read(server, f"{urls.log(run.id, 'driver')}/download", status=409)
