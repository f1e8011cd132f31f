"""Stands before every RPC: checks the token and its role, and turns our errors into statuses."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

import grpc

from rankwatch_protos.v1.token_pb2 import Token
from rankwatch_server.access.roles import MAY_CALL, OWN_JOBS_ONLY, require_role
from rankwatch_server.access.tokens import Tokens, require_valid
from rankwatch_server.api.owners import require_own_job
from rankwatch_server.errors import ApiError
from rankwatch_server.quotas import Streams
from rankwatch_server.store.database import Database

log = logging.getLogger(__name__)

# Probes carry no token, and the schema is no secret.
OPEN_SERVICES = ("/grpc.health.v1.Health/", "/grpc.reflection.v1alpha.ServerReflection/")
# A status travels in a header, and clients drop one of over 8 KiB.
STATUS_BYTES = 2000
HANDLERS: dict[str, Any] = {
    "unary_unary": grpc.unary_unary_rpc_method_handler,
    "unary_stream": grpc.unary_stream_rpc_method_handler,
    "stream_unary": grpc.stream_unary_rpc_method_handler,
    "stream_stream": grpc.stream_stream_rpc_method_handler,
}

_caller: ContextVar[Token] = ContextVar("caller")


def caller() -> Token:
    """For a servicer: the token that the call under way was made with."""
    return _caller.get()


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, tokens: Tokens, db: Database) -> None:
        self.streams = Streams()
        self._tokens = tokens
        self._db = db

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        is_open = method.startswith(OPEN_SERVICES)
        if handler is None or (is_open and handler.unary_unary):
            return handler
        rpc = method.removeprefix("/rankwatch.v1.")
        header = dict(handler_call_details.invocation_metadata or ()).get("authorization", "")
        kind = next(kind for kind in HANDLERS if getattr(handler, kind))
        serve = getattr(handler, kind)
        if kind == "unary_unary":
            self._db.expect_query()

        async def answer(request: Any, context: Any) -> Any:
            token = self._tokens.check(header, MAY_CALL.get(rpc, ()))
            await self.admit(token, rpc, request)
            if kind == "unary_unary":
                return await serve(request, context)
            with self.holding(token, rpc):
                if not handler.response_streaming:
                    return await serve(request, context)
                # Written here and not yielded, so that a revocation also ends a blocked write.
                async with contextlib.aclosing(serve(request, context)) as responses:
                    async for response in responses:
                        require_valid(token)
                        with _while_heard():
                            await context.write(response)
            return None

        async def answer_anybody(request: Any, context: Any) -> None:
            with self.streams.hold(method), _while_heard():
                if inspect.isawaitable(responses := serve(request, context)):
                    await responses  # It writes them itself.
                    return
                async for response in responses:
                    await context.write(response)

        async def behaviour(request: Any, context: Any) -> Any:
            try:
                return await (answer_anybody if is_open else answer)(request, context)
            except Exception as error:
                await _abort(context, error)

        return HANDLERS[kind](behaviour, handler.request_deserializer, handler.response_serializer)

    async def admit(self, token: Token, rpc: str, request: Any) -> None:
        """Makes the token's holder the caller, or raises. `rpc` is as in MAY_CALL."""
        require_valid(token)
        require_role(token, MAY_CALL.get(rpc, ()))
        _caller.set(token)
        if rpc in OWN_JOBS_ONLY:
            await require_own_job(self._db, token, request, OWN_JOBS_ONLY[rpc])

    @contextlib.contextmanager
    def holding(self, token: Token, rpc: str) -> Iterator[None]:
        """Counts a stream against its limit, and ends it if the token is revoked."""
        task = asyncio.current_task()
        assert task is not None
        try:
            with self.streams.hold(rpc), self._tokens.on_revoke(token, task.cancel):
                yield
        except asyncio.CancelledError:
            require_valid(token)
            raise


@contextlib.contextmanager
def _while_heard() -> Iterator[None]:
    try:
        yield
    except grpc.aio.BaseError:  # The client has gone, or the server is stopping.
        raise asyncio.CancelledError from None


async def _abort(context: Any, error: Exception) -> None:
    if isinstance(error, ApiError):
        await context.abort(error.code, str(error).encode()[:STATUS_BYTES].decode(errors="ignore"))
    log.error("a call failed", exc_info=error)
    await context.abort(
        grpc.StatusCode.INTERNAL, "the server hit a fault of its own; its log has the details"
    )
