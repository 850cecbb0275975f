"""The socket under the connection: it bounds what a server may send, and outlives the driver.

A backend that is stuck does not notice that its client has gone. So we close only our own
direction, and the server's end of file says when the backend has really exited.
"""

import asyncio
import re
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dbsched_agent.engines.report import ProblemError

MAX_LOGIN_BYTES = 64 * 2**10
MAX_ANSWER_BYTES = 8 * 2**20
MAX_SCRAM_ITERATIONS = 1_000_000
"""The driver derives the key on the agent's own thread, with as many as the server asks for."""

_SSL_REQUEST = struct.pack("!II", 8, 80877103)
_ITERATIONS = re.compile(rb",i=(\d+)")
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


class Wire(asyncio.Protocol):
    """Given to asyncpg as its event loop, which is the one way to choose its socket."""

    def __init__(self, tls: ssl.SSLContext | None, tls_optional: bool) -> None:
        self.encrypted = False
        self.received_bytes = 0
        """Since `expect_answer`."""
        self.refusal: ProblemError | None = None
        """Why we dropped the connection, if we did."""
        self._tls, self._tls_optional = tls, tls_optional
        self._loop = asyncio.get_running_loop()
        self._login: bytearray | None = bytearray()
        self._socket: socket.socket | None = None
        self._driver: Any = None
        self._transport: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    async def create_connection(
        self, factory: Callable[[], Any], host: str, port: int
    ) -> tuple[Any, Any]:
        if self._driver:
            raise ConnectionAbortedError("a request to cancel would start a second backend")
        self._driver = factory()
        plain = await self._dial(host, port)
        if self._tls:
            await self._loop.sock_sendall(plain, _SSL_REQUEST)
            if not (answer := await self._loop.sock_recv(plain, 1)):
                raise ConnectionResetError
            self.encrypted = answer == b"S"
            if not (self.encrypted or self._tls_optional):
                raise ProblemError(
                    "TlsFailed",
                    "The server does not offer TLS. Turn ssl on, or set connection.tls.mode to "
                    "prefer.",
                )
        self._driver.is_ssl = self.encrypted
        tls, name = (self._tls, host) if self.encrypted else (None, None)
        await self._loop.create_connection(
            lambda: self, sock=plain.dup(), ssl=tls, server_hostname=name
        )
        return self._transport, self._driver

    def expect_answer(self) -> None:
        self._login, self.received_bytes = None, 0

    def hang_up(self) -> None:
        if self._transport:
            self._transport.abort()
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    async def ended(self, within_s: float) -> bool:
        """After `hang_up`, whether the server's side has closed too."""
        try:
            async with asyncio.timeout(within_s) as deadline:
                drained = 0
                while self._socket and (rest := await self._loop.sock_recv(self._socket, 2**16)):
                    if (drained := drained + len(rest)) > MAX_ANSWER_BYTES:
                        break  # Whatever sends this much is not stuck, and will notice a reset.
        except OSError:
            if deadline.expired():
                return False
        self.close()
        return True

    def close(self) -> None:
        self.hang_up()
        if self._socket:
            self._socket.close()
        self._socket = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._driver.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._driver.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        limit = MAX_ANSWER_BYTES if self._login is None else MAX_LOGIN_BYTES
        if self.received_bytes > limit:
            self.refusal = too_large(f"sent more than {limit >> 10} KiB in one answer")
        elif self._login is not None:
            self._login += data
            asked = (each.lstrip(b"0")[:10] for each in _ITERATIONS.findall(self._login))
            if any(int(each or 0) > MAX_SCRAM_ITERATIONS for each in asked):
                self.refusal = ProblemError(
                    "Unsupported",
                    f"The role's password takes over {MAX_SCRAM_ITERATIONS} SCRAM iterations. "
                    "Set it again, in a session with a lower scram_iterations.",
                )
        if self.refusal:
            self._transport.abort()
        else:
            self._driver.data_received(data)

    async def _dial(self, host: str, port: int) -> socket.socket:
        plain = self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        plain.setblocking(False)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Without it, an end of file that the network has lost would be awaited for ever.
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            plain.setsockopt(socket.IPPROTO_TCP, option, value)
        try:
            await self._loop.sock_connect(plain, (host, port))
        except BaseException:
            self.close()
            raise
        return plain


def too_large(what: str) -> ProblemError:
    return ProblemError(
        "AnswerTooLarge",
        f"The server {what}. Check that connection.port is PostgreSQL's own, or remove the "
        "entry's connection to class its work by process titles.",
    )
