import contextlib

import pytest

from rankwatch_agent.spool import Spool
from tests.agent.conftest import stage
from tests.namespaces.containers import Container

__all__ = ["stage"]


@pytest.fixture
def session_dir(tmp_path):
    """It exists only in the containers."""
    (tmp_path / "ray").mkdir()
    return tmp_path / "ray" / f"session_{tmp_path.name[-12:]}"


@pytest.fixture
def pair(stage, session_dir):
    return Container(stage, session_dir, "aa"), Container(stage, session_dir, "bb", shm_mib=16)


@pytest.fixture
def spool(tmp_path):
    with contextlib.closing(Spool(tmp_path / "spool.db")) as spool:
        yield spool
