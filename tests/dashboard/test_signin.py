"""Who gets in over HTTP, and what every response carries."""

import html
import re
import ssl
from unittest import mock

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from rankwatch_server.access.tokens import Tokens
from rankwatch_server.web.headers import add_headers
from rankwatch_server.web.site import Site
from tests.access.certificates import Authority
from tests.dashboard.browsing import HTML
from tests.dashboard.visiting import (
    BROWSER,
    OWN_PAGE,
    code_in,
    is_admitted,
    new_token,
    post,
    send,
    sign_in,
)
from tests.server.harness import TunedServer
from tests.support.daemons import Server
from tests.web.scraping import http_address

OPEN = {("GET", "/healthz"), ("GET", "/static/base.css"), ("POST", "/sign-in")}
FOR_VIEWERS = {"/sign-in", "/sign-out"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def next_in(response):
    return html.unescape(re.search(r'name="next" value="(.*?)"', response.text)[1])


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """A method and a path for each route of the app, so also for one that is added later."""
    app = Site(Tokens(tmp_path_factory.mktemp("routes")), None, mock.Mock(), mock.Mock()).app
    found = set()
    for route in app.router.routes():
        path = re.sub(r"\{.*?\}", "1", route.resource.canonical)
        if route.method != "HEAD":
            static = isinstance(route.resource, web.StaticResource)
            found.add((route.method, path + "/base.css" * static))
    assert found > OPEN | {("GET", "/metrics"), ("POST", "/sign-out")}
    return sorted(found)


def test_who_may_use_each_route(server, routes):
    viewer, agent = new_token(server, "walker"), new_token(server, "node", "agent")
    revoked = new_token(server, "gone", "admin")
    ended = sign_in(server, token=revoked)
    server.api.RevokeToken(name="gone")
    forged = {"Cookie": ended["Cookie"] + "x"}
    for method, path in set(routes) - OPEN:

        def status(headers, method=method, path=path):
            return send(server, method, path, {**OWN_PAGE, **headers}).status

        strangers = {}, BROWSER, bearer("wrong"), bearer(revoked), ended, forged
        assert [status(headers) for headers in strangers] == [401] * len(strangers), path
        assert status(bearer(agent)) == 403, path
        as_viewer = {status(bearer(viewer)), status(sign_in(server, token=viewer))}
        assert len(as_viewer) == 1, path
        if method == "GET":
            assert as_viewer <= {200, 302, 303, 400, 404}, path
        elif path not in FOR_VIEWERS:
            assert as_viewer <= {400, 403, 404}, f"a viewer may {method} {path}"
    for path in "/healthz", "/static/base.css":
        assert send(server, "GET", path).status == 200
    assert send(server, "GET", "/static/../routes.py").status in (401, 403, 404)


def test_no_action_is_taken_from_another_site(server, routes):
    cookie, own = sign_in(server), http_address(server)
    foreign = [
        {},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": own},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{own}.example"},
    ]
    for method, path in routes:
        for headers in foreign if method != "GET" else ():
            response = send(server, method, path, {**cookie, **headers})
            assert (response.status, "own pages" in response.text) == (403, True), (path, headers)
    assert is_admitted(server, cookie)
    for headers in {"Origin": own}, OWN_PAGE, {}:
        assert post(server, "/sign-in", headers, token=server.token).status == 303


def test_every_response_carries_the_policy(server, routes):
    others = [("GET", "/nothing"), ("GET", "/static/nothing"), ("PUT", "/metrics")]
    for method, path in (*routes, *others):
        for headers in {}, bearer(server.token):
            sent = send(server, method, path, headers).headers
            policy = sent["Content-Security-Policy"]
            assert "default-src 'none'" in policy, path
            assert "unsafe" not in policy, path
            assert sent["X-Content-Type-Options"] == "nosniff", path
            assert sent["Referrer-Policy"] == "same-origin", path
            kept = "no-cache" if path.startswith("/static/") else "no-store"
            assert sent["Cache-Control"] == kept, path
    tag = send(server, "GET", "/static/base.css").headers["ETag"]
    assert send(server, "GET", "/static/base.css", {"If-None-Match": tag}).status == 304


