"""What only shows when pages are set side by side, or looked at."""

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
