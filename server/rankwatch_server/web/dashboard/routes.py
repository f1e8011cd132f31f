"""Gathers the pages' routes."""

from pathlib import Path

from aiohttp import web

from rankwatch_server.web.dashboard.errands import add_errands
from rankwatch_server.web.dashboard.pages import (
    cluster,
    logs,
    node,
    profiles,
    quarantines,
    run,
    runs,
    stacks,
    worker,
    workers,
)

STATIC = "/static"
PAGES: tuple[web.RouteTableDef, ...] = (
    runs.routes,
    run.routes,
    workers.routes,
    worker.routes,
    logs.routes,
    stacks.routes,
    profiles.routes,
    cluster.routes,
    node.routes,
    quarantines.routes,
)


def add_dashboard(app: web.Application) -> None:
    add_errands(app)
    for routes in PAGES:
        app.add_routes(routes)
    app.router.add_static(STATIC, Path(__file__).with_name("static"))
