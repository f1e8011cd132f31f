import uuid

import pytest

from tests.agent.conftest import stage
from tests.outside.replay import Session
from tests.server.harness import TunedServer
from tests.support.jobs_api import JobsApi
from tests.support.scripted_agent import ScriptedAgent

__all__ = ["stage"]


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with JobsApi() as ray, TunedServer(tmp_path_factory.mktemp("home"), ray.address) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path, f"session_{uuid.uuid4().hex[:12]}")


@pytest.fixture
def link(server, session):
    """Carries events to the real server."""
    with ScriptedAgent(server, "node-a", session_id=session.path.name) as agent:
        yield agent
