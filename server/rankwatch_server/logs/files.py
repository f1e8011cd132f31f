"""Reads one log file through its node's agent."""

import asyncio
import codecs
from collections.abc import AsyncIterator

from rankwatch_protos.v1.agent_pb2 import Command, LogData, ReadLog
from rankwatch_protos.v1.records_pb2 import KeptFile
from rankwatch_server.errors import FailedPrecondition
from rankwatch_server.links import Links
from rankwatch_server.logs.secrets import Secrets, masked
from rankwatch_server.logs.tails import part_of, tail_of
from rankwatch_server.logs.window import OpenFile


class FileRefused(FailedPrecondition):
    """The agent was asked, and could not give the file."""


class LogFile:
    """Its methods raise FailedPrecondition if the agent or the file is out of reach."""

    def __init__(self, links: Links, node_id: str, path: str, secrets: Secrets) -> None:
        self._links = links
        self._node_id = node_id
        self._path = path
        self._secrets = secrets

    async def start_of_lines(self, count: int) -> int:
        """Where its last lines begin."""
        return (await self._ask(ReadLog(tail_lines=count))).offset

    async def read(self, offset: int, *, ended: bool) -> AsyncIterator[tuple[str, int]]:
        """Texts, each with the offset after it, up to the size that the file has now: it may
        grow faster than we read. A secret or a character that may be cut in two waits."""
        secrets, size = self._secrets, None
        base, data = max(0, offset - secrets.margin), b""
        while True:
            log = await self._ask(ReadLog(offset=base + len(data)))
            if log.offset != base + len(data):  # Ray has rotated the file.
                offset, base, data = log.offset, log.offset, b""
            elif offset > log.size_bytes:
                offset, base, data = 0, 0, b""
                continue
            data += log.data
            size = log.size_bytes if size is None else min(size, log.size_bytes)
            at_end = base + len(data) >= size or not log.data
            is_whole = at_end and ended
            spans = await asyncio.to_thread(secrets.spans, data) if secrets.margin else []
            end = len(data) if is_whole else secrets.certain(data, spans, at_end=at_end)
            shown = masked(data, spans, offset - base, end)
            text, used = codecs.utf_8_decode(shown, "replace", is_whole)
            if text:
                offset = base + end - (len(shown) - used)
                yield text, offset
            if at_end:
                return
            passed = max(0, offset - secrets.margin - base)
            base, data = base + passed, data[passed:]

    async def tail(self, most_bytes: int) -> KeptFile:
        size = await self.start_of_lines(0)
        base = max(0, size - most_bytes - self._secrets.margin - 1)
        data = await self._bytes(base, size)
        return await asyncio.to_thread(tail_of, self._path, base, data, most_bytes, self._secrets)

    async def open(self, *, ended: bool) -> OpenFile:
        size, margin = await self.start_of_lines(0), self._secrets.margin

        async def read(start: int, end: int) -> KeptFile:
            base, stop = max(0, start - margin), min(size, end + margin)
            data, is_whole = await self._bytes(base, stop), ended and stop == size
            part = await asyncio.to_thread(
                part_of, self._path, base, data, start - base, self._secrets, is_whole=is_whole
            )
            part.data = part.data[: end - start]
            return part

        return OpenFile(self._path, 0, size, ended, read)

    async def _bytes(self, base: int, end: int) -> bytes:
        data = b""
        while base + len(data) < end:
            log = await self._ask(ReadLog(offset=base + len(data)))
            if log.offset != base + len(data) or not log.data:
                raise FileRefused(f"{self._path}: it shrank while it was read")
            data += log.data
        return data[: end - base]

    async def _ask(self, wanted: ReadLog) -> LogData:
        wanted.path = self._path
        result = await self._links.ask(self._node_id, Command(read_log=wanted))
        if result.error:
            raise FileRefused(f"{self._path}: {result.error}")
        return result.log
