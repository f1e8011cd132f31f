"""Decides who may speak for a node."""

from collections.abc import AsyncIterator, Mapping

from rankwatch_protos.v1.agent_pb2 import Hello, LinkRequest
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.token_pb2 import Token
from rankwatch_server.errors import AlreadyExists, PermissionDenied


class Speakers:
    def __init__(self, nodes: Mapping[str, Node], connected: Mapping[str, object]) -> None:
        self._nodes = nodes
        self._connected = connected
        self._latest: dict[str, tuple[str, str]] = {}
        """By node: the token's name and the spool's id of its latest link."""

    async def checked(
        self, token: Token, requests: AsyncIterator[LinkRequest]
    ) -> AsyncIterator[LinkRequest]:
        """Passes on what this token may say, and raises ApiError at the first that it may not."""
        first = await anext(requests, LinkRequest())
        if first.hello.node_id and first.hello.spool_id:
            self._admit(token, first.hello)
        yield first
        async for request in requests:
            if token.node and request.sample.hostname:
                _require_own_name(token, request.sample.hostname)
            yield request

    def _admit(self, token: Token, hello: Hello) -> None:
        _require_own_name(token, hello.hostname)
        if known := self._nodes.get(hello.node_id):
            _require_own_name(token, known.hostname)
        # No reply holds a spool's id, so only the agent itself can take its old link's place.
        speaker = token.name, hello.spool_id
        if hello.node_id in self._connected and self._latest.get(hello.node_id) != speaker:
            raise AlreadyExists(
                f"another agent is connected as node {hello.hostname}. "
                "If this is another machine, give it another --node-name"
            )
        self._latest[hello.node_id] = speaker


def _require_own_name(token: Token, hostname: str) -> None:
    if token.node and hostname != token.node:
        raise PermissionDenied(
            f"the token {token.name!r} is for node {token.node!r}, not for {hostname!r}"
        )
