"""DashboardService, which is here and not in `api` since it must know the pages' addresses."""

import ipaddress
import re
from dataclasses import dataclass

from rankwatch_protos.channels import join_address
from rankwatch_protos.v1 import dashboard_pb2 as pb
from rankwatch_protos.v1.dashboard_pb2_grpc import DashboardServiceServicer
from rankwatch_server.access.sign_ins import SignIns
from rankwatch_server.api.gate import caller
from rankwatch_server.errors import InvalidArgument
from rankwatch_server.queries.references import resolve
from rankwatch_server.store.database import Database
from rankwatch_server.web.dashboard import urls

HOST_NAME = re.compile(r"[A-Za-z0-9._-]{1,255}")


@dataclass
class Origin:
    """Where a browser finds the dashboard. The host and the port are set when it listens."""

    public_url: str | None
    scheme: str
    host: str = ""
    port: int = 0

    def url(self, host: str = "") -> str:
        """`host` is how the asker reaches the server, which may have many names."""
        return self.public_url or f"{self.scheme}://{join_address(host or self.host, self.port)}"


class DashboardService(DashboardServiceServicer):
    def __init__(self, db: Database, sign_ins: SignIns, origin: Origin) -> None:
        self._db = db
        self._sign_ins = sign_ins
        self._origin = origin

    async def GetDashboardLink(
        self, request: pb.GetDashboardLinkRequest, context: object
    ) -> pb.DashboardLink:
        attempt = request.attempt if request.HasField("attempt") else None
        if attempt is not None and not (attempt >= 1 and request.run_id):
            raise InvalidArgument("attempt: must be 1 or more, and needs a run")
        origin = self._origin.url(_checked(request.host))
        return pb.DashboardLink(url=origin + await self._page(request.run_id, attempt))

    async def CreateSignInLink(
        self, request: pb.CreateSignInLinkRequest, context: object
    ) -> pb.DashboardLink:
        origin = self._origin.url(_checked(request.host))
        page = await self._page(request.run_id, None)
        code, end = self._sign_ins.new_code(caller())
        # A browser sends a fragment to no server, proxy or log. The page's script posts it.
        return pb.DashboardLink(url=f"{origin}{urls.sign_in(page)}#code={code}", expire_time=end)

    async def _page(self, reference: str, attempt: int | None) -> str:
        """By the whole id, since a name or a prefix may come to mean another."""
        if not reference:
            return urls.runs()
        target = await self._db.read(lambda db: resolve(db, reference))
        named = target.require_job() if target.names_job else target.require_run()
        return urls.run(named.id, attempt=attempt)


def _checked(host: str) -> str:
    if host and not (HOST_NAME.fullmatch(host) or _is_ip(host)):
        raise InvalidArgument("host: must be a host's name or IP, with no port")
    return host


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return "%" not in host
