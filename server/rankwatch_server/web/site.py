"""The HTTP app, behind the same tokens and TLS as gRPC."""

import contextlib
import ipaddress
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client.exposition import gzip_accepted

from rankwatch_protos.channels import join_address
from rankwatch_server.access.tls import ServerTls
from rankwatch_server.access.tokens import Tokens
from rankwatch_server.home import write_private
from rankwatch_server.web.calls import Services
from rankwatch_server.web.dashboard.render import error_pages
from rankwatch_server.web.dashboard.routes import add_dashboard
from rankwatch_server.web.door import Door
from rankwatch_server.web.forms import BODY_BYTES, own_forms_only
from rankwatch_server.web.headers import add_headers
from rankwatch_server.web.links import Origin
from rankwatch_server.web.metrics.scraper import Scraper
from rankwatch_server.web.port import open_port

log = logging.getLogger(__name__)

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Site:
    def __init__(
        self,
        tokens: Tokens,
        tls: ServerTls | None,
        scraper: Scraper,
        services: Services,
        public_url: str | None = None,
    ) -> None:
        self._tls = tls
        door = Door(tokens, services)
        self.sign_ins = door.sign_ins
        self.origin = Origin(public_url, "https" if tls else "http")
        middlewares = door.admit, error_pages, own_forms_only(public_url)
        self.app = web.Application(middlewares=middlewares, client_max_size=BODY_BYTES)
        self.app.on_response_prepare.append(add_headers)
        door.add_routes(self.app.router)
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
                self.origin.host, self.origin.port = self._own_name(ip), listener.getsockname()[1]
                address = join_address(LOOPBACK_FOR.get(ip, ip), self.origin.port)
                url = f"{self.origin.scheme}://{address}"
                log.info(
                    "the dashboard is at %s; `rankwatch dashboard` signs in", self.origin.url()
                )
                log.info("metrics are at %s/metrics", url)
                # A full disk must not keep the server from answering.
                with contextlib.suppress(OSError):
                    write_private(home / "http_address", f"{url}\n".encode())
                yield
            finally:
                await runner.cleanup()

    def _own_name(self, ip: str) -> str:
        """Under TLS a browser must use a name from the certificate."""
        is_public = not ipaddress.ip_address(ip).is_loopback
        name = self._tls.public_name() if self._tls and is_public else None
        return name or LOOPBACK_FOR.get(ip, ip)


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
    """aiohttp logs a traceback for whatever is not HTTP, and for a reader that hangs up."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | ConnectionError)


log.addFilter(_is_our_fault)
