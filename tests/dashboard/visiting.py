"""Requests with just the headers that a test gives, and no redirect followed."""

import contextlib
import http.client
from urllib.parse import urlencode, urlsplit

from tests.web.scraping import http_address

OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}
BROWSER = {"Accept": "text/html"}


def send(server, method, path, headers=None, body=None, tls=None):
    """The response, with its body as `text`."""
    address = urlsplit(http_address(server)).netloc
    connection = (
        http.client.HTTPSConnection(address, timeout=30, context=tls)
        if tls
        else http.client.HTTPConnection(address, timeout=30)
    )
    with contextlib.closing(connection):
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode(errors="replace")
    return response


def post(server, path, headers=OWN_PAGE, tls=None, **form):
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    return send(server, "POST", path, {**kind, **headers}, urlencode(form), tls)


def sign_in(server, **form):
    """The header that the browser would send from then on."""
    response = post(server, "/sign-in", **form or {"token": server.token})
    assert response.status == 303, response.text
    return {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}


def is_admitted(server, headers):
    status = send(server, "GET", "/sign-in", headers).status
    assert status in (200, 401)
    return status == 200


def new_token(server, name, role="viewer"):
    return server.api.CreateToken(name=name, role=f"ROLE_{role.upper()}").secret


def code_in(link):
    return link.rpartition("#code=")[2]
