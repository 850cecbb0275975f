"""The one connection to an instance, and what its failures mean."""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncmy
from asyncmy.cursors import Cursor
from asyncmy.errors import MySQLError

from dbsched_agent.engines import web
from dbsched_agent.engines.login import QUERY_TIMEOUT, Credentials, tls_context, tls_failure
from dbsched_agent.engines.mysql import queries
from dbsched_agent.engines.mysql.wire import MysqlWire
from dbsched_agent.engines.report import ProblemError
from dbsched_agent.engines.statements.engine import (
    ANSWER_TIMEOUT_S,
    CONNECT_TIMEOUT_S,
    EXIT_WITHIN_S,
)
from dbsched_api.database import Connection

DEFAULT_PORT = 3306

_CLIENT_ERRORS = range(2000, 3000)


class _Cursor(Cursor):
    async def _show_warnings(self, conn: object) -> None:
        """The driver would log them, and one could quote a client's statement."""


class Link:
    """Raises only `ProblemError`, whose text is ours: the server's could quote anything."""

    def __init__(self, host: str, spec: Connection, credentials: Credentials) -> None:
        self.credentials = credentials
        self.id = 0
        self.flavor = queries.MYSQL
        self.version: tuple[int, ...] = ()
        self.variables: dict[str, str] = {}
        self.variables_read_s = 0.0
        self._host, self._spec, self._port = host, spec, spec.port or DEFAULT_PORT
        self._wire = MysqlWire()
        self._cursor: Any = None

    @property
    def columns(self) -> list[str]:
        """Of the last answer."""
        return [each[0] for each in self._cursor.description or ()]

    async def open(self) -> None:
        async with self._diagnosing(CONNECT_TIMEOUT_S):
            await self._log_in()
        await self.read_variables()
        self._recognise(self.variables.get("version", ""))
        for statement in (*queries.prepare(self.flavor), *self.flavor.probes):
            await self.fetch(statement)

    async def read_variables(self) -> None:
        rows, self.variables_read_s = await self.fetch(queries.VARIABLES), time.monotonic()
        self.variables = {str(text(name)): str(text(value)) for name, value in rows}

    async def fetch(self, query: str) -> list[Any]:
        """Strings come as bytes, since a statement need not be text."""
        self._wire.received_bytes = 0
        async with self._diagnosing(ANSWER_TIMEOUT_S):
            await self._cursor.execute(query)
            return list(await self._cursor.fetchall())

    def hang_up(self) -> None:
        self._wire.hang_up()

    async def await_exit(self) -> None:
        if not await self._wire.ended(EXIT_WITHIN_S):
            raise ProblemError(*HUNG)

    def close(self) -> None:
        self._wire.close()

    async def _log_in(self) -> None:
        tls = self._spec.tls
        context = None if tls.mode == "disable" else tls_context(tls, self.credentials)
        offered = await self._wire.greeting_offers_tls(self._host, self._port)
        if offered is False and tls.mode not in ("disable", "prefer"):
            raise ProblemError(
                "TlsFailed",
                "The server does not offer TLS. Give it a certificate, or set connection.tls.mode "
                "to prefer.",
            )
        driver: Any = asyncmy.Connection(  # type: ignore[no-untyped-call]
            host=self._host,
            port=self._port,
            user=self.credentials.username,
            password=self.credentials.password.encode(),
            ssl=None if offered is False else context,
            allow_public_key_retrieval=True,
            program_name=queries.APPLICATION,
            autocommit=True,
            use_unicode=False,
        )
        driver._loop = self._wire
        await driver.connect()
        self.id, self._cursor = driver.thread_id(), driver.cursor(_Cursor)

    def _recognise(self, version: str) -> None:
        flavor = self.flavor = queries.MARIADB if "MariaDB" in version else queries.MYSQL
        self.version = tuple(map(int, re.findall(r"\d{1,6}", version)[:3]))
        if self.version < flavor.oldest:
            oldest = ".".join(map(str, flavor.oldest))
            raise ProblemError(
                "Unsupported", f"This {flavor.name} is older than {oldest}. Upgrade it."
            )
        if flavor is queries.MYSQL and self.variables.get("performance_schema") != "ON":
            raise ProblemError(
                "TrackingOff",
                "Sessions cannot be seen. Set performance_schema = ON, and restart the server.",
            )

    @asynccontextmanager
    async def _diagnosing(self, timeout_s: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout_s):
                yield
        except (OSError, MySQLError) as error:
            raise self._diagnose(error) from None

    def _diagnose(self, error: Exception) -> ProblemError:
        user, secret = self.credentials.username, self.credentials.secret_name
        code = error.args[0] if isinstance(error, MySQLError) and error.args else None
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        if self._wire.refusal:
            return self._wire.refusal
        if isinstance(cause, ssl.SSLError):
            return tls_failure(cause, secret)
        if isinstance(cause, TimeoutError) and self._wire.connected:
            return ProblemError(*HUNG)
        if code in _REFUSALS:
            reason, message = _REFUSALS[code]
            account = "'" + user.replace("\\", "\\\\").replace("'", "''") + "'@'%'"
            grants = " ".join(f"GRANT {each} TO {account};" for each in self.flavor.grants)
            return ProblemError(reason, message.format(user=user, secret=secret, grants=grants))
        if isinstance(code, int) and code and code not in _CLIENT_ERRORS:
            message = f"The server answered with error {code}. Its log has the cause."
            return ProblemError("QueryFailed", message)
        return web.unreachable(cause, self._port, "connection.port")


