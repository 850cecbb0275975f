"""The socket under asyncmy: it sees whether TLS is on offer, and bounds what a server may send."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from typing import Any

from asyncmy.constants import CLIENT

from dbsched_agent.engines.report import ProblemError
from dbsched_agent.engines.wire import MAX_ANSWER_BYTES, Wire

_HEADER_BYTES, _PROTOCOL_VERSION = 4, b"\x0a"
_CAPABILITIES_AFTER_VERSION = slice(13, 15)


class MysqlWire(Wire):
    async def greeting_offers_tls(self, host: str, port: int) -> bool | None:
        """Connect, and leave the greeting for the driver to read. None if it is a refusal.

        The driver would try TLS regardless, and a server blocks a host whose handshakes fail.
        """
        plain, arrived = await self._dial(host, port), asyncio.Event()
        self._loop.add_reader(plain, arrived.set)
        try:
            await arrived.wait()
        finally:
            self._loop.remove_reader(plain)
        greeting = plain.recv(1024, socket.MSG_PEEK)[_HEADER_BYTES:]
        if not greeting.startswith(_PROTOCOL_VERSION):
            return None
        capabilities = greeting.partition(b"\0")[2][_CAPABILITIES_AFTER_VERSION]
        return bool(int.from_bytes(capabilities, "little") & CLIENT.SSL)

    async def create_connection(
        self,
        factory: Callable[[], Any],
        *_: object,
        sock: socket.socket | None = None,
        ssl: ssl.SSLContext | None = None,
        server_hostname: str | None = None,
    ) -> tuple[Any, Any]:
        """Called again, with a copy of the socket, to begin TLS."""
        assert self._socket
        driver = factory()
        self._transport, _meter = await self._loop.create_connection(
            lambda: _Meter(self, driver),
            sock=sock or self._socket.dup(),
            ssl=ssl,
            server_hostname=server_hostname,
        )
        return self._transport, driver


class _Meter(asyncio.BufferedProtocol):
    def __init__(self, wire: MysqlWire, driver: asyncio.BufferedProtocol) -> None:
        self._wire, self._driver = wire, driver

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._driver.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._driver.connection_lost(exc)

    def get_buffer(self, sizehint: int) -> Any:
        return self._driver.get_buffer(sizehint)

    def buffer_updated(self, nbytes: int) -> None:
        self._wire.received_bytes += nbytes
        if self._wire.received_bytes <= MAX_ANSWER_BYTES:
            self._driver.buffer_updated(nbytes)
            return
        self._wire.refusal = ProblemError(
            "AnswerTooLarge",
            f"The server sent more than {MAX_ANSWER_BYTES >> 20} MiB in one answer. Check that "
            "connection.port is MySQL's own.",
        )
        self._wire.hang_up()
