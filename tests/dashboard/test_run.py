"""The Run page, read over HTTP."""

import html
import re
import signal
import socket
import zlib
from urllib.parse import urlsplit

import pytest
from google.protobuf import json_format

from benchmarks.faults import recordings
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.job_pb2 import JOB_STATE_RUNNING, Job
from rankwatch_protos.v1.journal_pb2 import Subject
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER, ExceptionInfo
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_server.tracking.outside import OUTSIDE
from rankwatch_server.web.dashboard.render import templates
from rankwatch_server.web.dashboard.run.verdict import present_verdict
from tests.dashboard.browsing import HTML, read, tab
from tests.server.harness import TunedServer
from tests.server.test_waits import waiting_run
from tests.support.gcs import Gcs, ray_id
from tests.support.gpus import healthy_gpu, hold
from tests.support.jobs_api import SESSION_ID
from tests.support.scripted_agent import GIB, ScriptedAgent, ScriptedDriver, ScriptedRun, entry
from tests.support.waiting import wait_for
from tests.web.scraping import get, http_address


@pytest.fixture(scope="module")
def gcs():
    with Gcs() as stand_in:
        stand_in.add_node("node-a", CPU=64, GPU=4)
        yield stand_in


@pytest.fixture(scope="module")
def server(tmp_path_factory, jobs_api, gcs):
    arguments = ["--ray-gcs-address", gcs.address]
    quick = {"GCS_POLL_SECONDS": 0.1, "AUTOSCALING_SECONDS": 0}
    home = tmp_path_factory.mktemp("home")
    with TunedServer(home, jobs_api.address, arguments, **quick) as running:
        yield running


def part(page, name):
    """The HTML of the section with this id."""
    found = re.search(rf'<(section|header) [^>]*id="{name}".*?</\1>', page, re.S)
    return found[0] if found else ""


def words(markup):
    return " ".join(
        html.unescape(re.sub(r"<[^>]*>", "", re.sub("</(dt|td)>", " ", markup))).split()
    )


def shown(server, reference, name, query=""):
    return part(read(server, f"/runs/{reference}{query}"), name)


def launched(server, jobs_api, agents, **spec):
    job = server.api.launch(**spec)
    jobs_api.set_status(job.id, "RUNNING")
    return job, ScriptedDriver(agents[0], job.id).start()


def replayed(server, jobs_api, agent, name):
    """The diagnosis of a recorded fault, once the server has taken it as a job of its own."""
    recording, job = recordings.load(name), server.api.launch(name=name)
    recorded, ray = recording.job.job, recording.job.ray
    texts = (json_format.MessageToJson(event) for event in recording.events)
    texts = (t.replace(recorded.id, job.id).replace(recorded.session_id, SESSION_ID) for t in texts)
    agent.send(*(json_format.Parse(text, AgentEvent()) for text in texts))
    jobs_api.set_status(job.id, ray.status, exit_code=ray.exit_code, message=ray.message)
    server.api.settled_job(job.id)
    return server.api.GetDiagnosis(run_id=job.id)


@pytest.mark.parametrize("name", ["oom_worker", "exception", "missing_module"])
def test_the_verdict_of_a_recorded_fault_is_whole(server, jobs_api, agents, name):
    diagnosis = replayed(server, jobs_api, agents[0], name)
    failure, verdict = diagnosis.failures[0], shown(server, diagnosis.job.id, "verdict")
    plain = [evidence.text for evidence in failure.evidence if not evidence.series.values]
    for text in (diagnosis.headline, *plain, *failure.advice, *failure.blind_spots):
        assert " ".join(text.replace("`", "").split()) in words(verdict)
    assert " ".join(failure.traceback.split()) in words(verdict)
    cause = recordings.load(name).truth.cause.replace("_", " ").lower()
    assert f"Cause {cause}, high confidence" in words(verdict)
    curves = [evidence for evidence in failure.evidence if len(evidence.series.values) > 1]
    assert verdict.count("<polyline") == len(curves) >= (name == "oom_worker")
    assert "█" not in verdict
    assert f'href="/nodes/{failure.node_id}"' in verdict
    log = f"/runs/{diagnosis.job.id}/logs/driver"
    if failure.culprit_ranks:
        log = f"/runs/{failure.run_id}/attempts/1/ranks/{failure.culprit_ranks[0]}#log"
    assert f'href="{log}"' in verdict


