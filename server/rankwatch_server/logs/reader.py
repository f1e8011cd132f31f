"""Streams a log from its agent. Failing that, a driver's from Ray, or else what was kept."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence

from rankwatch_protos.limits import LOG_BYTES_PER_SECOND, LOG_LINE_CALLS, LOG_SEARCH_CHARACTERS
from rankwatch_protos.v1.records_pb2 import KeptFile
from rankwatch_protos.v1.run_service_pb2 import (
    GetLogLinesRequest,
    LogChunk,
    LogLines,
    StreamLogRequest,
)
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.errors import FailedPrecondition, InvalidArgument, ResourceExhausted
from rankwatch_server.launch.ray_api import RayApi, RayUnavailable
from rankwatch_server.links import Links
from rankwatch_server.logs.files import LogFile
from rankwatch_server.logs.ledger import Kept, find_kept
from rankwatch_server.logs.secrets import Secrets, masked
from rankwatch_server.logs.sources import RAY_PATH, Source, find_source
from rankwatch_server.logs.tails import LATEST_ATTEMPTS, part_of, start_of_lines, text_of
from rankwatch_server.logs.window import OpenFile, open_copy, read_window
from rankwatch_server.quotas import Throttle
from rankwatch_server.store.database import Database

FOLLOW_SECONDS = 0.25
RAY_CHUNK_BYTES = 256 << 10


class LogReader:
    def __init__(self, db: Database, links: Links, ray: RayApi) -> None:
        self._db = db
        self._links = links
        self._ray = ray
        self._line_calls = asyncio.Semaphore(LOG_LINE_CALLS)

    async def stream(self, request: StreamLogRequest) -> AsyncGenerator[LogChunk, None]:
        throttle = Throttle(LOG_BYTES_PER_SECOND)
        async with contextlib.aclosing(self._chunks(request)) as chunks:
            async for chunk in chunks:
                yield chunk
                await throttle.spend(chunk.ByteSize())

    async def lines(self, request: GetLogLinesRequest) -> LogLines:
        """Each call holds memory and a place in an agent's outbox, which ends the link if full."""
        if self._line_calls.locked():
            raise ResourceExhausted(
                f"the server is reading lines of logs for {LOG_LINE_CALLS} calls, which is its "
                "limit. Try again soon."
            )
        async with self._line_calls:
            return await self._lines(request)

    async def _lines(self, request: GetLogLinesRequest) -> LogLines:
        source = await self._db.read(functools.partial(find_source, request=_process(request)))
        try:
            path = _known_paths(source)[-1 if request.errors else 0]
            file = LogFile(self._links, source.node_id, path, Secrets(source.fingerprints))
            return await read_window(await file.open(ended=source.ended), request)
        except FailedPrecondition as error:
            copy, note = await self._open_copy(source, request.errors, str(error))
        found = await read_window(copy, request)
        if note:
            found.note = note
        return found

    async def _chunks(self, request: StreamLogRequest) -> AsyncGenerator[LogChunk, None]:
        offsets = dict(request.resume_offsets)
        lines = request.tail_lines if request.HasField("tail_lines") else None
        while True:
            # Found before reading, so that the last read comes after the process's end.
            source = await self._db.read(functools.partial(find_source, request=request))
            request, is_last = source.pinned, source.ended or not request.follow
            try:
                async for chunk in self._from_agent(source, offsets, lines):
                    yield chunk
            except FailedPrecondition as error:
                # While following, the process may yet start and the agent return.
                if is_last := is_last or source.superseded:
                    for chunk in await self._from_elsewhere(source, offsets, lines, str(error)):
                        yield chunk
            if is_last:
                return
            await asyncio.sleep(FOLLOW_SECONDS)

    async def _from_agent(
        self, source: Source, offsets: dict[str, int], lines: int | None
    ) -> AsyncIterator[LogChunk]:
        for path in _known_paths(source):
            file = LogFile(self._links, source.node_id, path, Secrets(source.fingerprints))
            if path not in offsets and lines is not None:
                offsets[path] = await file.start_of_lines(lines)
            async for text, offset in file.read(offsets.get(path, 0), ended=source.ended):
                offsets[path] = offset
                yield LogChunk(path=path, text=text, end_offset=offset)

    async def _from_elsewhere(
        self, source: Source, offsets: dict[str, int], lines: int | None, trouble: str
    ) -> list[LogChunk]:
        copy = await self._copy(source, trouble)
        if isinstance(copy, Kept):
            return list(_kept_chunks(source, copy, offsets, lines, trouble))
        return await asyncio.to_thread(list, _ray_chunks(source, copy, offsets, lines))

    async def _open_copy(self, source: Source, errors: bool, trouble: str) -> tuple[OpenFile, str]:
        """With its note, if it is a kept tail."""
        copy = await self._copy(source, trouble)
        if isinstance(copy, str):
            data, secrets = copy.encode(errors="replace"), Secrets(source.fingerprints)
            whole = await asyncio.to_thread(
                part_of, RAY_PATH, 0, data, 0, secrets, is_whole=source.ended
            )
            return open_copy(whole, ended=source.ended), ""
        files = list(copy.log.files)
        if len(source.paths) > 1:
            files = [file for file in files if file.path == source.paths[errors]]
        if not files:
            raise _unreadable(source, copy, trouble)
        return open_copy(files[-1], ended=source.ended), _note(copy, files[-1:], trouble)

    async def _copy(self, source: Source, trouble: str) -> Kept | str:
        """What was kept, or a driver's text from Ray."""
        try:
            text = await self._ray.log(source.driver_of) if source.driver_of else None
        except RayUnavailable:
            text = None
        kept = await self._db.read(lambda db: find_kept(db, source.key))
        # Ray gives an empty text for a file that has gone.
        if kept and kept.log.files and not text:
            return kept
        if text is None:
            raise _unreadable(source, kept, trouble)
        return text


