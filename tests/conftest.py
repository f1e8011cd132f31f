"""Puts the tests in two lanes, which `make test` runs side by side.

An agent sees every Ray on the machine, real or staged. Tests that have either share one lane.
Those with a make target of their own run only when `-m` names their marker.
"""

from pathlib import Path

import pytest

WITH_RAY_OR_AN_AGENT = (
    "access/test_agent.py",
    "agent",
    "deploy/test_privileges.py",
    "deploy/test_slurm.py",
    "doctor/test_command.py",
    "doctor/test_inspection.py",
    "faults/test_chaos.py",
    "guard/test_agent.py",
    "local",
    "namespaces",
    "outside",
    "progress",
    "recovery/test_steering.py",
    "server/test_gpu_agent.py",
    "stacks",
)
OWN_TARGETS = ("browser", "cluster", "compat")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
    unasked = [marker for marker in OWN_TARGETS if marker not in config.option.markexpr]
    left_out = [item for item in items if any(map(item.get_closest_marker, unasked))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
    places = [Path(__file__).parent / name for name in WITH_RAY_OR_AN_AGENT]
    for item in items:
        shares = item.get_closest_marker("ray") or any(map(item.path.is_relative_to, places))
        item.add_marker(pytest.mark.xdist_group("machine" if shares else "rest"))
