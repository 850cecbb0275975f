"""The one connection to a server, and what its failures mean."""

import asyncio
import json
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import aiohttp
from pydantic import TypeAdapter
from yarl import URL

from dbsched_agent.engines import web
from dbsched_agent.engines.clickhouse.queries import SETTINGS
from dbsched_agent.engines.login import QUERY_TIMEOUT, Credentials, tls_context, tls_failure
from dbsched_agent.engines.report import ProblemError
from dbsched_api.database import Connection

HTTP_PORT = 8123
HTTPS_PORT = 8443
MAX_ANSWER_BYTES = 4 * 2**20

Row = TypeVar("Row")
_reader: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)

_WRONG_PASSWORD = (
    "WrongPassword",
    "ClickHouse refused the password of {user}, or does not let it in from the agent's address. "
    "Correct the Secret {secret}, or the user's HOST.",
)
_REFUSALS = {
    "60": (
        "QueryLogMissing",
        "system.query_log does not exist, so there is no latency. It appears with the first "
        "logged query, if the server's configuration has a query_log section.",
    ),
    "159": QUERY_TIMEOUT,
    "164": (
        "GrantMissing",
        "{user} may not set a timeout on its own queries. Give it the setting readonly = 2.",
    ),
    "192": _WRONG_PASSWORD,
    "193": _WRONG_PASSWORD,
    "194": _WRONG_PASSWORD,
    "497": (
        "GrantMissing",
        "{user} lacks a privilege. Grant it SELECT on system.processes, system.query_log and "
        "system.replicas.",
    ),
    "516": _WRONG_PASSWORD,
}


class Link:
    """Raises only `ProblemError`, whose text is ours: the server's could quote anything."""

    def __init__(self, host: str, spec: Connection, credentials: Credentials) -> None:
        self.credentials = credentials
        self._secure = URL.build(scheme="https", host=host, port=spec.port or HTTPS_PORT, path="/")
        self._plain = URL.build(scheme="http", host=host, port=spec.port or HTTP_PORT, path="/")
        mode = spec.tls.mode
        self._negotiates = mode == "prefer" and spec.port != HTTPS_PORT
        self._url: URL | None = None
        if not self._negotiates:
            self._url = self._plain if mode == "disable" else self._secure
        self._tls = False if mode == "disable" else tls_context(spec.tls, credentials)
        self._headers = {
            "X-ClickHouse-User": credentials.username,
            "X-ClickHouse-Key": credentials.password,
        }
        if credentials.client_pem and not credentials.password:
            self._headers["X-ClickHouse-SSL-Certificate-Auth"] = "on"
        self._session = web.new_session()

    async def fetch(self, query: str, row: type[Row], **parameters: object) -> list[Row]:
        """By GET, which ClickHouse never lets write."""
        bound = {f"param_{name}": json.dumps(value) for name, value in parameters.items()}
        url = self._url = self._url or await self._negotiate()
        try:
            asked = url.with_query({**SETTINGS, **bound, "query": query})
            response, body = await self._get(asked, self._headers)
        except ProblemError as error:
            # The server may come back with TLS, or without.
            if self._negotiates and error.problem.reason in ("Unreachable", "TlsFailed"):
                self._url = None
            raise
        if code := response.headers.get("X-ClickHouse-Exception-Code", "")[:8]:
            raise self._diagnose(code if code.isdigit() else "unknown")
        if response.status == 200:
            with suppress(ValueError):
                lines = body.decode(errors="replace").split("\n")
                return [_reader(row).validate_json(line) for line in lines if line]
        raise ProblemError(
            "NotThisServer",
            f"Port {url.port} does not answer as ClickHouse's HTTP interface does. "
            f"Set connection.port to its http_port or https_port, usually {HTTP_PORT} or "
            f"{HTTPS_PORT}.",
        )

    async def close(self) -> None:
        await self._session.close()

    async def _negotiate(self) -> URL:
        """TLS if the server offers it. Until that is known, no request carries the login."""
        one_port, refusal = self._secure.port == self._plain.port, None
        try:
            response, body = await self._get(self._secure / "ping", {})
            # A port that nobody named may be a sidecar's.
            signed = any(name.lower().startswith("x-clickhouse-") for name in response.headers)
            if one_port or signed or body == b"Ok.\n":
                return self._secure
        except ProblemError as error:
            # A NetworkPolicy may hide the port, but a server that is only slow still offers TLS.
            if error.problem.reason == "Timeout" and not one_port and await _listens(self._secure):
                raise
            refusal = error if error.problem.reason == "TlsFailed" else None
        try:
            await self._get(self._plain / "ping", {})
        except ProblemError as error:
            raise refusal or error from None
        return self._plain

    async def _get(self, url: URL, headers: dict[str, str]) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with self._session.get(
                url, headers=headers, ssl=self._tls, allow_redirects=False
            ) as response:
                cure = "Check that it is ClickHouse's, or lower max_concurrent_queries."
                chunks = web.chunks(response, MAX_ANSWER_BYTES, cure)
                return response, b"".join([chunk async for chunk in chunks])
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(cause := error.__cause__, ssl.SSLError):
                raise tls_failure(cause, self.credentials.secret_name) from None
            raise web.unreachable(error, url.port, "connection.port") from None

    def _diagnose(self, code: str) -> ProblemError:
        unknown = "QueryFailed", f"The server answered with error {code}. Its log has the cause."
        reason, message = _REFUSALS.get(code, unknown)
        user, secret = self.credentials.username, self.credentials.secret_name
        return ProblemError(reason, message.format(user=user, secret=secret))


async def _listens(url: URL) -> bool:
    try:
        async with asyncio.timeout(web.TIMEOUT_S):
            _, writer = await asyncio.open_connection(url.host, url.port)
    except OSError:
        return False
    writer.close()
    return True
