import html
import math
import re
import signal

from playwright.sync_api import expect

from tests.dashboard.browsing import HTML, read, tab
from tests.support.gpus import GIB, healthy_gpu
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.support.timelines import climb, give_gpu, report_many
from tests.support.waiting import wait_for


def card(server, path):
    return re.search(r'<section class="card charts".*?</section>', read(server, path), re.S)[0]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def titles(markup):
    return [words(title) for title in re.findall("<h3.*?</h3>", markup)]


def test_metrics_are_drawn_with_their_summaries_failures_and_attempts(server, agents):
    run = ScriptedRun(agents).start()
    assert "ray.train.report" in words(card(server, f"/runs/{run.id}"))
    run.report(loss=3, accuracy=math.nan, **{HTML: 12_345_678})
    run.fail_attempt(1).start_attempt().report(loss=0.5)
    run.report(loss=-math.inf)
    markup = card(server, f"/runs/{run.id}")
    assert (titles(markup), "<img" in markup) == (["loss", HTML, "accuracy"], False)
    for expected in (
        "loss latest -∞ least 0.5 most 3 ◆ NaN or infinite",
        "accuracy latest NaN ◆",
        "latest 12,345,678",
        "✕ user exception",
        "attempt 2",
    ):
        assert expected in words(markup)


def test_of_many_metrics_the_chosen_are_drawn(server, agents):
    run = ScriptedRun(agents).start()
    run.report(**{f"m{n:03}": n for n in range(200)})
    path = f"/runs/{run.id}?"
    assert "6 of 200 metrics" in words(card(server, path))
    assert titles(card(server, path + "metric=m199&metric=m007")) == ["m199", "m007"]
    assert "no metric of that name" in words(card(server, path + "metric=%ff"))
    markup = card(server, path + "&".join(f"metric=m{n:03}" for n in range(30)))
    assert (len(titles(markup)), "Only the first 24" in markup) == (24, True)


def test_a_killed_worker_and_its_node_show_the_climb_the_limit_and_the_failure(server, api):
    with ScriptedAgent(server, "climbing") as agent:
        run = ScriptedRun([agent]).start()
        give_gpu(run, rank=1)
        agent.sample.gpus.append(healthy_gpu(1))
        agent.sample.gpus[1].ClearField("index")
        agent.sample.gpus[1].uuid = HTML
        climb(api, run, rank=1, sizes=[GIB, 15 * GIB])
        api.settled_run(run.fail(1, signal.SIGKILL).id)
        wait_for(lambda: "✕ killed" in card(server, "/nodes/climbing"))
        node = card(server, "/nodes/climbing?period=2m")
    assert titles(node) == ["CPU", "Memory", "/dev/shm", "GPU use", "GPU memory"]
    assert (f"{HTML} 90%" in words(node), "<img" in node) == (True, False)
    assert "GPU 0 20 GiB" in words(node)
    ranks = f"/runs/{run.id}/attempts/1/ranks"
    worker = card(server, f"{ranks}/1")
    assert titles(worker) == ["CPU", "Memory", "GPU use", "GPU memory"]
    assert "Memory latest 15 GiB least 1 GiB most 15 GiB limit 16 GiB" in words(worker)
    assert (worker.count("✕ killed"), worker.count('class="limit"')) == (4, 2)
    assert (worker.count('class="chart-limit"'), "limit</text>" in worker) == (2, False)
    assert "No sample of this worker is kept." in card(server, f"{ranks}/0")
    assert "period: must be one of" in read(server, f"{ranks}/1?period=year", status=400)


def test_times_are_local_and_values_show_by_pointer_and_key_across_updates(server, agents, browser):
    run = ScriptedRun(agents).start()
    report_many(run, [{"loss": n, HTML: 1} for n in range(7, 300)])
    narrow = {"viewport": {"width": 420, "height": 900}, "timezone_id": "Asia/Kathmandu"}
    with tab(browser, server, server.token, **narrow) as page:
        page.goto(f"/runs/{run.id}")
        plot, tip = page.locator(".plot").first, page.locator(".chart-tip p")
        plot.press("Home")
        expect(tip.last).to_have_text("7")
        plot.press("ArrowRight")
        expect(tip.last).to_have_text("8")

        report_many(run, [{"loss": n} for n in range(7, 301)])
        expect(page.locator(".chart b").first).to_have_text("300")
        plot.press("End")
        expect(tip.last).to_have_text("300")
        hour, minute = map(int, tip.first.inner_text().split()[-1].split(":")[:2])
        tick = plot.locator(".times text").last
        tick_hour, tick_minute = map(int, tick.text_content().split(":"))
        assert (60 * (hour - tick_hour) + minute - tick_minute) % 1440 <= 2
        assert tick.bounding_box()["height"] >= 11
        assert plot.bounding_box()["width"] < 420

        page.locator(".plot").last.hover()
        expect(tip.last).to_have_text("1")