def test_a_job_is_followed_into_its_runs(server, jobs_api, agents):
    job, _ = launched(server, jobs_api, agents, script={"path": "/a.py", "args": ["two words"]})
    page = read(server, f"/runs/{job.id}")
    assert "a job with no run yet" in page
    assert "a script asks only when it calls fit()" in part(page, "resources")
    assert "/a.py 'two words'" in words(part(page, "details"))

    first = ScriptedRun(agents, job_id=job.id).start()
    first.report("/results/checkpoint_1", loss=0.5)
    first.report(loss=0.25)
    page = read(server, f"/runs/{job.id}")
    assert words(part(page, "verdict")) == "no failure so far"
    assert "loss 0.25" in words(part(page, "report"))
    assert "/results/checkpoint_1" in part(page, "checkpoints")
    assert f"actor-{first.controller.pid}" in part(page, "details")
    assert "<rect" in part(page, "goodput")

    first.succeed()
    second = ScriptedRun(agents, job_id=job.id).start()
    assert f"<h1>{second.name}</h1>" in read(server, f"/runs/{job.id}")
    assert f'href="/runs/{first.id}"' in shown(server, second.id, "runs")
    assert f'href="/runs/{second.id}"' in shown(server, first.id, "runs")
    assert words(shown(server, first.id, "verdict")).startswith("finished in")


def test_every_attempt_can_be_reached_and_has_its_own_verdict(server, agents):
    run = ScriptedRun(agents[:1]).start().fail_attempt(0, signal.SIGSEGV).start_attempt()
    for number in range(2, 24):
        run.report(f"/results/checkpoint_{number}")
        run.fail_attempt(1).start_attempt()

    def numbers(query):
        timeline = shown(server, run.id, "attempts", query)
        return [int(number) for number in re.findall(r'<li data-key="(\d+)"', timeline)], timeline

    listed, query = [], ""
    while query is not None:
        window, timeline = numbers(query)
        listed += window
        older = re.search(r'(\?until=\d+)#attempts">Older', timeline)
        query = older and older[1]
    assert listed == list(range(24, 0, -1))
    assert numbers("?attempt=9")[0] == list(range(16, 8, -1))

    page = read(server, f"/runs/{run.id}")
    assert "no failure in this attempt" in part(page, "verdict")
    assert "Earlier attempt 23: " in words(part(page, "verdict"))
    assert re.findall(r"checkpoint_(\d+)", part(page, "checkpoints"))[:2] == ["23", "22"]
    # A diagnosis holds only the latest 20 failures.
    page = read(server, f"/runs/{run.id}?attempt=1")
    assert "native crash" in part(page, "verdict")
    assert f"/runs/{run.id}/attempts/1/ranks" in part(page, "ranks")
    assert "used attempt 1 Requested" in words(part(page, "resources"))

    with server.client() as client:
        assert [f.attempt for f in client.list_failures(run.id, attempt=2)] == [2]
        assert [a.number for a in client.list_attempts(run.id, max_number=2)] == [2, 1]
        assert client.list_reports(run.id, newest_first=True, limit=1)[0].number == 22


@pytest.mark.parametrize(
    ("query", "status", "message"),
    [
        ("attempt=2", 404, "has only attempt 1, not 2"),
        ("attempt=0", 404, "has only attempt 1, not 0"),
        ("attempt=last", 400, "attempt: must be a whole number"),
        ("until=-1", 400, "until: must be a whole number"),
        ("nodes=some", 400, "nodes: must be one of all"),
    ],
)
def test_a_bad_parameter(server, agents, query, status, message):
    run = ScriptedRun(agents).start()
    assert message in read(server, f"/runs/{run.id}?{query}", status=status)


def test_a_part_that_fails_leaves_the_verdict(server, agents):
    run = ScriptedRun(agents).start().fail(1)
    page = read(server, f"/runs/{run.id}?colour=plaid")
    assert "The ranks can't be shown colour: must be one of" in words(part(page, "ranks"))
    assert "ValueError: bad batch" in part(page, "verdict")
    assert "2 workers on 2 nodes" in part(page, "resources")


def test_a_waiting_run_links_to_the_run_that_holds_its_resources(server, api, gcs, agents):
    scaling = {"workers": 3, "resources_per_worker": {"gpus": 1}}
    first = waiting_run(api, agents[0], scaling)
    for index in range(3):
        gcs.reserve(gcs.state.node_states[0], first.id, index, ray_id(first.id)[:32], GPU=1)
    second = waiting_run(api, agents[0], scaling)
    wait_for(lambda: api.GetRun(run_id=second.id).wait_holders)
    verdict = shown(server, second.id, "verdict")
    assert "3 workers need 3 GPUs; 1 is free" in verdict
    assert f'<a href="/runs/{first.id}">run {first.name}</a>: 3 GPU' in verdict
    assert f"<code>rankwatch stop {first.job_id}</code>" in verdict
    second.attempt = 0
    assert not api.GetRun(run_id=second.start_attempt().id).wait_holders


