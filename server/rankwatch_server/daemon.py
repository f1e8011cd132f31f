"""Puts the server together and runs it."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import grpc
import uvloop
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rankwatch_protos.v1 import (
    agent_pb2_grpc,
    dashboard_pb2_grpc,
    job_pb2_grpc,
    node_service_pb2_grpc,
    run_service_pb2_grpc,
    token_pb2_grpc,
)
from rankwatch_server.access.tls import ServerTls
from rankwatch_server.access.tokens import Tokens
from rankwatch_server.api import listen
from rankwatch_server.api.gate import Gate
from rankwatch_server.api.jobs import JobService
from rankwatch_server.api.nodes import AgentService, NodeService
from rankwatch_server.api.reflection import pool_for
from rankwatch_server.api.runs import RunService
from rankwatch_server.api.tokens import TokenService
from rankwatch_server.doctor.rounds import Doctor
from rankwatch_server.errors import ApiError, StartupError
from rankwatch_server.garbage import collect_garbage, spare_what_lives
from rankwatch_server.gcs.watcher import ClusterWatcher, GcsSource
from rankwatch_server.home import hold_home, publish_address
from rankwatch_server.launch.launcher import Launcher
from rankwatch_server.launch.preflight import Preflight
from rankwatch_server.launch.ray_api import RayApi, ray_token
from rankwatch_server.links import Links
from rankwatch_server.logs.keeper import LogKeeper
from rankwatch_server.logs.reader import LogReader
from rankwatch_server.recovery.keeper import Keeper, QuarantinePolicy
from rankwatch_server.recovery.recoverer import Recoverer
from rankwatch_server.retention import Pruner, Retention
from rankwatch_server.stacks.taker import StackTaker
from rankwatch_server.store.database import Database, unreadable
from rankwatch_server.tracking.tracker import Tracker
from rankwatch_server.web.calls import Services
from rankwatch_server.web.links import DashboardService
from rankwatch_server.web.metrics.scraper import Scraper
from rankwatch_server.web.site import Site
from rankwatch_server.webhook.notifier import Notifier, forget_webhook

__all__ = [
    "QuarantinePolicy",
    "Retention",
    "ServerTls",
    "Settings",
    "StartupError",
    "check_start",
    "run",
]

log = logging.getLogger(__name__)

SERVICES = [
    f"rankwatch.v1.{name}Service" for name in ("Agent", "Dashboard", "Job", "Node", "Run", "Token")
]
DRAIN_SECONDS = 0.5


@dataclass(frozen=True)
class Settings:
    home: Path
    host: str
    port: int
    insecure: bool
    ray_address: str
    job_env: Mapping[str, str]
    webhook: str | None = field(default=None, repr=False)
    gcs_address: str | None = None
    nodes_may_join: bool = False
    quarantine: QuarantinePolicy = field(default_factory=QuarantinePolicy)
    retention: Retention = field(default_factory=Retention)
    tls: ServerTls | None = None
    http_port: int | None = None
    dashboard_url: str | None = None


def check_start(
    home: Path, host: str, port: int, *, insecure: bool, tls: ServerTls | None = None
) -> str:
    """Raises StartupError if a server could not start so. Changes nothing, and returns the IP."""
    # The lock goes first, since a second server on one home also finds its port taken.
    if os.path.exists(home):
        with hold_home(home):
            pass
    return listen.check_address(host, port, insecure=insecure, tls=tls)


def run(settings: Settings) -> None:
    """Serves until SIGINT or SIGTERM. Raises StartupError if it can't start."""
    home = settings.home
    ip = check_start(
        home, settings.host, settings.port, insecure=settings.insecure, tls=settings.tls
    )
    with hold_home(home):
        with _writing_to(home):
            tokens = Tokens(home)
        with contextlib.closing(Database(home / "rankwatch.db")) as db:
            _allow_all_files()
            spare_what_lives()
            # The database's threads wait this long for a busy event loop, at each row.
            sys.setswitchinterval(0.001)
            uvloop.run(_serve(settings, ip, tokens, db))


