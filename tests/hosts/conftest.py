import pytest

from tests.hosts.rig import running_rig


@pytest.fixture(scope="package")
def rig():
    with running_rig() as running:
        yield running
        for host in running.hosts:
            assert "Traceback" not in host.output("agent"), host.output("agent")
        assert "Traceback" not in running.watch.output("server"), running.watch.output("server")