def _process(request: GetLogLinesRequest) -> StreamLogRequest:
    if request.HasField("after_offset") and request.HasField("before_offset"):
        raise InvalidArgument("give after_offset or before_offset, not both")
    if len(request.search) > LOG_SEARCH_CHARACTERS:
        raise InvalidArgument(f"search: must be {LOG_SEARCH_CHARACTERS} characters at most")
    return StreamLogRequest(
        run_id=request.run_id,
        controller=request.controller,
        rank=request.rank if request.HasField("rank") else None,
        attempt=request.attempt if request.HasField("attempt") else None,
    )


def _known_paths(source: Source) -> tuple[str, ...]:
    if not source.paths:
        state = "was not seen by any agent" if source.ended else "has not been seen to start yet"
        raise FailedPrecondition(f"it {state}")
    return source.paths


def _unreadable(source: Source, kept: Kept | None, trouble: str) -> FailedPrecondition:
    why = _why_none(source, kept)
    return FailedPrecondition(f"can't read the log of {source.who}: {trouble}{why}")


def _ray_chunks(
    source: Source, text: str, offsets: dict[str, int], lines: int | None
) -> Iterator[LogChunk]:
    data, secrets = text.encode(errors="replace"), Secrets(source.fingerprints)
    offset = max(offsets.values(), default=0)
    if not offsets and lines is not None:
        offset = start_of_lines(data, lines)
    spans = secrets.spans(data)
    size = len(data) if source.ended else secrets.certain(data, spans, at_end=True)
    while offset < size:
        end = min(offset + RAY_CHUNK_BYTES, size)
        end = next((last for first, last in spans if first < end < last), end)
        while end < len(data) and data[end] & 0xC0 == 0x80:  # Within a character.
            end += 1
        piece, offset = masked(data, spans, offset, end), end
        yield LogChunk(path=RAY_PATH, text=piece.decode(errors="replace"), end_offset=end)


def _kept_chunks(
    source: Source, kept: Kept, offsets: dict[str, int], lines: int | None, trouble: str
) -> Iterator[LogChunk]:
    files = kept.log.files
    # A driver has one file, which has another name where it came from Ray.
    known = max(offsets.values()) if source.driver_of and offsets else None
    starts = [offsets.get(file.path, known) for file in files]
    note = _note(kept, files, trouble)
    for file, start in zip(files, starts, strict=True):
        text = text_of(file, start or 0, lines if start is None else None)
        end = max(start or 0, file.offset + len(file.data))
        yield LogChunk(path=file.path, text=text, end_offset=end, note=note)


def _note(kept: Kept, files: Sequence[KeptFile], trouble: str) -> str:
    note = f"{trouble}, so this is {_extent(files)}"
    if kept.log.error:
        note += f". The last try to fetch it failed ({kept.log.error})"
    elif kept.may_lack_end:
        note += ". Its last lines may be missing"
    return note


def _extent(files: Sequence[KeptFile]) -> str:
    kept, skipped = sum(len(file.data) for file in files), sum(file.offset for file in files)
    if not skipped:
        return "the copy that the server kept"
    sizes = f"{format_bytes(kept)} of {format_bytes(kept + skipped)}"
    return f"only the tail that the server kept: the last {sizes}"


def _why_none(source: Source, kept: Kept | None) -> str:
    if not source.paths:
        return ""
    if kept and kept.log.error:
        why = f"when the server asked for it, {kept.log.error}"
    elif kept:
        why = "it will be fetched when its agent is back"
    elif source.too_old:
        why = f"only the first attempt's and the latest {LATEST_ATTEMPTS} attempts' are"
    elif source.ended or source.superseded:
        why = "it has only just ended, or its attempt has too many ranks"
    else:
        why = "no copy has been taken yet"
    return f". No tail is kept: {why}"
