"""A job that prints its secrets, reports them and raises with them."""

import json
import signal

import pytest

from rankwatch_agent.logs import _shortened
from rankwatch_hook.describe import describe_exception, describe_metrics
from rankwatch_protos.config import config_from_proto, value_to_proto
from rankwatch_protos.v1.failure_pb2 import CAUSE_GPU_OUT_OF_MEMORY
from rankwatch_protos.v1.job_pb2 import JobSpec
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_server.launch.redact import redacted, secret_values
from rankwatch_server.logs import tails
from rankwatch_server.logs.secrets import Secrets
from rankwatch_server.scrubbing.fingerprints import fingerprint
from tests.guard.rig import launch, text, wait_until_kept
from tests.server.harness import history
from tests.support.scripted_agent import ScriptedAgent, exited

SECRET = "qz7-tr0ub4dor&3-qz7"
OPAQUE = "qz7-0123456789abcdef"
ENV = {"DB_PASSWORD": SECRET, "BLOB": OPAQUE}


def raised(message, kind="ValueError"):
    return ExceptionInfo(
        type=kind,
        base_types=["RuntimeError"],
        message=message,
        traceback=f"Traceback (most recent call last):\n{kind}: {message}\n",
    )


def test_no_reply_file_or_log_has_them(server, api, jobs_api):
    said = f"with {SECRET} and {OPAQUE}"
    with ScriptedAgent(server, "leaky") as agent:
        driver, run = launch(api, jobs_api, agent, env=ENV)
        run._tell(report={"number": 1, "text_metrics": {"a": said}, "metrics": {SECRET: 1}})
        run.fail_attempt(0, raised(said)).start_attempt()
        agent.files.update(dict.fromkeys(agent.files, f"{said}\n".encode()))
        death = exited(run.workers[1], signal.SIGSEGV)
        death.scene.log_tail = said
        agent.send(death)
        live = list(api.StreamLog(run_id=run.id, rank=1))
        run.fail(1, signal.SIGSEGV)
        driver.end(1, raised(said))
        jobs_api.logs[run.job_id] = said
        jobs_api.set_status(run.job_id, "FAILED", exit_code=1, message=f"Job failed: {said}")
        api.settled_job(run.job_id)
        wait_until_kept(server, run, 6)
    shown = "with [hidden] and [hidden]"
    assert text(live) == text(api.StreamLog(run_id=run.id, rank=1)) == f"{shown}\n" * 2
    assert text(api.StreamLog(run_id=run.job_id)) == shown
    diagnosis = api.GetDiagnosis(run_id=run.id)
    assert f"rank 0 raised ValueError: {shown}" in [f.summary for f in diagnosis.failures]
    replies = [diagnosis, api.ListReports(run_id=run.id), *history(api)]
    assert "qz7" not in str([*replies, *api.ExportRun(run_id=run.id)])
    for path in (server.log, *server.home.rglob("*")):
        assert not path.is_file() or b"qz7-" not in path.read_bytes(), path


@pytest.fixture(scope="module")
def printing(api, jobs_api, agents):
    _, run = launch(api, jobs_api, agents[0], env=ENV)
    return run, run.logs[0].stdout_path


@pytest.mark.parametrize("size", [3, 7, 64])
def test_no_chunk_boundary_shows_part_of_one(api, agents, printing, monkeypatch, size):
    run, path = printing
    monkeypatch.setattr(agents[0], "chunk_bytes", size)
    agents[0].files[path] = f"é{SECRET}€ {OPAQUE}{SECRET}\nend\n".encode()
    chunks = list(api.StreamLog(run_id=run.id, rank=0))
    assert text(chunks) == "é[hidden]€ [hidden][hidden]\nend\n"
    rest = api.StreamLog(run_id=run.id, rank=0, resume_offsets={path: chunks[0].end_offset})
    assert chunks[0].text + text(rest) == text(chunks)


def test_no_offset_of_the_callers_does(api, agents, printing):
    run, path = printing
    agents[0].files[path] = f"{SECRET}!\n".encode()
    for offset in range(len(SECRET)):
        chunks = api.StreamLog(run_id=run.id, rank=0, resume_offsets={path: offset})
        assert text(chunks) == "[hidden]!\n"


