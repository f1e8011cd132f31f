"""Carries calls over gRPC, blocking and with asyncio."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import grpc

from rankwatch.calls import UPLOAD_SECONDS, Paged, Progress, Stream, Unary, Upload
from rankwatch.errors import RankwatchError, Unavailable
from rankwatch.retries import Tries
from rankwatch_protos.channels import Endpoint
from rankwatch_protos.handshakes import tls_mistake
from rankwatch_protos.v1.dashboard_pb2_grpc import DashboardServiceStub
from rankwatch_protos.v1.job_pb2_grpc import JobServiceStub
from rankwatch_protos.v1.node_service_pb2_grpc import NodeServiceStub
from rankwatch_protos.v1.run_service_pb2_grpc import RunServiceStub
from rankwatch_protos.v1.token_pb2_grpc import TokenServiceStub

T = TypeVar("T")

CLOSE_SECONDS = 0.5
STUBS = (DashboardServiceStub, JobServiceStub, NodeServiceStub, RunServiceStub, TokenServiceStub)


def _was_following(headers: Any) -> bool:
    """Whether the server had taken up a log stream, which may not have sent a chunk yet."""
    return any(name == "rankwatch-following" for name, _ in headers or ())


class _Base:
    def __init__(self, locate: Callable[[], Endpoint], timeout: float, retry_for: float) -> None:
        self._locate = locate
        self.endpoint = locate()
        self._timeout = timeout
        self._retry_for = retry_for
        self._channel: Any = None
        self._closed = False
        self._methods: dict[str, Any] = {}

    def _dial(self) -> Any:
        raise NotImplementedError

    def _timeout_of(self, call: Unary[T]) -> float:
        return self._timeout and self._timeout + call.takes_seconds

    def _tries(self, timeout: float | None) -> Tries:
        return Tries(self.endpoint.address, timeout, self._retry_for)

    def _catch_up(self, found: Endpoint) -> None:
        self.endpoint = replace(self.endpoint, token=found.token)
        if found.tls and not self.endpoint.tls:
            self.endpoint, self._channel = replace(self.endpoint, tls=found.tls), None

    def _explained(self, error: Unavailable) -> Unavailable:
        if mistake := tls_mistake(self.endpoint):
            return Unavailable(f"can't connect to the server at {self.endpoint.address}: {mistake}")
        return error

    def _start(self, method: str, request: Any, tries: Tries, *, future: bool = False) -> Any:
        if self._closed:
            raise RankwatchError("this client has been closed")
        if self.endpoint.token is None:  # A local server may have started since.
            self._catch_up(self._locate())
        if self._channel is None:
            self._channel = self._dial()
            for stub in STUBS:
                self._methods.update(vars(stub(self._channel)))
        start = self._methods[method].future if future else self._methods[method]
        return start(request, timeout=tries.time_left, metadata=self.endpoint.metadata)


class Transport(_Base):
    def _dial(self) -> grpc.Channel:
        return self.endpoint.dial()

    def _pause(self, tries: Tries, error: grpc.RpcError) -> None:
        try:
            time.sleep(tries.delay_after(error))
        except Unavailable as last:
            raise self._explained(last) from None

    def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            # After a Ctrl-C in the middle of a call, gRPC's close can wait for ever for that call.
            closing = threading.Thread(target=self._channel.close, daemon=True)
            try:
                closing.start()
            except RuntimeError:  # Python is exiting, which closes the socket anyway.
                return
            closing.join(CLOSE_SECONDS)

    def unary(self, call: Unary[T]) -> T:
        if call.takes_seconds:
            return call.read(self._ask_and_wait(call))
        return call.read(self._ask(call.method, lambda: call.request, self._timeout))

    def paged(self, call: Paged[T]) -> list[T]:
        while call.absorb(self._ask(call.method, lambda: call.request, self._timeout)):
            pass
        return call.items

    def upload(self, archive: bytes, progress: Progress | None) -> str:
        with Upload(archive, progress) as upload:
            stored = self._ask("UploadWorkingDir", upload.chunks, UPLOAD_SECONDS)
        return str(stored.upload_id)

    def stream(self, call: Stream[T], timeout: float | None) -> Iterator[T]:
        tries = self._tries(timeout)
        if call.server_seen:
            tries.answered()
        while True:
            responses = self._start(call.method, call.request, tries)
            try:
                for response in responses:
                    tries.answered()
                    yield from call.absorb(call.request, response)
                return
            except grpc.RpcError as error:
                if _was_following(responses.initial_metadata()):
                    tries.answered()
                self._pause(tries, error)
            finally:
                responses.cancel()

    def _ask(self, method: str, request: Callable[[], Any], timeout: float) -> Any:
        tries = self._tries(timeout)
        while True:
            try:
                return self._start(method, request(), tries)
            except grpc.RpcError as error:
                self._pause(tries, error)

    def _ask_and_wait(self, call: Unary[T]) -> Any:
        """A blocking call that Ctrl-C interrupts would go on at the server."""
        tries = self._tries(self._timeout_of(call))
        while True:
            answer = self._start(call.method, call.request, tries, future=True)
            try:
                return answer.result()
            except grpc.RpcError as error:
                self._pause(tries, error)
            finally:
                answer.cancel()


class AsyncTransport(_Base):
    """Dials at the first call, so that it can be made outside an event loop."""

    def _dial(self) -> grpc.aio.Channel:
        return self.endpoint.dial_async()

    async def _pause(self, tries: Tries, error: grpc.RpcError) -> None:
        try:
            await asyncio.sleep(tries.delay_after(error))
        except Unavailable as last:
            raise await asyncio.to_thread(self._explained, last) from None

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close()

    async def unary(self, call: Unary[T]) -> T:
        return call.read(await self._ask(call.method, lambda: call.request, self._timeout_of(call)))

    async def paged(self, call: Paged[T]) -> list[T]:
        while call.absorb(await self._ask(call.method, lambda: call.request, self._timeout)):
            pass
        return call.items

    async def upload(self, archive: bytes, progress: Progress | None) -> str:
        with Upload(archive, progress) as upload:
            stored = await self._ask("UploadWorkingDir", upload.chunks, UPLOAD_SECONDS)
        return str(stored.upload_id)

    async def stream(self, call: Stream[T], timeout: float | None) -> AsyncIterator[T]:
        tries = self._tries(timeout)
        if call.server_seen:
            tries.answered()
        while True:
            responses = self._start(call.method, call.request, tries)
            try:
                async for response in responses:
                    tries.answered()
                    for item in call.absorb(call.request, response):
                        yield item
                return
            except grpc.RpcError as error:
                if _was_following(await responses.initial_metadata()):
                    tries.answered()
                await self._pause(tries, error)
            finally:
                responses.cancel()

    async def _ask(self, method: str, request: Callable[[], Any], timeout: float) -> Any:
        tries = self._tries(timeout)
        while True:
            try:
                return await self._start(method, request(), tries)
            except grpc.RpcError as error:
                await self._pause(tries, error)
