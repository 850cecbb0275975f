"""The socket under asyncpg: it asks for TLS, and bounds what a server may send."""

import asyncio
import re
import ssl
import struct
from collections.abc import Callable
from typing import Any

from dbsched_agent.engines.report import ProblemError
from dbsched_agent.engines.wire import MAX_ANSWER_BYTES, Wire

MAX_LOGIN_BYTES = 64 * 2**10
MAX_SCRAM_ITERATIONS = 1_000_000
"""The driver derives the key on the agent's own thread, with as many as the server asks for."""

_SSL_REQUEST = struct.pack("!II", 8, 80877103)
_ITERATIONS = re.compile(rb",i=(\d+)")


class PostgresWire(Wire, asyncio.Protocol):
    def __init__(self, tls: ssl.SSLContext | None, tls_optional: bool) -> None:
        super().__init__()
        self.encrypted = False
        self._tls, self._tls_optional = tls, tls_optional
        self._login: bytearray | None = bytearray()
        self._driver: Any = None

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


def too_large(what: str) -> ProblemError:
    return ProblemError(
        "AnswerTooLarge",
        f"The server {what}. Check that connection.port is PostgreSQL's own, or remove the "
        "entry's connection to class its work by process titles.",
    )