def test_one_that_is_half_written_waits(api, agents, printing):
    run, path = printing
    agents[0].files[path] = f"first\n{SECRET[:-1]}".encode()
    call = api.StreamLog(run_id=run.id, rank=0, follow=True)
    assert next(call).text == "first\n"
    agents[0].files[path] += f"{SECRET[-1]}\n".encode()
    assert next(call).text == "[hidden]\n"
    call.cancel()


def test_a_kept_tail_may_begin_within_one():
    data = f"{SECRET} and the rest".encode()
    for size in range(len(data) + 1):
        tail = tails.tail_of("log", 0, data, size, Secrets([fingerprint(SECRET)]))
        assert "[hidden] and the rest".endswith(tails.text_of(tail, 0, None))
        assert " and the rest".endswith(tail.data.lstrip(b"\0").decode())


def test_what_is_shortened_on_the_node_leaves_no_half():
    for shift in range(len(SECRET) + 1):
        said = f"{'x' * shift} {f'{SECRET} ' * 2000}{'x' * shift}"
        cut = [
            describe_exception(ValueError(said)),
            describe_metrics({"a": said}),
            _shortened(said),
        ]
        assert SECRET in json.dumps(cut)
        assert not set("z&") & set(json.dumps(cut).replace(SECRET, ""))


@pytest.mark.parametrize(
    "env", [{"PASSWORD": "memory"}, {"FAULT": "CUDA out of memory."}, {"AUTH": "RuntimeError"}]
)
def test_a_verdict_survives_a_secret_that_is_part_of_its_evidence(api, jobs_api, agents, env):
    _, run = launch(api, jobs_api, agents[0], env=env)
    run.fail(1, raised("CUDA out of memory.", "RuntimeError"))
    (failure,) = api.GetDiagnosis(run_id=run.id).failures
    assert (failure.cause, failure.culprit_ranks) == (CAUSE_GPU_OUT_OF_MEMORY, [1])


def test_a_plain_word_is_hidden_where_no_verdict_needs_it(api, jobs_api, agents):
    _, run = launch(api, jobs_api, agents[0], env={"PASSWORD": "memory"})
    run.fail(1, raised("can't log in with memory"))
    assert api.GetDiagnosis(run_id=run.id).failures[0].summary.endswith("log in with [hidden]")


def test_a_path_from_a_long_variable_stays_for_a_relaunch(api, jobs_api, agents):
    _, run = launch(api, jobs_api, agents[0], env={"RESULTS": "s3://bucket/experiments"})
    run.report("s3://bucket/experiments/checkpoint_1")
    assert api.GetRun(run_id=run.id).latest_checkpoint_path.startswith("s3://bucket/")


def test_a_spec_hides_them_under_names_that_say_little(api):
    config = {"hub": "hf" + "_" + "Ab3dEf6h" * 4, "wandb_key": OPAQUE, "again": SECRET}
    config["sort_key"] = "length"
    values = {name: value_to_proto(value, name) for name, value in config.items()}
    function = {"path": "/train.py", "name": "train", "scaling": {"workers": 1}, "config": values}
    job = api.launch(function=function, env={"DB_PASSWORD": SECRET})
    shown = config_from_proto(job.spec.function.config)
    assert shown == {**dict.fromkeys(config, "[hidden]"), "sort_key": "length"}


@pytest.mark.parametrize(
    "form",
    [
        "host=db user=me password={} sslmode=require",
        "Server=db;Password={};Timeout=5",
        '{{"lr": 0.1, "api_key": "{}", "max_tokens": 5}}',
        "--opts=db_pass='{}'",
    ],
)
def test_one_within_a_connection_string_or_json(form):
    given, shown = form.format("hunter22x"), form.format("[hidden]")
    arguments = JobSpec(script={"args": [given]})
    config = JobSpec(function={"config": {"dsn": {"string_value": given}}})
    assert redacted(arguments).script.args == [shown]
    assert redacted(config).function.config["dsn"].string_value == shown
    for spec in (arguments, config, JobSpec(env={"DSN": given})):
        assert secret_values(spec, {}, "", doubtful=False) == {"hunter22x"}


@pytest.mark.parametrize("name", ["passphrase", "db_pass", "mysql-pwd", "api_keys", "creds", "jwt"])
def test_a_short_one_under_a_name_that_leaves_no_doubt(name):
    plain = ["--forward_pass", "fused", '{"sort_key": "length", "pad_token": "0"}']
    spec = JobSpec(script={"args": [f"--{name}", "hunter22x", *plain]})
    assert redacted(spec).script.args == [f"--{name}", "[hidden]", *plain]