def _allow_all_files() -> None:
    """Each agent takes one, and the usual soft limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def _writing_to(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = error.filename2 or error.filename or home
        raise StartupError(
            f"can't use {path}: {error.strerror}. Set RANKWATCH_HOME to another folder."
        ) from error


async def _serve(settings: Settings, ip: str, tokens: Tokens, db: Database) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with aiohttp.ClientSession() as http, contextlib.AsyncExitStack() as stack:
        ray = RayApi(settings.ray_address, http)
        try:
            tracker = Tracker(db)
            links = Links(tracker)
            keeper = Keeper(db.direct, tracker, links, settings.quarantine)
        except DecodeError as error:
            raise unreadable(db.path, error) from error
        cluster = ClusterWatcher(tracker, _gcs_source(settings, ray))
        doctor = Doctor(tracker, links, settings.job_env)
        with _writing_to(settings.home):
            checks = Preflight(cluster, doctor)
            launcher = Launcher(settings.home, db, tracker, links, ray, checks, settings.job_env)
            notifier = _notifier(settings, db)
        gate = Gate(tokens, db)
        server = grpc.aio.server(interceptors=[gate], options=listen.OPTIONS)
        agent_pb2_grpc.add_AgentServiceServicer_to_server(AgentService(links, tracker), server)
        jobs = JobService(db, launcher)
        job_pb2_grpc.add_JobServiceServicer_to_server(jobs, server)
        nodes = NodeService(db, tracker, cluster, doctor, keeper)
        node_service_pb2_grpc.add_NodeServiceServicer_to_server(nodes, server)
        stacks = StackTaker(db, tracker, links)
        runs = RunService(db, tracker, LogReader(db, links, ray), stacks)
        run_service_pb2_grpc.add_RunServiceServicer_to_server(runs, server)
        token_pb2_grpc.add_TokenServiceServicer_to_server(TokenService(tokens), server)
        await _add_standard_services(server)
        scraper = Scraper(db, tracker, links, keeper)
        services = Services(gate, jobs, nodes, runs)
        site = Site(tokens, settings.tls, scraper, services, settings.dashboard_url)
        pages = DashboardService(db, site.sign_ins, site.origin)
        dashboard_pb2_grpc.add_DashboardServiceServicer_to_server(pages, server)
        with _writing_to(settings.home):
            address = listen.bind(server, ip, settings.port, settings.tls, settings.home)
            serving = site.serving(settings.home, ip, address, settings.http_port)
            await stack.enter_async_context(serving)
            publish_address(settings.home, address)
        recoverer = Recoverer(tracker, links, launcher, keeper)
        pruner, tails = Pruner(db, tracker, settings.retention), LogKeeper(db, links, ray)
        parts = tracker, launcher, cluster, stacks, recoverer, pruner, tails, scraper
        works = [part.run() for part in parts]
        tasks = [asyncio.create_task(work) for work in (*works, collect_garbage(), stopping.wait())]
        if notifier is not None:
            tasks.append(asyncio.create_task(notifier.run()))
        await server.start()
        log.info("listening on %s; state is in %s", address, settings.home)
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await server.stop(DRAIN_SECONDS)
        if stopping.is_set():
            with contextlib.suppress(ApiError):
                await tracker.saver.saved()
            await tracker.samples.store_all()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        for task in done:
            task.result()


def _gcs_source(settings: Settings, ray: RayApi) -> GcsSource:
    async def find_address() -> str:
        return settings.gcs_address or await ray.gcs_address()

    return GcsSource(find_address, ray_token, settings.nodes_may_join)


def _notifier(settings: Settings, db: Database) -> Notifier | None:
    if settings.webhook:
        return Notifier(settings.home, db, settings.webhook, settings.dashboard_url)
    forget_webhook(settings.home)
    return None


async def _add_standard_services(server: grpc.aio.Server) -> None:
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in ("", *SERVICES):
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    names = [*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server, pool_for(names))
