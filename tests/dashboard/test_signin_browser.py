"""Signing in and out in Chromium."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import tab
from tests.dashboard.visiting import code_in, new_token
from tests.support.daemons import run_cli
from tests.support.scripted_agent import ScriptedRun
from tests.web.scraping import http_address


@pytest.fixture
def stranger(browser, server):
    with tab(browser, server) as opened:
        yield opened


def paste(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def sign_out_button(page):
    return page.get_by_role("button", name="Sign out")


@contextlib.contextmanager
def other_site(body):
    """Yields the port of a server that has this one page."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield site.server_port
        finally:
            site.shutdown()


def test_a_refusal_then_the_page_that_was_asked_for_then_out(stranger, server):
    assert stranger.goto("/cluster?a=b#nodes").status == 401
    paste(stranger, "wrong")
    expect(stranger.locator("#refusal")).to_contain_text("the server refused the token")
    assert stranger.context.cookies() == []

    paste(stranger, new_token(server, "alice"))
    expect(stranger).to_have_url("/cluster?a=b#nodes")
    expect(stranger.get_by_role("banner")).to_contain_text("alice · viewer")
    assert stranger.evaluate("document.cookie") == ""

    sign_out_button(stranger).click()
    expect(stranger.get_by_role("heading", name="Sign in")).to_be_visible()
    assert stranger.context.cookies() == []


def test_a_link_signs_in_once(stranger, server, agents):
    run = ScriptedRun(agents).start()
    link = run_cli(server.home, "dashboard", run.id[:8]).stdout.strip()
    assert server.token not in link
    sent = []
    stranger.on("request", lambda it: sent.append(it.url + it.headers.get("referer", "")))
    for _ in "signs in", "is passed over, being signed in":
        stranger.goto(link, wait_until="commit")
        expect(stranger).to_have_url(f"/runs/{run.id}")
        expect(sign_out_button(stranger)).to_be_visible()
    assert code_in(link) not in str(sent) + server.output()

    stranger.context.clear_cookies()
    stranger.goto(link, wait_until="commit")
    expect(stranger.locator("#refusal")).to_contain_text("this link was used")
    stranger.goto(server.api.CreateSignInLink().url, wait_until="commit")
    expect(sign_out_button(stranger)).to_be_visible()


def test_another_origin_can_link_to_a_page_but_not_post(stranger, server):
    stranger.goto("/cluster")
    paste(stranger, server.token)
    expect(sign_out_button(stranger)).to_be_visible()
    own = http_address(server)
    body = f"""<a href="{own}/cluster">look</a>
        <form method="post" action="{own}/sign-out"><button>act</button></form>"""
    with other_site(body) as port:
        # Another port is the same site, so the cookie is sent. Another name is not.
        for host, status in ("127.0.0.1", 403), ("localhost", 401):
            stranger.goto(f"http://{host}:{port}/")
            with stranger.expect_navigation() as posted:
                stranger.get_by_text("act").click()
            assert posted.value.status == status
        stranger.goto(f"http://localhost:{port}/")
        stranger.get_by_text("look").click()
        expect(sign_out_button(stranger)).to_be_visible()
