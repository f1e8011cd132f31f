"""A job's pip packages, from a wheel in its folder so that no index is asked."""

import zipfile

import pytest

from rankwatch import Cause, JobState

# Ray copies the whole environment for each job, which takes minutes.
pytestmark = [pytest.mark.ray, pytest.mark.compat]

WHEEL = "tiny-1.0-py3-none-any.whl"
FILES = {
    "tiny.py": "VALUE = 'installed by pip'\n",
    "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
    "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tiny-1.0.dist-info/RECORD": "",
}


@pytest.fixture
def script(tmp_path):
    with zipfile.ZipFile(tmp_path / WHEEL, "w") as wheel:
        for name, text in FILES.items():
            wheel.writestr(name, text)
    (tmp_path / "uses_tiny.py").write_text("import tiny\nprint(tiny.VALUE)\n")
    return tmp_path / "uses_tiny.py"


def test_a_package_is_installed_or_the_failure_says_which_is_not(cluster, script):
    wheel = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/" + WHEEL
    good = cluster.client.submit(script, pip=["--no-index", wheel])
    bad = cluster.client.submit(script, pip=["--no-index", "no-such-package"])

    assert cluster.wait(good).state is JobState.SUCCEEDED
    assert "installed by pip" in cluster.log(good)
    assert cluster.wait(bad).state is JobState.FAILED
    (failure,) = cluster.client.list_failures(bad.id)
    assert failure.cause is Cause.ENVIRONMENT
    assert "no-such-package" in "".join(evidence.text for evidence in failure.evidence)