def text(value: Any) -> str | None:
    return None if value is None else str(value, errors="replace")


HUNG = (
    "Timeout",
    "The server has stopped answering: it is overloaded or hung. Nothing in the pod is demoted "
    "until it answers. If it serves other clients, check that connection.port is MySQL's own.",
)
_RESTARTING = ("Restarting", "The server is shutting down. The agent reconnects by itself.")
_GRANT_MISSING = ("GrantMissing", "{user} lacks a privilege. Run: {grants}")
_LOCKED = ("LoginRefused", "The account {user} is locked. Run ALTER USER with ACCOUNT UNLOCK.")
_EXPIRED = (
    "LoginRefused",
    "The password of {user} has expired. Set another, with PASSWORD EXPIRE NEVER, and put it in "
    "the Secret {secret}.",
)
_TOO_MANY = (
    "TooManyConnections",
    "The server has no connection or query left for {user}. Raise max_connections, or the "
    "account's own limits.",
)
_REFUSALS: dict[object, tuple[str, str]] = {
    1045: (
        "WrongPassword",
        "The server refused {user}: the password is wrong, no such account admits the agents' "
        "addresses, or it requires TLS or a certificate. Correct the account or the Secret "
        "{secret}.",
    ),
    1129: (
        "LoginRefused",
        "The server has blocked this agent's address after failed connections. Flush its host "
        "cache, or set skip_name_resolve.",
    ),
    1130: ("LoginRefused", "No account admits this agent's address. Create {user} for host '%'."),
    2059: (
        "LoginRefused",
        "The agent cannot use the authentication plugin of {user}. Give it caching_sha2_password "
        "or mysql_native_password.",
    ),
    3159: ("TlsFailed", "The server requires TLS. Set connection.tls.mode to require."),
    1053: _RESTARTING,
    **dict.fromkeys((3118, 3955, 4151), _LOCKED),
    **dict.fromkeys((1820, 1862), _EXPIRED),
    **dict.fromkeys((1044, 1142, 1143, 1227), _GRANT_MISSING),
    **dict.fromkeys((1040, 1203, 1226), _TOO_MANY),
    **dict.fromkeys((1205, 1969, 3024), QUERY_TIMEOUT),
}
