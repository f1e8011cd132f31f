"""The HTTP app, behind the same tokens and TLS as gRPC."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware
from prometheus_client.exposition import gzip_accepted

from rankwatch_protos.channels import join_address
from rankwatch_server.access.roles import READERS
from rankwatch_server.access.tls import ServerTls
from rankwatch_server.access.tokens import Tokens
from rankwatch_server.errors import PermissionDenied, Unauthenticated
from rankwatch_server.home import write_private
from rankwatch_server.web.calls import Calls, Services, sign_calls
from rankwatch_server.web.dashboard.render import error_pages
from rankwatch_server.web.dashboard.routes import add_dashboard
from rankwatch_server.web.headers import add_headers
from rankwatch_server.web.metrics.scraper import Scraper
from rankwatch_server.web.port import open_port

log = logging.getLogger(__name__)

# Probes carry no token. Any other path, one added later too, takes a reader's.
OPEN_PATHS = ("/healthz",)
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Site:
    def __init__(
        self, tokens: Tokens, tls: ServerTls | None, scraper: Scraper, services: Services
    ) -> None:
        self._tls = tls
        self.app = web.Application(middlewares=[_gate(tokens, services), error_pages])
        self.app.on_response_prepare.append(add_headers)
        add_dashboard(self.app)
        self.app.router.add_get("/healthz", _healthz)
        self.app.router.add_get("/metrics", _metrics(scraper.cluster))
        self.app.router.add_get("/metrics/gpus", _metrics(scraper.gpus))

    @contextlib.asynccontextmanager
    async def serving(
        self, home: Path, ip: str, grpc_address: str, port: int | None
    ) -> AsyncIterator[None]:
        """Raises StartupError if `port` can't be had."""
        with open_port(ip, int(grpc_address.rpartition(":")[2]), port) as listener:
            runner = web.AppRunner(self.app, access_log=None, logger=log, shutdown_timeout=0.5)
            await runner.setup()
            try:
                context = self._tls.ssl_context() if self._tls else None
                await web.SockSite(runner, listener, ssl_context=context).start()
                address = join_address(LOOPBACK_FOR.get(ip, ip), listener.getsockname()[1])
                url = f"{'https' if context else 'http'}://{address}"
                log.info("metrics are at %s/metrics", url)
                # A full disk must not keep the server from answering.
                with contextlib.suppress(OSError):
                    write_private(home / "http_address", f"{url}\n".encode())
                yield
            finally:
                await runner.cleanup()


def _gate(tokens: Tokens, services: Services) -> Middleware:
    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path not in OPEN_PATHS:
                token = tokens.check(request.headers.get("Authorization", ""), READERS)
                sign_calls(request, Calls(services, token))
        except Unauthenticated as error:
            challenge = {"WWW-Authenticate": "Bearer"}
            return web.Response(status=401, text=f"{error}\n", headers=challenge)
        except PermissionDenied as error:
            return web.Response(status=403, text=f"{error}\n")
        return await handler(request)

    return gate


async def _healthz(request: web.Request) -> web.Response:
    """Says only that the event loop turns. A restart would cure neither Ray nor a full disk."""
    return web.Response(text="ok\n")


def _metrics(scrape: Callable[..., Awaitable[bytes]]) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        zipped = gzip_accepted(request.headers.get("Accept-Encoding", ""))
        headers = {"Content-Type": METRICS_TYPE, **({"Content-Encoding": "gzip"} if zipped else {})}
        return web.Response(body=await scrape(zipped=zipped), headers=headers)

    return handler


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for whatever is not HTTP, such as a gRPC call to this port."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log.addFilter(_is_our_fault)
