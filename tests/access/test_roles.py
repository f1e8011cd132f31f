"""Who may call what, for every RPC that reflection shows."""

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from rankwatch.cli.tables import jobs_table
from rankwatch_protos.v1.token_pb2 import ROLE_ADMIN
from rankwatch_server.access.roles import MAY_CALL
from tests.server.harness import TunedServer, refused
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun

# Written apart from the server's table. What is not named must be a query that any user may ask.
ALLOWED = {
    "Link": {"agent", "admin"},
    "CreateSignInLink": {"viewer", "submitter", "admin"},
    **dict.fromkeys(
        ["UploadWorkingDir", "CreateJob", "StopJob", "CheckCluster", "TakeProfile"],
        frozenset({"submitter", "admin"}),
    ),
    **dict.fromkeys(
        ["AddQuarantine", "RemoveQuarantine", "CreateToken", "ListTokens", "RevokeToken"],
        frozenset({"admin"}),
    ),
}
QUERIES = ("Get", "List", "Watch", "Plan", "Export", "StreamLog")
REFUSALS = {"PERMISSION_DENIED", "UNAUTHENTICATED"}


def reflected(channel):
    def ask(**fields):
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        request = reflection_pb2.ServerReflectionRequest(**fields)
        return next(stub.ServerReflectionInfo(iter([request]), timeout=30))

    for listed in ask(list_services="").list_services_response.service:
        files = ask(file_containing_symbol=listed.name).file_descriptor_response
        file = FileDescriptorProto.FromString(files.file_descriptor_proto[0])
        for service in file.service if not listed.name.startswith("grpc.") else ():
            yield from (f"/{listed.name}/{method.name}" for method in service.method)


def status_of(channel, path, token):
    """On the wire every kind of RPC is a stream, and no bytes are an empty request."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    call = channel.stream_stream(path)(iter([b""]), metadata=metadata, timeout=30)
    try:
        next(call, None)
    except grpc.RpcError as error:
        return error.code().name
    call.cancel()
    return "OK"


def test_every_rpc_with_every_role(server, holder):
    tokens = {role: holder(role, role).token for role in ("viewer", "submitter", "admin", "agent")}
    revoked = holder("gone", "admin").token
    server.api.RevokeToken(name="gone")
    channel = server.api.channel
    paths = list(reflected(channel))
    assert {path.removeprefix("/rankwatch.v1.") for path in paths} == set(MAY_CALL)
    for path in paths:
        name = path.rpartition("/")[2]
        assert name in ALLOWED or name.startswith(QUERIES), f"who may call {name}?"
        statuses = {role: status_of(channel, path, token) for role, token in tokens.items()}
        admitted = {role for role, status in statuses.items() if status not in REFUSALS}
        assert admitted == ALLOWED.get(name, {"viewer", "submitter", "admin"}), path
        assert not {"UNAUTHENTICATED", "INTERNAL", "UNIMPLEMENTED"} & set(statuses.values()), path
        for token in (None, "wrong", revoked):
            assert status_of(channel, path, token) == "UNAUTHENTICATED", path


def test_an_rpc_that_the_table_lacks_is_refused(tmp_path):
    table = {"JobService/ListJobs": [ROLE_ADMIN]}
    with TunedServer(tmp_path, MAY_CALL=table) as server:
        assert not server.api.ListJobs().jobs
        with refused("PERMISSION_DENIED", "no role"):
            server.api.ListRuns()


@pytest.fixture(scope="module")
def people(holder):
    return holder("alice", "submitter").api, holder("bob", "submitter").api


def test_a_submitter_stops_and_profiles_only_its_own_jobs(server, people):
    alice, bob = people
    job = alice.launch(name="hers")
    assert job.created_by == "alice"
    with ScriptedAgent(server, "runs-hers") as agent:
        run, lone = ScriptedRun([agent], job_id=job.id).start(), ScriptedRun([agent]).start()
        for reference in (job.id, "hers", run.id):
            with refused("PERMISSION_DENIED", "'alice' or an admin"):
                bob.StopJob(job_id=reference)
            with refused("PERMISSION_DENIED", "'alice' or an admin"):
                bob.TakeProfile(run_id=reference, seconds=1)
        with refused("PERMISSION_DENIED", "takes an admin"):
            alice.TakeProfile(run_id=lone.id, seconds=1)
        assert not any(command.HasField("observe") for command in agent.commands)
        agent.command_error = "the agent was asked"
        with refused("FAILED_PRECONDITION", agent.command_error):
            alice.TakeProfile(run_id=run.id, seconds=1)
        agent.command_error = ""
        assert bob.GetJob(job_id=job.id).stopped_by == ""
        assert alice.StopJob(job_id="hers").stopped_by == "alice"


def test_an_admin_stops_any_job_and_the_first_to_ask_is_kept(server, people):
    alice, _ = people
    job = alice.launch()
    server.api.StopJob(job_id=job.id)
    alice.StopJob(job_id=job.id)
    stored = alice.GetJob(job_id=job.id)
    assert (stored.created_by, stored.stopped_by) == ("alice", "local")
    with server.client() as client:
        heading, row = jobs_table([client.get_job(job.id)]).splitlines()
    assert "BY     STOPPED BY" in heading
    assert "alice  local" in row


def test_a_request_id_does_not_return_anothers_job(people):
    alice, bob = people
    assert alice.launch("nightly").id == alice.launch("nightly").id
    with refused("ALREADY_EXISTS", "new request id"):
        bob.launch("nightly")


def test_quarantines_and_releases_say_who_asked(server, holder):
    with ScriptedAgent(server, "sick"):
        added = holder("olga", "admin").api.AddQuarantine(node_id="sick", force=True)
        assert added.created_by == "olga"
        server.api.RemoveQuarantine(node_id="sick")
    assert [a.requested_by for a in server.api.ListActions().actions] == ["local", "olga"]