def test_a_handler_keeps_its_own_policy():
    response = web.Response(headers={"Content-Security-Policy": "sandbox"})
    with pytest.raises(StopIteration):  # It awaits nothing, and Playwright holds the event loop.
        add_headers(make_mocked_request("GET", "/"), response).send(None)
    assert response.headers.getall("Content-Security-Policy") == ["sandbox"]
    assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_a_browser_gets_the_form_and_others_a_line(server):
    page, plain = send(server, "GET", "/runs/a%20b?x=1&y=2", BROWSER), send(server, "GET", "/")
    assert (page.status, next_in(page)) == (401, "/runs/a%20b?x=1&y=2")
    assert "Not signed in" not in page.text
    assert (plain.status, plain.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert plain.text.startswith("no `authorization: Bearer TOKEN` was sent")


def test_an_action_after_the_sign_in_ended_leads_back_to_its_page(server):
    came_from = {"Referer": f"{http_address(server)}/nodes/a?x=1"}
    response = post(server, "/nodes/a/anything", {**BROWSER, **OWN_PAGE, **came_from})
    assert (response.status, next_in(response)) == (401, "/nodes/a?x=1")
    assert "Nothing was done" in response.text


def test_refusals_say_why_and_never_show_what_was_typed(server):
    revoked = new_token(server, "old")
    server.api.RevokeToken(name="old")
    for token, status, words in (
        (HTML + "\xe9", 401, "refused the token"),
        (revoked, 401, "was revoked"),
        (new_token(server, "gpu-01", "agent"), 403, "has the role agent"),
    ):
        response = post(server, "/sign-in", {**BROWSER, **OWN_PAGE}, token=token, next="/cluster")
        assert (response.status, next_in(response)) == (status, "/cluster")
        assert words in response.text
        assert token not in html.unescape(response.text)
        assert "Set-Cookie" not in response.headers


def test_a_sign_in_leads_only_to_our_own_pages(server):
    def lands(page):
        return post(server, "/sign-in", token=f" {server.token}\r\n", next=page).headers["Location"]

    assert lands("/runs/a%2Fb?attempt=2#log") == "/runs/a%2Fb?attempt=2#log"
    assert lands("/?search=a\\b") == "/?search=a%5Cb"
    for page in (
        *("", "//other.example", "/\\other.example", "/\t/other.example", "https://other.example"),
        *("javascript:alert(1)", "/a\r\nSet-Cookie: a=b", "/\xe9", "/" + "a" * 9000, HTML),
    ):
        assert lands(page) == "/", page


def test_the_cookie(server):
    sent = post(server, "/sign-in", token=server.token).headers["Set-Cookie"]
    pair, *attributes = sent.split("; ")
    assert set(attributes) == {"HttpOnly", "Max-Age=604800", "Path=/", "SameSite=Lax"}
    value, stored = pair.partition("=")[2], server.home / "sign-ins.json"
    assert server.token not in sent
    assert value not in stored.read_text()
    assert stored.stat().st_mode & 0o777 == 0o600
    assert not is_admitted(server, bearer(value))
    assert is_admitted(server, {"Cookie": f'other={{"a": "b c"}}; odd; {pair}; \xe9=1'})
    assert is_admitted(server, {"Cookie": pair, "Authorization": "Basic YTpi"})
    assert not is_admitted(server, {"Cookie": pair, **bearer("wrong")})
    proxied = {**OWN_PAGE, "Origin": "https://rankwatch.example"}
    assert "Secure" in post(server, "/sign-in", proxied, token=server.token).headers["Set-Cookie"]


def test_a_new_token_of_the_same_name_inherits_no_sign_in(server):
    token = new_token(server, "rotated")
    cookie = sign_in(server, token=token)
    server.api.RevokeToken(name="rotated")
    new_token(server, "rotated", "admin")
    assert "was revoked" in send(server, "GET", "/", cookie).text


def test_a_body_that_is_too_large_or_no_form(server):
    assert post(server, "/sign-in", token="a" * 70_000).status == 413
    for kind, body in (
        ("application/x-www-form-urlencoded", b"token=\xff"),
        ("application/x-www-form-urlencoded; charset=nothing", b"token=a"),
        ("multipart/form-data", b"a"),
        ("multipart/form-data; boundary=a", b"--a\r\n\r\nb\r\n--a--\r\n"),
    ):
        assert send(server, "POST", "/sign-in", {"Content-Type": kind}, body).status == 400, kind


def test_what_outlives_a_restart(server, tmp_path):
    with TunedServer(tmp_path, PASSES_PER_TOKEN=2) as own:
        token = new_token(own, "alice")
        admin, pushed_out = sign_in(own), sign_in(own, token=token)
        left, kept = sign_in(own, token=token), sign_in(own, token=token)
        assert post(own, "/sign-out", {**left, **OWN_PAGE}).status == 303
        assert is_admitted(own, admin)
        assert admin["Cookie"].partition("=")[0] != sign_in(server)["Cookie"].partition("=")[0]
        (tmp_path / "token").unlink()
        own.crash_and_restart()
        cookies = kept, left, pushed_out, admin
        assert [is_admitted(own, cookie) for cookie in cookies] == [True, False, False, False]

        (tmp_path / ".sign-ins.json.new").mkdir()
        assert is_admitted(own, sign_in(own))
        assert "A restart will sign everybody out" in own.output()
        assert not (tmp_path / "sign-ins.json").exists()


def test_sign_ins_and_links_expire_and_a_damaged_file_stops_nothing(tmp_path):
    (tmp_path / "sign-ins.json").write_bytes(b"{\xff")
    with TunedServer(tmp_path, SIGN_IN_SECONDS=0, LINK_SECONDS=0) as own:
        assert "your sign-in has ended" in send(own, "GET", "/", sign_in(own)).text
        late = post(own, "/sign-in", code=code_in(own.api.CreateSignInLink().url))
        assert (late.status, "has expired" in late.text) == (401, True)
        assert "every browser must sign in again" in own.output()


def test_under_tls(tmp_path):
    authority = Authority(tmp_path, "ca")
    cert, key = authority.issue("server", "127.0.0.1")
    with Server(tmp_path / "home", arguments=["--tls-cert", cert, "--tls-key", key]) as own:
        with own.client(home=own.home) as client:
            link = client.create_sign_in_link().url
        assert link.startswith(f"{http_address(own)}/sign-in#")
        tls = ssl.create_default_context(cafile=authority.cert)
        plain = {"Origin": http_address(own).replace("https:", "http:")}
        assert post(own, "/sign-in", plain, tls, code=code_in(link)).status == 403
        assert "Secure" in post(own, "/sign-in", {}, tls, code=code_in(link)).headers["Set-Cookie"]
