import sys
import sysconfig
from pathlib import Path

import pytest

from tests.compat.environments import ROOT, Environment, run
from tests.local.conftest import isolated

__all__ = ["isolated"]


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = ["build", "--target", "wheel", "--directory", folder]
    run(sys.executable, "-m", "hatchling", *build, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """The wheel, in an environment that borrows our dependencies, the newest Ray among them."""
    environment = Environment.make(tmp_path_factory.mktemp("installed"))
    environment.install("--no-deps", "--no-index", wheel)
    environment.borrow(sysconfig.get_path("purelib"))
    where = run(environment.python, "-c", "import rankwatch_hook as h; print(h.__file__)")
    assert Path(where).is_relative_to(environment.packages)
    return environment
