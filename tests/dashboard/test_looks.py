"""What only shows when pages are set side by side, or looked at."""

from playwright.sync_api import expect

from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_server.web.dashboard.render import templates
from rankwatch_server.web.dashboard.run import figures
from rankwatch_server.web.dashboard.run.verdict import present_verdict
from tests.dashboard.browsing import read
from tests.support.scripted_agent import ScriptedRun


def style(cell, name):
    return cell.evaluate("(cell, name) => getComputedStyle(cell)[name]", name)


def test_a_cause_has_one_spelling_on_every_page(server, agents):
    run = ScriptedRun(agents).start().fail(0)
    for path in ("/", f"/runs/{run.id}", f"/runs/{run.id}/attempts/1/ranks/0", "/nodes/node-a"):
        text = read(server, path)
        assert ("user exception" in text, "USER_EXCEPTION" in text) == (True, False), path


def test_a_few_ranks_stand_beside_their_chart_and_only_the_culprit_is_red(page, agents):
    run = ScriptedRun(agents, workers=4).start()
    run.report(loss=1)
    page.goto(f"/runs/{run.fail(2).id}")
    ranks, charts = (page.locator(card).bounding_box() for card in ("#ranks", "#charts"))
    assert ranks["y"] == charts["y"]
    assert len({tab.bounding_box()["y"] for tab in page.locator("#ranks .tabs a").all()}) == 1
    assert not page.locator(".rank-legend .cell:visible").count()

    def redness(mark):
        colour = style(page.locator(f"#rank-grid .{mark}").first, "backgroundColor")
        red, green, _ = map(int, colour.strip("rgb()").split(","))
        return red - green

    assert redness("victim") <= 0 < redness("culprit")


def drawn(name, **values):
    parts = templates.get_template("parts.html").module
    return templates.get_template(f"run/{name}.html").render(values, parts=parts, figures=figures)


def test_a_stalled_run_does_not_lead_with_all_is_well():
    diagnosis = Diagnosis(state="RUNNING", headline="no failure so far")
    diagnosis.well_since_time.seconds = 1
    diagnosis.findings.append(Finding(kind="FINDING_KIND_DISK_LOW", summary="little disk"))

    def verdict():
        run, view = Run(state="RUN_STATE_RUNNING"), present_verdict(diagnosis)
        return drawn("verdict", diagnosis=diagnosis, run=run, job=None, verdict=view)

    assert ("verdict busy" in verdict(), ", but" in verdict()) == (True, False)
    diagnosis.findings.add(kind="FINDING_KIND_STALLED", summary="rank 1 is stuck", ranks=[1])
    assert "verdict warn" in verdict()
    assert "no failure so far, but rank 1 is stuck" in verdict()
    diagnosis.ClearField("well_since_time")
    assert ", but" not in verdict()


def test_training_that_was_lost_is_explained():
    text = drawn("goodput", run=Run(goodput={"share": 0, "total_seconds": 9, "redone_seconds": 9}))
    assert "<strong>0%</strong> of the 9s went into training that is kept" in text
    assert "lost, since no checkpoint followed it" in text


def test_a_finding_has_no_curve_of_characters():
    finding = Finding(evidence=[{"text": "use of the limit  ▁▂▇█  1 MiB → 9 MiB"}])
    text = templates.get_template("parts.html").module.finding(finding)
    assert "use of the limit: 1 MiB → 9 MiB" in text


def test_a_refused_action_says_so_and_leads_back(page, agents):
    page.goto("/cluster")
    page.get_by_label("Node", exact=True).fill("nowhere")
    page.get_by_label("Reason").fill("flaky NIC")
    page.get_by_role("button", name="Quarantine", exact=True).click()
    expect(page.locator("h1")).to_have_text("Nothing was done")
    page.get_by_role("button", name="Go back").click()
    expect(page.locator("h1")).to_have_text("Cluster")


def test_a_log_takes_the_room_of_one_that_stayed_empty(page, agents):
    run = ScriptedRun(agents).start()
    files = run.agent_of(0).files
    files[run.logs[0].stdout_path], files[run.logs[0].stderr_path] = b"", b"a line\n" * 200
    page.goto(f"/runs/{run.id}/attempts/1/ranks/0")
    errors = page.get_by_role("group", name="Errors")
    expect(errors).to_contain_text("a line")
    assert errors.bounding_box()["height"] < 400
    run.fail(0)
    expect(page.locator('[data-file="output"]')).to_contain_text("Nothing was written")
    assert errors.bounding_box()["height"] > 600
