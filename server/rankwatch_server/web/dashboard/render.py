"""Turns a template into a response, and an error into a page."""

import logging
from http import HTTPStatus

import jinja2
from aiohttp import web
from aiohttp.typedefs import Handler
from grpc import StatusCode
from markupsafe import Markup

from rankwatch_protos.clock import now
from rankwatch_protos.wording.text import clean
from rankwatch_server.errors import ApiError
from rankwatch_server.web.calls import calls_of, is_signed
from rankwatch_server.web.dashboard import urls
from rankwatch_server.web.dashboard.filters import FILTERS, UNKNOWN

log = logging.getLogger(__name__)

STATUSES = {
    StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
    StatusCode.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    StatusCode.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    StatusCode.ALREADY_EXISTS: HTTPStatus.CONFLICT,
    StatusCode.FAILED_PRECONDITION: HTTPStatus.CONFLICT,
    StatusCode.RESOURCE_EXHAUSTED: HTTPStatus.SERVICE_UNAVAILABLE,
}
ZIP_FROM_BYTES = 16 << 10
OUR_FAULT = "the server hit a fault of its own; its log has the details"


def _as_text(value: object) -> object:
    """Besides being escaped, text from jobs loses colour codes and marks that reorder a line."""
    return clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(FILTERS)
templates.globals.update(urls=urls, UNKNOWN=UNKNOWN)


def page_text(request: web.Request, template: str, **values: object) -> str:
    calls = calls_of(request) if is_signed(request) else None
    return templates.get_template(template).render(values, request=request, calls=calls, now=now())


def render(
    request: web.Request, template: str, status: int = 200, **values: object
) -> web.Response:
    text = page_text(request, template, **values)
    response = web.Response(text=text, status=status, content_type="text/html")
    if len(text) >= ZIP_FROM_BYTES:
        response.enable_compression()
    return response


@web.middleware
async def error_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return error_page(request, STATUSES[error.code], str(error))
    except web.HTTPNotFound:
        return error_page(request, HTTPStatus.NOT_FOUND, "there is no page at this address")
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        log.exception("a page failed")
        return error_page(request, HTTPStatus.INTERNAL_SERVER_ERROR, OUR_FAULT)


def error_page(request: web.Request, status: HTTPStatus, message: str) -> web.Response:
    is_refused_action = request.method == "POST" and status < HTTPStatus.INTERNAL_SERVER_ERROR
    heading = "Nothing was done" if is_refused_action else status.phrase
    return render(request, "error.html", status, heading=heading, message=message)
