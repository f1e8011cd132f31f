"""Gathers the pages' routes."""

from pathlib import Path

from aiohttp import web

STATIC = "/static"
PAGES: tuple[web.RouteTableDef, ...] = ()


def add_dashboard(app: web.Application) -> None:
    for routes in PAGES:
        app.add_routes(routes)
    app.router.add_static(STATIC, Path(__file__).with_name("static"))
