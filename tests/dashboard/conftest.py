"""Each file has a server of its own, and all share one browser."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browsing import chromium, tab
from tests.server.conftest import agents, api, jobs_api, own_jobs_api, own_server, server

__all__ = ["agents", "api", "jobs_api", "own_jobs_api", "own_server", "server"]

expect.set_options(timeout=30_000)


# Not for the session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, server):
    """A tab whose requests carry the admin's token."""
    with tab(browser, server, server.token) as opened:
        yield opened
