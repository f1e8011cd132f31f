import contextlib
import stat

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.server.harness import METHODS, SCRIPT, Api, TunedServer, refused, refused_start

SERVICES = {method.containing_service.full_name for method in METHODS.values()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_token_and_the_database_are_private(server):
    assert len(server.token) >= 43
    assert server.token not in server.output()
    for name in ("token", "rankwatch.db", "rankwatch.db-wal"):
        assert mode(server.home / name) == 0o600
    for name in ("uploads", "launches"):
        assert mode(server.home / name) == 0o700


@pytest.mark.parametrize("name", METHODS)
def test_every_rpc_refuses_a_missing_or_wrong_token(server, name):
    token = server.token
    for header in (
        None,
        "Bearer",
        token,
        f"Basic {token}",
        f"Bearer {token[:-1]}",
        f"Bearer {token}x",
    ):
        with (
            contextlib.closing(Api(server.address, header)) as api,
            refused("UNAUTHENTICATED", "rankwatch token"),
        ):
            reply = getattr(api, name)()
            if METHODS[name].server_streaming:
                next(reply)


def test_a_refused_launch_does_nothing(server, jobs_api):
    with contextlib.closing(Api(server.address, "Bearer wrong")) as api, refused("UNAUTHENTICATED"):
        api.CreateJob(spec=SCRIPT)
    assert not server.api.ListJobs().jobs
    assert not jobs_api.submissions


def test_the_scheme_may_be_in_any_letter_case(server):
    with contextlib.closing(Api(server.address, f"bearer {server.token}")) as api:
        assert not api.ListRuns().runs


def test_health_needs_no_token(api):
    stub = health_pb2_grpc.HealthStub(api.channel)
    for service in ("", *SERVICES):
        reply = stub.Check(health_pb2.HealthCheckRequest(service=service), timeout=30)
        assert reply.status == reply.SERVING


def test_reflection_needs_no_token_and_lists_no_unguarded_service(api):
    stub = reflection_pb2_grpc.ServerReflectionStub(api.channel)
    requests = [reflection_pb2.ServerReflectionRequest(list_services="")]
    requests += [reflection_pb2.ServerReflectionRequest(file_containing_symbol=s) for s in SERVICES]
    listing, *files = stub.ServerReflectionInfo(iter(requests), timeout=30)
    names = {service.name for service in listing.list_services_response.service}
    assert {name for name in names if not name.startswith("grpc.")} == SERVICES
    assert [bool(f.file_descriptor_response.file_descriptor_proto) for f in files] == [True] * 6


def test_a_token_that_the_user_wrote_is_kept_and_made_private(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfchosen-token\r\n")
    (tmp_path / "token").chmod(0o644)

    class ServerWithChosenToken(TunedServer):
        token = "chosen-token"

    with ServerWithChosenToken(tmp_path) as server:
        assert not server.api.ListJobs().jobs
    assert mode(tmp_path / "token") == 0o600


def test_a_token_that_no_header_can_carry_is_refused(tmp_path):
    (tmp_path / "token").write_text("two\nlines\n")
    assert str(tmp_path / "token") in refused_start(tmp_path)
