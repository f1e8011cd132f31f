"""What every response tells a browser not to do."""

from aiohttp import web

POLICY = "; ".join(
    (
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self'",
        "img-src 'self'",
        "connect-src 'self'",
        "form-action 'self'",
        "frame-ancestors 'none'",
        "base-uri 'none'",
    )
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, a browser would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    """For `on_response_prepare`, which also sees errors and streams. A handler's own are kept."""
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    # A browser may keep a static file, but asks whether it changed, so that an upgrade shows.
    response.headers.setdefault("Cache-Control", "no-cache" if is_static(request) else "no-store")


def is_static(request: web.Request) -> bool:
    return isinstance(request.match_info.route.resource, web.StaticResource)
