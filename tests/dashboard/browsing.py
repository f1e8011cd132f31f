"""Headless Chromium, and a reader of pages that needs no browser."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.web.scraping import get, http_address

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
HTML = '<img src=x onerror="window.injected=1"><script>window.injected=1</script>"\'&amp;'


def find_chromium():
    names = "chromium", "chromium-browser", "google-chrome"
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def chromium():
    if not (program := find_chromium()):
        reason = "needs Chromium on PATH, or its path in CHROMIUM"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def tab(browser, server, token=None, **options):
    """Fails if a script raises, the content policy is broken or a job's HTML runs."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    options = {"viewport": {"width": 1360, "height": 900}, **options}
    context = browser.new_context(
        base_url=http_address(server), extra_http_headers=headers, **options
    )
    with contextlib.closing(context):
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        yield page
        assert not faults
        assert page.evaluate("window.injected") is None


def read(server, path, token=None, status=200):
    """The page's HTML."""
    with get(server, path, token or server.token, Accept="text/html") as response:
        text = response.read().decode()
    assert response.status == status, text + server.output()
    return text
