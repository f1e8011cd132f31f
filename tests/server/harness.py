"""The real server with shorter clocks, and its RPCs called with no SDK in between."""

import contextlib
import io
import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from rankwatch_protos.channels import Endpoint
from rankwatch_protos.v1 import (
    agent_pb2,
    dashboard_pb2,
    job_pb2,
    node_service_pb2,
    run_service_pb2,
    token_pb2,
)
from tests.support.daemons import Server, free_port, run_cli, variables_for
from tests.support.waiting import wait_for

METHODS = {
    method.name: method
    for module in (agent_pb2, dashboard_pb2, job_pb2, node_service_pb2, run_service_pb2, token_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
QUICK_POLLS = {
    "TICK_SECONDS": 0.05,
    "WATCH_SECONDS": 0.1,
    "POLL_SECONDS": 0.1,
    "RAY_CHECK_SECONDS": 0.1,
    "FOLLOW_SECONDS": 0.05,
    "PATIENCE_SECONDS": 0.5,
}
# A test that counts the commands to an agent must not meet a copying of logs.
NO_COPIES = {"ROUND_SECONDS": 3600}
QUICK_SILENCE = {"STALE_SECONDS": 0.8, "LOST_SECONDS": 1.6}
SCRIPT = {"script": {"path": "/jobs/train.py"}}


class Api:
    """`api.ListRuns(page_size=2)` calls that RPC. One that takes a stream takes a list of dicts."""

    def __init__(self, address, authorization):
        self.channel = grpc.insecure_channel(address, Endpoint(address, None).options)
        self._metadata = [("authorization", authorization)] if authorization is not None else []

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)
        method = METHODS[name]
        request_type = GetMessageClass(method.input_type)
        sides = method.client_streaming, method.server_streaming
        stub = getattr(self.channel, "_".join("stream" if side else "unary" for side in sides))(
            f"/{method.containing_service.full_name}/{name}",
            request_type.SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )

        def call(requests=(), /, **fields):
            stream = (request_type(**request) for request in requests)
            request = stream if method.client_streaming else request_type(**fields)
            return stub(request, metadata=self._metadata, timeout=30, wait_for_ready=True)

        return call

    def launch(self, request_id="", **spec):
        spec = spec if {"script", "function"} & set(spec) else {**SCRIPT, **spec}
        return self.CreateJob(spec=spec, request_id=request_id)

    def upload(self, data):
        step = 1 << 20
        return self.UploadWorkingDir(
            {"chunk": data[i : i + step]} for i in range(0, len(data), step)
        )

    def settled_job(self, job_id):
        return wait_for(lambda: (job := self.GetJob(job_id=job_id)).settled and job, what=job_id)

    def settled_run(self, run_id):
        return wait_for(lambda: (run := self.GetRun(run_id=run_id)).settled and run, what=run_id)

    def close(self):
        self.channel.close()


class TunedServer(Server):
    def __init__(self, home, ray_address=None, arguments=(), env=None, **constants):
        tuning = {"TUNED_CONSTANTS": json.dumps({**QUICK_POLLS, **NO_COPIES, **constants})}
        no_ray_token = {"RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": str(home / "no-ray-token")}
        super().__init__(home, ray_address, arguments, {**tuning, **no_ray_token, **(env or {})})
        self.api = None

    def start(self):
        self.home.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("tuned_server.py"), *self.arguments],
                env=variables_for(self.home, **self.env),
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.wait_for_line("listening on")
        self.api = Api(self.address, f"Bearer {self.token}")
        return self

    def end(self, number=signal.SIGTERM):
        try:
            return super().end(number)
        finally:
            self.api.close()

    def crash_and_restart(self):
        self.end(signal.SIGKILL)
        return self.start().api


def refused_start(home, listen=None):
    """Runs a server that must not start, and returns what it said."""
    listen = listen or f"127.0.0.1:{free_port()}"
    nowhere = f"http://127.0.0.1:{free_port()}"
    result = run_cli(home, "server", "--listen", listen, "--ray-address", nowhere, timeout=20)
    assert "Traceback" not in result.stderr
    assert result.returncode > 0
    return result.stderr


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    for word in words:
        assert word in caught.value.details()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return buffer.getvalue()


def items(response):
    """What a List's reply holds."""
    return list(getattr(response, response.DESCRIPTOR.fields_by_number[1].name))


def ids(response):
    return [item.id for item in items(response)]


def history(api):
    """Every event so far."""
    call = api.WatchEvents()
    latest, events = next(call).sequence, []
    call.cancel()
    call = api.WatchEvents(after_sequence=0)
    for batch in call:
        events += batch.events
        if batch.sequence >= latest:
            break
    call.cancel()
    return events
