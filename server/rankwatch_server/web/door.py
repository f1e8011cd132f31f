"""Who is asking: the holder of a Bearer token, or a browser that has signed in."""

import re
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from rankwatch_protos.v1.token_pb2 import Token
from rankwatch_server.access import sign_ins
from rankwatch_server.access.roles import READERS
from rankwatch_server.access.tokens import Tokens
from rankwatch_server.errors import ApiError, PermissionDenied, Unauthenticated
from rankwatch_server.web.calls import Calls, Services, sign_calls
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.render import STATUSES, render
from rankwatch_server.web.forms import READING_METHODS
from rankwatch_server.web.headers import is_static

# Probes carry no token. Any other path, one added later too, takes a reader's.
OPEN_PATHS = ("/healthz",)
# Browsers read a backslash as a slash and skip tabs and newlines, and "//" begins another host.
OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]{0,4000}")
REFERRER = re.compile(r"https?://[^/]*")


class Door:
    def __init__(self, tokens: Tokens, services: Services) -> None:
        self.sign_ins = sign_ins.SignIns(tokens)
        self._tokens = tokens
        self._services = services

    def add_routes(self, router: web.UrlDispatcher) -> None:
        router.add_get(urls.SIGN_IN, self._show_form)
        router.add_post(urls.SIGN_IN, self._sign_in)
        router.add_post(urls.SIGN_OUT, self._sign_out)

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_open(request):
            try:
                sign_calls(request, Calls(self._services, self._caller(request)))
            except (Unauthenticated, PermissionDenied) as error:
                expected = not (_has_bearer(request) or self._cookie(request))
                return _refuse(request, error, _page_asked_for(request), quietly=expected)
        return await handler(request)

    def _caller(self, request: web.Request) -> Token:
        """A proxy's own kind of `Authorization`, such as Basic, is passed over."""
        if (cookie := self._cookie(request)) and not _has_bearer(request):
            request["by_cookie"] = True
            return self.sign_ins.holder(cookie)
        return self._tokens.check(request.headers.get("Authorization", ""), READERS)

    def _cookie(self, request: web.Request) -> str:
        """Not `request.cookies`, which an odd cookie of another program on this host can empty."""
        header = "; ".join(request.headers.getall("Cookie", ()))
        pairs = (pair.strip().partition("=") for pair in header.split(";"))
        return next((value for name, _, value in pairs if name == self.sign_ins.cookie_name), "")

    async def _show_form(self, request: web.Request) -> web.Response:
        return render(request, "sign_in.html", next=_page_asked_for(request), refusal="")

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = await request.post()
        page, code = _own(parameters.text(form, "next")), parameters.text(form, "code")
        try:
            if code:
                token = self.sign_ins.redeem(code)
            else:
                token = self._tokens.check(f"Bearer {parameters.text(form, 'token')}", READERS)
        except (Unauthenticated, PermissionDenied) as error:
            if code and self._is_signed_in(request):  # The same link, opened once more.
                return _redirect(page)
            return _refuse(request, error, page)
        response = _redirect(page)
        response.set_cookie(
            self.sign_ins.cookie_name,
            await self.sign_ins.begin(token, self._cookie(request)),
            max_age=sign_ins.SIGN_IN_SECONDS,
            httponly=True,
            # With Strict, a link in a chat would open signed out.
            samesite="Lax",
            # Behind a proxy that ends TLS, the browser itself says which scheme it used.
            secure=request.secure or request.headers.get("Origin", "").startswith("https://"),
        )
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        await self.sign_ins.end(self._cookie(request))
        response = _redirect(urls.runs())
        response.del_cookie(self.sign_ins.cookie_name)
        return response

    def _is_signed_in(self, request: web.Request) -> bool:
        try:
            self.sign_ins.holder(self._cookie(request))
        except Unauthenticated:
            return False
        return True


def _is_open(request: web.Request) -> bool:
    signs_in = (request.method, request.path) == ("POST", urls.SIGN_IN)
    return signs_in or request.path in OPEN_PATHS or is_static(request)


def _has_bearer(request: web.Request) -> bool:
    return request.headers.get("Authorization", "").lower().startswith("bearer")


def _page_asked_for(request: web.Request) -> str:
    """An action is not repeated after a sign-in: that leads back to the page with its button."""
    if request.method not in READING_METHODS:
        return _own(REFERRER.sub("", request.headers.get("Referer", ""), count=1))
    return _own(request.query.get("next", "") if request.path == urls.SIGN_IN else request.raw_path)


def _own(path: str) -> str:
    # Browsers leave a backslash in a query as it is.
    start, mark, query = path.partition("?")
    path = start + mark + query.replace("\\", "%5C")
    return path if OWN_PATH.fullmatch(path) else urls.runs()


def _redirect(path: str) -> web.Response:
    return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": path})


def _refuse(
    request: web.Request, error: ApiError, page: str, *, quietly: bool = False
) -> web.Response:
    """`quietly` is for a browser that has shown nothing yet, and so has done nothing wrong."""
    status = STATUSES[error.code]
    if "text/html" in request.headers.get("Accept", ""):
        refusal = "" if quietly else str(error)
        response = render(request, "sign_in.html", status, next=page, refusal=refusal)
    else:
        response = web.Response(status=status, text=f"{error}\n")
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
