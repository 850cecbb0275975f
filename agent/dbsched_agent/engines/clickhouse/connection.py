"""The one connection to a server, and what its failures mean."""

import json
import ssl
from contextlib import suppress
from typing import Any

import aiohttp
from yarl import URL

from dbsched_agent.engines import web
from dbsched_agent.engines.clickhouse.queries import SETTINGS
from dbsched_agent.engines.findings import ProblemError
from dbsched_agent.engines.login import Credentials, tls_context, tls_failure
from dbsched_api.database import Connection

HTTP_PORT = 8123
HTTPS_PORT = 8443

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
    "159": (
        "Timeout",
        "A monitoring query ran into its timeout: the server is overloaded or hung. "
        "The agent keeps trying.",
    ),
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
        # HTTP has no way to offer TLS on a plain port, so `prefer` goes by the port's number.
        mode = spec.tls.mode
        secure = spec.port == HTTPS_PORT if mode == "prefer" else mode != "disable"
        port = spec.port or (HTTPS_PORT if secure else HTTP_PORT)
        self._url = URL.build(scheme="https" if secure else "http", host=host, port=port, path="/")
        self._tls = tls_context(spec.tls, credentials) if secure else False
        self._headers = {
            "X-ClickHouse-User": credentials.username,
            "X-ClickHouse-Key": credentials.password,
        }
        if credentials.client_pem and not credentials.password:
            self._headers["X-ClickHouse-SSL-Certificate-Auth"] = "on"
        self._session = web.new_session()

    async def fetch(self, query: str, **parameters: object) -> list[Any]:
        """By GET, which ClickHouse never lets write."""
        bound = {f"param_{name}": json.dumps(value) for name, value in parameters.items()}
        try:
            async with self._session.get(
                self._url.with_query({**SETTINGS, **bound, "query": query}),
                headers=self._headers,
                ssl=self._tls,
                allow_redirects=False,
            ) as response:
                body = b"".join([each async for each in web.chunks(response, 4 * 2**20, "")])
                code = response.headers.get("X-ClickHouse-Exception-Code", "")
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(cause := error.__cause__, ssl.SSLError):
                raise tls_failure(cause, self.credentials.secret_name) from None
            raise web.unreachable(error, self._url.port, "connection.port") from None
        if code.isdigit():
            raise self._diagnose(code)
        if response.status == 200:
            with suppress(ValueError):
                lines = body.decode(errors="replace").split("\n")
                return [json.loads(line) for line in lines if line]
        raise ProblemError(
            "NotThisServer",
            f"Port {self._url.port} does not answer as ClickHouse's HTTP interface does. "
            f"Set connection.port to its http_port, usually {HTTP_PORT}.",
        )

    async def close(self) -> None:
        await self._session.close()

    def _diagnose(self, code: str) -> ProblemError:
        unknown = "QueryFailed", f"The server answered with error {code}. Its log has the cause."
        reason, message = _REFUSALS.get(code, unknown)
        user, secret = self.credentials.username, self.credentials.secret_name
        return ProblemError(reason, message.format(user=user, secret=secret))
