"""The links that the API gives and the commands print."""

import re
import shlex
from unittest import mock

import pytest

import rankwatch
from rankwatch.local import cluster
from rankwatch_server.access.tls import ServerTls
from tests.access.certificates import Authority
from tests.client.conftest import own_settings, project
from tests.client.world import call_cli
from tests.dashboard.visiting import code_in, new_token, post, send, sign_in
from tests.server.harness import TunedServer, refused
from tests.server.test_webhook import Receiver
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.web.scraping import http_address

__all__ = ["own_settings", "project"]


@pytest.fixture
def cli(capsys, server, own_settings, monkeypatch):
    monkeypatch.setenv("RANKWATCH_ADDRESS", server.address)
    monkeypatch.setenv("RANKWATCH_TOKEN", server.token)
    return lambda line: call_cli(capsys, shlex.split(line))


def test_submit_and_why_print_stable_links(cli, server, agents, project):
    runs = f"{http_address(server)}/runs"
    launched = cli("submit train.py --name linked")
    job_id = launched.out.strip()
    assert f"dashboard: {runs}/{job_id}\n" in launched.err
    assert cli("why linked").err == f"dashboard: {runs}/{job_id}\n"
    run = ScriptedRun(agents, job_id=job_id).start().fail(1)
    assert cli("why linked --json").json["dashboardUrl"] == f"{runs}/{run.id}"
    assert cli("why linked --attempt 1").err == f"dashboard: {runs}/{run.id}?attempt=1\n"
    assert cli("dashboard linked --share").out == f"{runs}/{job_id}\n"
    job = cli("submit train.py --json").json
    assert job["dashboardUrl"] == f"{runs}/{job['id']}"
    assert f"dashboard: {runs}/train-" in cli("submit train.py --wait --timeout 0").err


def test_no_command_fails_for_want_of_a_link(cli, project, monkeypatch):
    refusal = mock.Mock(side_effect=rankwatch.ServerError("an older server"))
    monkeypatch.setattr(rankwatch.Client, "get_dashboard_link", refusal)
    job = cli("submit train.py --json").json
    asked = cli(f"why {job['id']}")
    assert (asked.code, asked.err, "dashboardUrl" in job) == (0, "", False)


def test_a_link_has_the_host_that_was_dialled(cli, server):
    port = http_address(server).rpartition(":")[2]
    dialled = server.address.replace("127.0.0.1", "localhost")
    assert cli(f"dashboard --share --address {dialled}").out == f"http://localhost:{port}/\n"
    assert server.api.GetDashboardLink(host="fd00::1").url == f"http://[fd00::1]:{port}/"
    assert server.api.GetDashboardLink().url == f"http://127.0.0.1:{port}/"
    for host in "head:7465", "head/a", "me@head", "fe80::1%a/b":
        with refused("INVALID_ARGUMENT", "host"):
            server.api.CreateSignInLink(host=host)
    with refused("INVALID_ARGUMENT", "attempt"):
        server.api.GetDashboardLink(attempt=1)
    missing = cli("dashboard nothing")
    assert (missing.code, "no job or run matches" in missing.err) == (2, True)


def test_a_link_signs_in_as_the_caller_until_the_token_is_revoked(cli, server):
    token = new_token(server, "bob")
    first, second = (cli(f"dashboard --json --token {token}").json["url"] for _ in range(2))
    cookie = sign_in(server, code=code_in(first))
    assert "bob · viewer" in send(server, "GET", "/sign-in", cookie).text
    server.api.RevokeToken(name="bob")
    assert "was revoked" in post(server, "/sign-in", code=code_in(second)).text


@pytest.mark.parametrize("has_browser", [True, False])
def test_open(cli, monkeypatch, has_browser):
    monkeypatch.setattr("webbrowser.open", opener := mock.Mock(return_value=has_browser))
    shown = cli("dashboard --open")
    opener.assert_called_once_with(shown.out.strip())
    assert (shown.code, "No browser" not in shown.err) == (0, has_browser)


def test_up_prints_a_link_that_signs_in(cli, server, agents, monkeypatch, tmp_path):
    child = mock.MagicMock()
    monkeypatch.setattr(cluster, "Child", child)
    monkeypatch.setattr(cluster, "RayHead", mock.MagicMock())
    monkeypatch.setattr(cluster, "children", mock.MagicMock())
    monkeypatch.setattr(cluster.LocalCluster, "supervise", lambda self: None)
    monkeypatch.setattr(cluster.LocalCluster, "_client", lambda self: server.client())
    flags = "--http-port 0 --dashboard-url https://a.example"
    shown = cli(f"up --listen 127.0.0.1:0 --home {tmp_path} {flags}").out
    assert server.token not in shown
    sign_in(server, code=code_in(re.search(r"dashboard +(http\S+)", shown)[1]))
    arguments = child.call_args_list[0].args[1]
    assert {"--http-port=0", "--dashboard-url=https://a.example"} <= set(arguments)


def test_behind_a_proxy(tmp_path):
    public = "http://rankwatch.example"
    with Receiver() as receiver:
        flags = ["--dashboard-url", "HTTP://Rankwatch.example:80/", "--webhook", receiver.url]
        with TunedServer(tmp_path, arguments=flags) as own, ScriptedAgent(own) as agent:
            assert own.api.GetDashboardLink(host="head").url == f"{public}/"
            assert post(own, "/sign-in", {"Origin": public}, token=own.token).status == 303
            run = ScriptedRun([agent]).start().fail(0)
            body = receiver.one_about(run.id)
    assert body["dashboardUrl"] == f"{public}/runs/{run.id}"
    assert body["dashboardUrl"] in body["text"].splitlines()


@pytest.mark.parametrize(
    "url", ["head:7466", "ftp://head", "https://head/watch", "https://me@head", "http://head:0"]
)
def test_a_dashboard_url_that_would_not_work(cli, url):
    shown = cli(f"server --dashboard-url {url} --listen wrong:port")
    assert (shown.code, "--dashboard-url" in shown.err) == (2, True)


def test_the_name_for_a_browser_is_the_certificates_first_that_is_whole(tmp_path):
    pair = Authority(tmp_path, "ca").issue("server", "*.example", "head.example", "127.0.0.1")
    assert ServerTls(*pair).public_name() == "head.example"
