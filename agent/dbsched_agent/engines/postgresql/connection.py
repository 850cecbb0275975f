"""The one connection to an instance, and what its failures mean."""

import asyncio
import ssl
from functools import partial
from typing import Any

import asyncpg

from dbsched_agent.engines import web
from dbsched_agent.engines.login import QUERY_TIMEOUT, Credentials, tls_context, tls_failure
from dbsched_agent.engines.postgresql import queries
from dbsched_agent.engines.postgresql.wire import PostgresWire
from dbsched_agent.engines.report import ProblemError
from dbsched_agent.engines.statements.engine import (
    ANSWER_TIMEOUT_S,
    CONNECT_TIMEOUT_S,
    EXIT_WITHIN_S,
)
from dbsched_api.database import Connection

DEFAULT_PORT = 5432
OLDEST_MAJOR = 14

_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Link:
    """Raises only `ProblemError`, whose text is ours: the server's could quote anything."""

    def __init__(self, host: str, spec: Connection, credentials: Credentials) -> None:
        self.credentials = credentials
        self.pid = 0
        self.transactions = 0
        """How many of the server's transactions were ours."""
        self._host, self._spec, self._port = host, spec, spec.port or DEFAULT_PORT
        self._connection: Any = None
        self._wire: PostgresWire | None = None

    @property
    def answer_bytes(self) -> int:
        """The size of the last answer."""
        return self._wire.received_bytes if self._wire else 0

    async def open(self) -> None:
        mode = self._spec.tls.mode
        context = None if mode == "disable" else tls_context(self._spec.tls, self.credentials)
        try:
            try:
                self._connection = await self._connect(context)
            except asyncpg.InvalidAuthorizationSpecificationError as error:
                # pg_hba.conf may admit us only without TLS.
                encrypted = self._wire and self._wire.encrypted
                if not (mode == "prefer" and encrypted and error.sqlstate == "28000"):
                    raise
                self.hang_up()
                await self.await_exit()
                self._connection = await self._connect(None)
            # Roles and databases are named in the encoding of the session that made them.
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                await self._connection.set_type_codec(
                    "name",
                    schema="pg_catalog",
                    encoder=str.encode,
                    decoder=partial(str, errors="replace"),
                    format="binary",
                )
        except _FAILURES as error:
            raise self._diagnose(error) from None
        if (major := self._connection.get_server_version().major) < OLDEST_MAJOR:
            raise ProblemError(
                "Unsupported",
                f"PostgreSQL {major} is older than {OLDEST_MAJOR}. Upgrade it, or remove the "
                "entry's connection to class its work by process titles.",
            )
        self.pid = self._connection.get_server_pid()
        await self.fetch(queries.PREPARE)

    async def fetch(self, query: str, *arguments: object) -> list[Any]:
        self.transactions += 1
        if self._wire:
            self._wire.expect_answer()
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                rows: list[Any] = await self._connection.fetch(query, *arguments)
        except TimeoutError:
            raise ProblemError(*HUNG) from None
        except _FAILURES as error:
            raise self._diagnose(error) from None
        return rows

    def hang_up(self) -> None:
        if self._connection:
            self._connection.terminate()
        if self._wire:
            self._wire.hang_up()

    async def await_exit(self) -> None:
        """After `hang_up`, raise unless the backend is gone."""
        if self._wire and not await self._wire.ended(EXIT_WITHIN_S):
            raise ProblemError(*HUNG)

    def close(self) -> None:
        self.hang_up()
        if self._wire:
            self._wire.close()

    async def _connect(self, context: ssl.SSLContext | None) -> Any:
        self._wire = PostgresWire(context, tls_optional=self._spec.tls.mode == "prefer")
        return await asyncpg.connect(
            loop=self._wire,
            host=self._host,
            port=self._port,
            user=self.credentials.username,
            password=self.credentials.password,
            database=self._spec.database,
            ssl=False,
            timeout=CONNECT_TIMEOUT_S,
            server_settings=queries.SETTINGS,
            max_cached_statement_lifetime=0,
        )

    def _diagnose(self, error: Exception) -> ProblemError:
        user, secret = self.credentials.username, self.credentials.secret_name
        code = getattr(error, "sqlstate", None)
        if self._wire and self._wire.refusal:
            return self._wire.refusal
        if isinstance(error, ssl.SSLError):
            return tls_failure(error, secret)
        if code in _REFUSALS:
            reason, message = _REFUSALS[code]
            names = {"user": user, "secret": secret, "database": self._spec.database}
            return ProblemError(reason, message.format_map(names))
        if code and not code.startswith("08"):
            message = f"The server answered with SQLSTATE {code}. Its log has the cause."
            return ProblemError("QueryFailed", message)
        return web.unreachable(error, self._port, "connection.port")


HUNG = (
    "Timeout",
    "PostgreSQL has stopped answering: it is overloaded or hung, or a lock on a catalog holds up "
    "logins. Nothing in the pod is demoted until it answers. If it accepts new clients, end the "
    "session whose application is dbsched.",
)
RESTARTING = (
    "Restarting",
    "PostgreSQL is starting, recovering or shutting down. The agent reconnects by itself.",
)
_REFUSALS = {
    "28P01": (
        "WrongPassword",
        "PostgreSQL refused the password of {user}, or has no such role. Correct the Secret "
        "{secret}, or create the role with its password.",
    ),
    "28000": (
        "LoginRefused",
        "PostgreSQL does not let {user} log in. Give the role LOGIN, and a line in pg_hba.conf "
        "that admits the agents. If that line asks for a certificate, add tls.crt and tls.key to "
        "the Secret {secret}.",
    ),
    "3D000": (
        "DatabaseMissing",
        "The database {database} does not exist. Set connection.database to one that does.",
    ),
    "42501": (
        "GrantMissing",
        "{user} lacks a privilege. Grant it pg_monitor, and CONNECT on the database {database}.",
    ),
    "53300": (
        "TooManyConnections",
        "PostgreSQL has no connection left for {user}. Raise max_connections or the role's "
        "CONNECTION LIMIT, or grant it pg_use_reserved_connections.",
    ),
    "57014": QUERY_TIMEOUT,
    "57P01": RESTARTING,
    "57P02": RESTARTING,
    "57P03": RESTARTING,
}