def test_a_run_from_outside_says_what_is_unseen_and_how_to_stop_it(server, agents):
    run = ScriptedRun(agents)
    run.controller.unhooked.SetInParent()
    agents[0].send(entry(run.controller, run_started={"name": run.name}))
    page = read(server, f"/runs/{run.id}")
    for text in (*OUTSIDE.blind_spots, OUTSIDE.remedy):
        assert text.replace("`", "") in words(part(page, "verdict"))
    assert "To stop it, interrupt its script" in page
    assert "/stop" not in page


def test_of_many_nodes_the_telling_ones_are_listed(server, agents):
    run, agent = ScriptedRun(agents[:1]), agents[0]
    workers = [
        {"world_rank": rank, "pid": 9000 + rank, "ray_node_id": f"r{rank}", "hostname": f"h{rank}"}
        for rank in range(40)
    ]
    agent.send(
        entry(run.controller, run_started={"name": run.name}),
        entry(run.controller, 1, attempt_requested={"world_size": 40}),
        *(entry(run.controller, 1, worker_placed=worker) for worker in workers),
    )
    assert "2 of 40 nodes" in shown(server, run.id, "resources")
    assert shown(server, run.id, "resources", "?nodes=all").count('<tr data-key="r') == 40


def test_use_is_set_beside_the_grant_and_is_unknown_until_seen(server):
    with ScriptedAgent(server, "gpu-01") as agent:
        run, gpu = ScriptedRun([agent]), healthy_gpu(0)
        each = {"requested": {"cpus": 2, "gpus": 1}, "node_ip": "10.0.0.1"}
        seen = {"world_rank": 0, "pid": 100, "hostname": "gpu-01", "gpu_ids": ["0"], **each}
        seen["ray_node_id"] = agent.ray_node_id
        unseen = {"world_rank": 1, "pid": 101, "hostname": "gpu-02", "ray_node_id": "r", **each}
        hold(gpu, 100, 20 * GIB)
        agent.sample.gpus.append(gpu)
        agent.sample.processes.add(pid=100, rss_bytes=3 * GIB, cpu_cores=0.5)
        worker = Subject(role=PROCESS_ROLE_WORKER, pid=100, run_id=run.id, attempt=1, world_rank=0)
        agent.send(
            entry(run.controller, run_started={"name": run.name}),
            entry(run.controller, 1, attempt_requested={"world_size": 2}),
            entry(worker, worker_started=seen),
            *(entry(run.controller, 1, worker_placed=placed) for placed in (seen, unseen)),
            entry(run.controller, 1, attempt_running={}),
        )
        wait_for(lambda: server.api.GetPlacement(run_id=run.id).nodes[0].now.gpu_memory_bytes)
        text = words(shown(server, run.id, "resources"))
    assert "Granted 2 workers on 2 nodes, with 4 CPUs, 2 GPUs in all" in text
    assert "In use not known: some workers were not seen by an agent" in text
    assert "gpu-01 0 2 1 0.5 0.5 3 GiB 3 GiB 0.9 0.9 20 GiB 20 GiB" in text
    assert f"gpu-02 1 2 1{' unknown' * 8}" in text


def test_a_run_that_succeeded_shows_its_findings_and_a_suggestion(server, jobs_api, agents):
    diagnosis = replayed(server, jobs_api, agents[0], "healthy_with_nan")
    page = read(server, f"/runs/{diagnosis.job.id}")
    assert 'class="verdict good"' in page
    assert "non finite metric" in part(page, "findings")
    for finding in diagnosis.findings:
        for text in (finding.summary, *finding.advice, *(it.text for it in finding.evidence)):
            assert text.replace("`", "") in words(part(page, "findings"))
    suggestion = server.api.GetPlacement(run_id=diagnosis.job.id).suggestion
    assert f"Next time {suggestion.summary}" in words(part(page, "resources"))


