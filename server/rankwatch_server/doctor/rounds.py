"""Asks the agents, and applies the checks to what they say."""

import asyncio
import contextlib
import logging
import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rankwatch_protos.v1.agent_pb2 import Command, CommandResult
from rankwatch_protos.v1.checkup_pb2 import Checkup
from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.inspection_pb2 import Folder, Inspect, PlaceMarker, RemoveMarker
from rankwatch_protos.v1.job_pb2 import JobSpec
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node, RayNode
from rankwatch_protos.v1.node_service_pb2 import CheckClusterRequest
from rankwatch_server.doctor.checkup import examine
from rankwatch_server.doctor.job import Job, job_to_check, job_to_launch
from rankwatch_server.doctor.survey import Place, Survey, places_of
from rankwatch_server.errors import ApiError, InvalidArgument
from rankwatch_server.links import Links
from rankwatch_server.tracking.tracker import Tracker

log = logging.getLogger(__name__)

# With the marker's time and the replies', a whole check ends within the SDK's 30 s.
THOROUGH_SECONDS = 20.0
QUICK_SECONDS = 3.0
LAUNCH_SECONDS = 1.0
REPLY_SECONDS = 1.0
# Nodes of a large cluster are much alike, and asking all would cost each launch a second of CPU.
LAUNCH_NODES = 64

Visit = tuple[Node, list[RayNode]]


class Doctor:
    def __init__(self, tracker: Tracker, links: Links, job_env: Mapping[str, str]) -> None:
        self._tracker = tracker
        self._links = links
        self._job_env = job_env
        self._removals: set[asyncio.Task[CommandResult]] = set()

    async def check(self, request: CheckClusterRequest) -> Checkup:
        try:
            job = job_to_check(request, self._job_env)
        except ValueError as error:
            raise InvalidArgument(str(error)) from None
        seconds = QUICK_SECONDS if request.quick else THOROUGH_SECONDS
        return examine(await self._survey(job, request.quick, seconds))

    async def before_launch(self, spec: JobSpec) -> list[Finding]:
        """The cheap checks. It never raises, and never holds a launch up for long."""
        try:
            job = job_to_launch(spec, self._job_env)
            return list(examine(await self._survey(job, True, LAUNCH_SECONDS)).findings)
        except Exception:
            log.exception("the checks before a launch failed; the launch goes on")
            return []

    async def _survey(self, job: Job, quick: bool, seconds: float) -> Survey:
        session_id = self._tracker.sessions.answering
        nodes = list(self._tracker.nodes.by_id.values())
        visits, silent = _choose(nodes, session_id)
        watched = [ray for _, rays in visits for ray in rays]
        if job.launching and len(visits) > LAUNCH_NODES:
            visits = visits[:1] + random.sample(visits[1:], LAUNCH_NODES - 1)
        survey = Survey(
            job,
            (),
            quick=quick,
            ray_answers=bool(session_id),
            cluster=self._tracker.cluster if session_id else None,
            watched=watched,
            silent_nodes=silent,
            blind_nodes=[n for n in nodes if n.ray_error and n.state == NODE_STATE_ONLINE],
            gpu_findings={node.id: self._tracker.gpus.findings(node) for node, _ in visits},
        )
        several = len(visits) > 1 or len({ray.ip for ray in watched}) > 1
        request = Inspect(
            session_id=session_id,
            env=job.env_for_agents,
            ask_interpreter=not quick,
            resolve_hostname=job.spans_hosts and (several or survey.has_hosts_unseen),
            storage_path=job.storage_folder,
            limit_seconds=seconds,
        )
        if not (several and request.storage_path and visits[0][1]):
            return replace(survey, places=await self._inspect(visits, request))
        head, token = visits[0], secrets.token_hex(16)
        try:
            folder = await self._place_marker(head, request, token)
            # A job's driver expands "~", and its workers get the result.
            request.storage_path = folder.path or request.storage_path
            request.marker_token = token * folder.has_marker
            places = await self._inspect(visits, request)
        finally:
            removal = Command(remove_marker=RemoveMarker(token=token))
            task = asyncio.create_task(self._ask(head[0], removal, QUICK_SECONDS))
            self._removals.add(task)
            task.add_done_callback(self._removals.discard)
        return replace(survey, places=places, marker=(places[0], folder))

    async def _place_marker(self, head: Visit, request: Inspect, token: str) -> Folder:
        node, (ray, *_) = head
        order = PlaceMarker(
            raylet_pid=ray.pid,
            env=request.env,
            storage_path=request.storage_path,
            token=token,
            limit_seconds=min(request.limit_seconds, QUICK_SECONDS),
        )
        result = await self._ask(node, Command(place_marker=order), order.limit_seconds)
        if result.HasField("folder"):
            return result.folder
        return Folder(write_error=f"{node.hostname}: {result.error or 'its agent left no marker'}")

    async def _inspect(self, visits: Sequence[Visit], request: Inspect) -> list[Place]:
        asked = (self._ask(n, Command(inspect=request), request.limit_seconds) for n, _ in visits)
        places = []
        for (node, rays), result in zip(visits, await asyncio.gather(*asked), strict=True):
            silence = result.error or "its agent sent no inspection"
            seen = result.inspection if result.HasField("inspection") else silence
            places += places_of(node, rays, seen)
        return places

    async def _ask(self, node: Node, command: Command, seconds: float) -> CommandResult:
        with contextlib.suppress(ApiError):
            return await self._links.ask(node.id, command, seconds + REPLY_SECONDS)
        # Without the node's name, so that many such nodes make one line.
        return CommandResult(error="its agent did not answer")


def _choose(nodes: Sequence[Node], session_id: str) -> tuple[list[Visit], list[Node]]:
    """The nodes to ask, the head and its raylet first, and those whose agents are not heard."""
    visits, silent = [], []
    taken: set[str] = set()
    for node in sorted(nodes, key=lambda node: node.hostname):
        rays = [ray for ray in node.ray_nodes if session_id in ("", ray.session_id)]
        if node.state != NODE_STATE_ONLINE:
            silent += [node] * bool(rays)
            continue
        # Two agents on one machine see the same raylets.
        own = [ray for ray in rays if not ray.id or ray.id not in taken]
        taken.update(ray.id for ray in own)
        if own or not (session_id or rays):
            visits.append((node, sorted(own, key=lambda ray: not ray.head)))
    return sorted(visits, key=lambda visit: not any(ray.head for ray in visit[1])), silent
