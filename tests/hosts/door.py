"""Lets a test's client reach the server: passes on what comes to a socket that it inherits."""

import asyncio
import contextlib
import socket
import sys


async def pour(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def main(descriptor, ip, port):
    async def join(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection(ip, port)
            await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))

    server = await asyncio.start_server(join, sock=socket.socket(fileno=int(descriptor)))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
