"""`relay.py FD HOST PORT` forwards connections from an inherited listening socket to HOST:PORT."""

import asyncio
import contextlib
import socket
import sys


async def _pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(ConnectionError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()


async def _serve(door: socket.socket, host: str, port: int) -> None:
    async def forward(request: asyncio.StreamReader, response: asyncio.StreamWriter) -> None:
        with contextlib.closing(response), contextlib.suppress(ConnectionError):
            from_server, to_server = await asyncio.open_connection(host, port)
            await asyncio.gather(_pump(request, to_server), _pump(from_server, response))

    await (await asyncio.start_server(forward, sock=door)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], int(sys.argv[3])))
