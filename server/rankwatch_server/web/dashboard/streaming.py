"""Sends a page as its slow parts get ready, so that the browser fetches styles meanwhile."""

import asyncio
import re
import zlib
from collections.abc import Awaitable, Mapping

from aiohttp import web
from markupsafe import Markup
from prometheus_client.exposition import gzip_accepted

from rankwatch_server.web.dashboard.render import page_text

# Text from jobs is escaped, and so can't hold one.
GAP = re.compile(r"<!--section (\w+)-->")
GZIP_BITS = 16 + zlib.MAX_WBITS


async def stream(
    request: web.Request, template: str, sections: Mapping[str, Awaitable[Markup]], **values: object
) -> web.StreamResponse:
    """The template gets `sections` by name. None of them may raise: the status has gone by then."""
    making = {name: asyncio.ensure_future(section) for name, section in sections.items()}
    try:
        gaps = {name: Markup("<!--section {}-->").format(name) for name in sections}
        first, *rest = GAP.split(page_text(request, template, sections=gaps, **values))
        page = _Writer(request)
        await page.begin(first)
        parts = [
            str(await making[name]) + text for name, text in zip(rest[::2], rest[1::2], strict=True)
        ]
        return await page.end("".join(parts))
    finally:
        for task in making.values():
            task.cancel()


class _Writer:
    """aiohttp's own compression would hold the beginning back."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._response = web.StreamResponse(headers={"Content-Type": "text/html; charset=utf-8"})
        self._zip = None
        if gzip_accepted(request.headers.get("Accept-Encoding", "")):
            self._zip = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=GZIP_BITS)
            self._response.headers["Content-Encoding"] = "gzip"

    async def begin(self, text: str) -> None:
        await self._response.prepare(self._request)
        await self._write(text, zlib.Z_SYNC_FLUSH)

    async def end(self, text: str) -> web.StreamResponse:
        await self._write(text, zlib.Z_FINISH)
        return self._response

    async def _write(self, text: str, flush: int) -> None:
        if self._request.method != "HEAD":
            data = text.encode()
            await self._response.write(
                self._zip.compress(data) + self._zip.flush(flush) if self._zip else data
            )
