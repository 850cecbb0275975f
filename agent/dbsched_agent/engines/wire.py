"""The socket under a driver's connection, which outlives the driver.

A session that is stuck does not notice that its client has gone. So we close only our own
direction, and the server's end of file says when the session has really ended.
"""

import asyncio
import socket
from contextlib import suppress
from typing import Any

from dbsched_agent.engines.report import ProblemError

MAX_ANSWER_BYTES = 8 * 2**20

_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


class Wire:
    """Given to a driver as its event loop, which is the one way to choose its socket."""

    def __init__(self) -> None:
        self.received_bytes = 0
        """Since the last question."""
        self.refusal: ProblemError | None = None
        """Why we dropped the connection, if we did."""
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._transport: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    @property
    def connected(self) -> bool:
        return self._socket is not None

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
