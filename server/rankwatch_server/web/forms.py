"""Stands before every request that can change something: it must come from our own pages."""

from http import HTTPStatus

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.errors import InvalidArgument, PermissionDenied
from rankwatch_server.web.dashboard.render import error_page

BODY_BYTES = 64 << 10
READING_METHODS = ("GET", "HEAD")
FOREIGN = (
    "this request did not come from the dashboard's own pages, so nothing was done. "
    "If it did, through a proxy, give the server that address with `--dashboard-url`."
)


def own_forms_only(public_url: str | None) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in READING_METHODS:
            if not _is_own(request, public_url):
                raise PermissionDenied(FOREIGN)
            try:
                await request.post()  # It is kept, so no handler meets these errors.
            except web.HTTPRequestEntityTooLarge:
                message = f"a form may hold {format_bytes(BODY_BYTES)} at most"
                return error_page(request, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
            except (ValueError, LookupError, HttpProcessingError, web.RequestPayloadError):
                raise InvalidArgument("the request's body is not a form") from None
        return await handler(request)

    return guard


def _is_own(request: web.Request, public_url: str | None) -> bool:
    """No page can forge these headers. SameSite is not enough: other ports are the same site."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site in ("same-origin", "none")
    # Browsers send only this one over plain HTTP to another machine.
    if origin := request.headers.get("Origin"):
        host = request.headers.get("Host")
        direct = f"{request.scheme}://{host}"
        return origin in (direct, f"https://{host}", public_url)
    return "Cookie" not in request.headers
