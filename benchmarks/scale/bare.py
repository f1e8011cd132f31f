"""The baseline: a grpc.aio server that parses the agents' streams and keeps nothing."""

import contextlib
import resource
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2_grpc

from benchmarks import ROOT
from rankwatch_protos.v1 import agent_pb2_grpc
from rankwatch_protos.v1.agent_pb2 import LinkRequest, LinkResponse
from rankwatch_server.api.listen import OPTIONS


class Parser(agent_pb2_grpc.AgentServiceServicer):
    async def Link(
        self, request_iterator: AsyncIterator[LinkRequest], context: object
    ) -> AsyncIterator[LinkResponse]:
        """An agent waits for the answers to its hello and its events, so those are given."""
        async for request in request_iterator:
            if not request.HasField("sample"):
                events = request.events.events
                yield LinkResponse(acknowledged_sequence=events[-1].sequence if events else 0)


@contextlib.contextmanager
def bare_server() -> Iterator[tuple[int, str]]:
    """Gives its pid and its address."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.pid, f"127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


async def _serve() -> None:
    server = grpc.aio.server(options=OPTIONS)
    agent_pb2_grpc.add_AgentServiceServicer_to_server(Parser(), server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(_serve())
