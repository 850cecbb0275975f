"""Takes only so many connections, so fast. The rest wait in the kernel.

Anyone in the cluster can open them, and asyncio would take them all, at 256 KiB each under TLS.
"""

import asyncio
import socket
import ssl
import time
from contextlib import suppress

from aiohttp import web

from dbsched_operator.gateway import tls

PER_SECOND = 25
MOST_OPEN = 64
LONGEST_S = 120.0
_HANDSHAKE_S = 10.0


def bind(host: str | None, port: int) -> socket.socket:
    """The host None is every address."""
    both = host is None and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in (host or "") else socket.AF_INET
    listener = socket.create_server((host or "", port), family=family, dualstack_ipv6=both)
    listener.setblocking(False)
    return listener


async def serve(app: web.Application, listener: socket.socket) -> None:
    """Until it is cancelled. Each connection carries one request."""
    app.on_response_prepare.append(_close_afterwards)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    loop, context = asyncio.get_running_loop(), tls.self_signed()
    opened_s: dict[socket.socket, float] = {}
    async with asyncio.TaskGroup() as handshakes:
        while True:
            await asyncio.sleep(1 / PER_SECOND)
            opened_s = {each: at_s for each, at_s in opened_s.items() if each.fileno() >= 0}
            with suppress(OSError):
                if len(opened_s) < MOST_OPEN:
                    connection, _ = await loop.sock_accept(listener)
                    opened_s[connection] = time.monotonic()
                    handshakes.create_task(_hand_over(connection, runner, context))
                elif time.monotonic() - opened_s[oldest := next(iter(opened_s))] > LONGEST_S:
                    oldest.shutdown(socket.SHUT_RDWR)


async def _hand_over(
    connection: socket.socket, runner: web.AppRunner, context: ssl.SSLContext
) -> None:
    assert runner.server
    with suppress(OSError):
        await asyncio.get_running_loop().connect_accepted_socket(
            runner.server, connection, ssl=context, ssl_handshake_timeout=_HANDSHAKE_S
        )


async def _close_afterwards(_: web.Request, response: web.StreamResponse) -> None:
    response.force_close()
    response.headers["Connection"] = "close"