def test_findings_that_name_ranks_lead_and_many_are_folded():
    findings = [Finding(kind="FINDING_KIND_DISK_LOW", summary=f"disk {n}") for n in range(5)]
    findings.append(Finding(kind="FINDING_KIND_STRAGGLER", summary=HTML, ranks=[7]))
    findings.append(Finding(kind="FINDING_KIND_STALLED", summary="says less than the verdict"))
    diagnosis = Diagnosis(findings=findings, superseded_kinds=["FINDING_KIND_STALLED"])
    text = templates.get_template("run/findings.html").render(
        parts=templates.get_template("parts.html").module,
        pieces=templates.get_template("run/pieces.html").module,
        diagnosis=diagnosis,
        job=Job(warnings=[Finding(kind="FINDING_KIND_SHM_SMALL", summary="64 MiB")]),
        run=Run(id="run"),
        attempt=2,
        verdict=present_verdict(diagnosis),
    )
    first, folded = text.split('id="more-findings"')
    assert words(first).startswith(f"straggler {HTML} rank 7 disk low disk 0 disk low disk 1")
    assert (first.count(" open>"), 'href="/runs/run/attempts/2/ranks/7"' in first) == (1, True)
    assert "4 more findings: disk low, shm small" in folded
    assert "at launch: 64 MiB" in words(folded)
    assert "says less" not in text


def test_a_relaunch_and_its_job_link_to_each_other(server, jobs_api, agents):
    job, driver = launched(server, jobs_api, agents, recovery={"retries": 1})
    driver.kill()
    jobs_api.set_status(job.id, "FAILED", exit_code=-9)
    again = server.api.settled_job(job.id).relaunched_as
    assert f'href="/runs/{again}"' in shown(server, job.id, "heading")
    assert f'href="/runs/{job.id}"' in shown(server, again, "heading")
    assert f"relaunched {job.id} as {again}" in shown(server, again, "actions")


def test_a_stop_takes_a_second_step_and_the_right(browser, server, jobs_api, agents):
    job, _ = launched(server, jobs_api, agents)
    for role, reason in (("ROLE_VIEWER", "submitter"), ("ROLE_SUBMITTER", "did not launch")):
        token = server.api.CreateToken(name=role.lower(), role=role).secret
        heading = part(read(server, f"/runs/{job.id}", token), "heading")
        assert reason in heading
        assert "<form" not in heading
    with tab(browser, server, server.token) as page:
        page.goto(f"/runs/{job.id}")
        confirm = page.get_by_role("button", name="Stop the job")
        assert not confirm.is_visible()
        page.click("#stop summary")
        assert server.api.GetJob(job_id=job.id).state == JOB_STATE_RUNNING
        confirm.click()
        page.get_by_text("Stopped by").wait_for()
        assert not page.locator("#stop").count()
    wait_for(lambda: job.id in jobs_api.stops)


def test_html_in_any_text_stays_text(server, jobs_api, agents):
    job, _ = launched(server, jobs_api, agents, script={"path": "/a.py", "args": [HTML]})
    run = ScriptedRun(agents, job_id=job.id, name=HTML).start()
    run.report(HTML, **{HTML: float("nan")})
    run.fail_attempt(1, ExceptionInfo(type=HTML, message=HTML, traceback=HTML)).start_attempt()
    ScriptedRun(agents, job_id=job.id, name=HTML).start()
    page = read(server, f"/runs/{run.id}?attempt=1")
    for name in ("heading", "verdict", "attempts", "runs", "report", "checkpoints", "details"):
        assert "&lt;img src=x" in part(page, name)
    assert "can't be shown" not in page
    assert "<img src=x" not in page
    assert "<script>" not in page


def test_the_verdict_is_sent_ahead_and_can_be_unzipped_alone(server, agents):
    run = ScriptedRun(agents).start().fail(rank=1)
    server.api.settled_run(run.id)
    with get(server, f"/runs/{run.id}", server.token, **{"Accept-Encoding": "gzip"}) as response:
        assert response.headers["Content-Encoding"] == "gzip"
        assert "script-src 'self'" in response.headers["Content-Security-Policy"]
        unzip = zlib.decompressobj(31)
        first, rest = (
            unzip.decompress(read()).decode() for read in (response.read1, response.read)
        )
    assert 'id="verdict"' in first
    assert 'id="rank-grid"' not in first
    assert 'id="rank-grid"' in rest
    assert "<!--section" not in first + rest
    assert unzip.eof


def test_a_reader_that_hangs_up_leaves_no_traceback(server, agents):
    run, address = ScriptedRun(agents).start(), urlsplit(http_address(server))
    before = server.output().count("Traceback")
    head = f"GET /runs/{run.id} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n\r\n"
    for wanted in (0, 1) * 5:
        with socket.create_connection((address.hostname, address.port)) as reader:
            reader.sendall(head.encode())
            assert len(reader.recv(wanted)) == wanted
    assert 'id="rank-grid"' in read(server, f"/runs/{run.id}")
    assert server.output().count("Traceback") == before
