"""A real server with Ray's stand-ins and scripted GPU nodes, for the Cluster and Node pages."""

import contextlib
import html
import re
import threading
from unittest import mock

from rankwatch_protos.v1 import process_pb2
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from tests.dashboard import visiting
from tests.dashboard.browsing import read
from tests.server.harness import TunedServer
from tests.support.gcs import Gcs, ray_id
from tests.support.gpus import gpu_node
from tests.support.jobs_api import JobsApi
from tests.support.scripted_agent import GIB, ScriptedAgent
from tests.support.waiting import wait_for


@contextlib.contextmanager
def serving(home, *more_arguments, **constants):
    """The server has its stand-ins as `ray` and `gcs`."""
    with JobsApi() as ray, Gcs() as gcs:
        arguments = ["--ray-gcs-address", gcs.address, *more_arguments]
        with TunedServer(home, ray.address, arguments, GCS_POLL_SECONDS=0.1, **constants) as server:
            server.ray, server.gcs = ray, gcs
            yield server


def gpu_agent(server, name, gpus=2):
    """Not yet connected. Ray lists its node, which is its `host`."""
    agent, made = ScriptedAgent(server, name), gpu_node(gpus, name)
    agent.ray_node_id = agent.sample.ray_nodes[0].id = ray_id(name)
    agent.sample.nvml_state = made.nvml_state
    agent.sample.gpus.extend(made.gpus)
    agent.sample.shm.free_bytes = 7 * GIB
    agent.host = server.gcs.add_node(name, CPU=8, GPU=gpus, memory=16 * GIB)
    return agent


@contextlib.contextmanager
def changing(agent):
    """Gives a sample to change, and ends once the server has it."""
    sample = type(agent.sample).FromString(agent.sample.SerializeToString())
    yield sample
    agent.sample = sample
    agent.send_sample()
    agent.send(AgentEvent())


@contextlib.contextmanager
def held(stand_in, method):
    """Calls of the method wait until the block ends. Gives an event that the first one sets."""
    reached, released, real = threading.Event(), threading.Event(), getattr(stand_in, method)

    def waiting(*arguments):
        reached.set()
        released.wait()
        return real(*arguments)

    with mock.patch.object(stand_in, method, waiting):
        try:
            yield reached
        finally:
            released.set()


def post(server, path, token=None, **form):
    """The status and the HTML of the page that it leads to."""
    headers = {"Authorization": f"Bearer {token or server.token}", "Accept": "text/html"}
    response = visiting.post(server, path, headers, **form)
    if response.status != 303:
        return response.status, response.text
    return 200, read(server, response.headers["Location"].partition("#")[0], token)


def add_rank(sample, subject):
    return sample.processes.add(
        pid=subject.pid,
        role=process_pb2.PROCESS_ROLE_WORKER,
        name="ray::RayTrainWorker",
        rss_bytes=3 * GIB,
        cpu_cores=1.02,
    )


def overview_when(server, condition, **filters):
    return wait_for(lambda: condition(o := server.api.GetClusterOverview(**filters)) and o)


def section(page, name):
    """The HTML of the section with this id."""
    return re.search(rf'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())
