"""Lets a page call the API's servicers, through the gate that gRPC calls pass."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Protocol, TypeVar

from aiohttp import web

from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_protos.v1.token_pb2 import Token
from rankwatch_server.access.roles import MAY_CALL
from rankwatch_server.api.gate import Gate


class Paged(Protocol):
    page_size: int
    page_token: str


class Page(Protocol):
    next_page_token: str


Request = TypeVar("Request")
Reply = TypeVar("Reply")
Item = TypeVar("Item")
PagedRequest = TypeVar("PagedRequest", bound=Paged)
PageReply = TypeVar("PageReply", bound=Page)

KEY = "rankwatch.calls"


class Services:
    def __init__(self, gate: Gate, *servicers: object) -> None:
        self.gate = gate
        self._by_name = {type(servicer).__name__: servicer for servicer in servicers}

    def find(self, method: Callable[..., object]) -> tuple[object, str]:
        """The method's servicer, and its name as in MAY_CALL."""
        service, name = method.__qualname__.split(".")
        return self._by_name[service], f"{service}/{name}"


class Calls:
    """As one token's holder: `await calls.ask(RunService.GetRun, GetRunRequest(run_id=...))`."""

    def __init__(self, services: Services, token: Token) -> None:
        self.token = token
        self._services = services
        self._gate = services.gate
        self._shared: dict[tuple[object, str], asyncio.Future[Any]] = {}

    def may(self, rpc: str) -> bool:
        """Whether the role allows it. The call can still be refused, for another's job."""
        return self.token.role in MAY_CALL[rpc]

    async def check(self, method: Callable[..., object], request: object) -> None:
        """Raises what the gate would, and makes no call."""
        await self._gate.admit(self.token, self._services.find(method)[1], request)

    async def ask(
        self, method: Callable[[Any, Request, Any], Awaitable[Reply]], request: Request
    ) -> Reply:
        servicer, rpc = self._services.find(method)
        await self._gate.admit(self.token, rpc, request)
        return await method(servicer, request, _Context())

    async def ask_once(
        self, method: Callable[[Any, Request, Any], Awaitable[Reply]], request: Request
    ) -> Reply:
        """For a large reply that several parts of one page want. They must not change it."""
        if (key := (method, str(request))) not in self._shared:
            self._shared[key] = asyncio.ensure_future(self.ask(method, request))
        reply: Reply = await self._shared[key]
        return reply

    async def ask_all(
        self,
        method: Callable[[Any, PagedRequest, Any], Awaitable[PageReply]],
        request: PagedRequest,
        items: Callable[[PageReply], Iterable[Item]],
    ) -> list[Item]:
        """The items of every page."""
        found: list[Item] = []
        request.page_size = PAGE_SIZE
        while True:
            reply = await self.ask(method, request)
            found += items(reply)
            if not reply.next_page_token:
                return found
            request.page_token = reply.next_page_token

    @contextlib.asynccontextmanager
    async def stream(
        self, method: Callable[[Any, Request, Any], AsyncIterator[Reply]], request: Request
    ) -> AsyncIterator[AsyncIterator[Reply]]:
        servicer, rpc = self._services.find(method)
        await self._gate.admit(self.token, rpc, request)
        with self._gate.holding(self.token, rpc):
            replies: Any = method(servicer, request, _Context())
            async with contextlib.aclosing(replies):
                yield replies


class _Context:
    async def send_initial_metadata(self, metadata: object) -> None:
        """It is for a gRPC client, and there is none."""


def sign_calls(request: web.Request, calls: Calls) -> None:
    request[KEY] = calls


def calls_of(request: web.Request) -> Calls:
    calls: Calls = request[KEY]
    return calls


def is_signed(request: web.Request) -> bool:
    return KEY in request
