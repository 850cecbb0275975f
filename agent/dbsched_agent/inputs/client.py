"""Requests to the API server with the pod's service account, in raw JSON.

The `kubernetes` package would cost a quarter of the agent's memory, and builds an object for every
field of every pod.
"""

import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

Json = dict[str, Any]

REQUEST_TIMEOUT_S = 10.0
IDLE_S = 0.25
"""A connection that has lain idle for longer may be dead, and is not used again."""
LONGEST_EVENT_BYTES = 8 << 20
"""etcd stores no object over 1.5 MiB, but JSON can be several times the size of protobuf."""


class ApiError(Exception):
    """A request failed. `status` is None if the server gave no answer."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


class Timeout(ApiError):
    """The answer did not come, or did not end, in time."""


class Client:
    def __init__(self, url: str, account_dir: Path) -> None:
        self._token_file = account_dir / "token"
        trust = ssl.create_default_context(cafile=account_dir / "ca.crt")
        # Python 3.13 sets this, and older clusters' certificates, which kubectl takes, fail it.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            url,
            connector=aiohttp.TCPConnector(ssl=trust, keepalive_timeout=IDLE_S),
            headers={"User-Agent": "dbsched-agent"},
            # A line may be twice as long as the buffer.
            read_bufsize=LONGEST_EVENT_BYTES // 2,
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str, query: dict[str, str] | None = None) -> Json:
        async with self._request("GET", path, REQUEST_TIMEOUT_S, params=query) as response:
            answer: Json = json.loads(await response.read())
        return answer

    async def create(self, path: str, body: Json) -> None:
        async with self._request("POST", path, REQUEST_TIMEOUT_S, json=body) as response:
            await response.read()

    async def replace_status(self, path: str, status: Json) -> None:
        """Replace it whole: a merge would keep the keys that the new status leaves out."""
        patch = json.dumps([{"op": "add", "path": "/status", "value": status}])
        kind = "application/json-patch+json"
        async with self._request(
            "PATCH", f"{path}/status", REQUEST_TIMEOUT_S, kind, data=patch
        ) as response:
            await response.read()

    async def stream(
        self, path: str, query: dict[str, str], timeout_s: float
    ) -> AsyncIterator[Json]:
        """Yield a watch's events until the server ends it."""
        async with self._request("GET", path, timeout_s, params=query) as response:
            async for line in response.content:
                yield json.loads(line)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        timeout_s: float,
        content_type: str = "application/json",
        **arguments: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        timeout = aiohttp.ClientTimeout(total=timeout_s, sock_connect=REQUEST_TIMEOUT_S / 2)
        try:
            # The kubelet rotates the token, so it is read afresh for every request.
            token = self._token_file.read_text().strip()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
            async with self._session.request(
                method, path, headers=headers, timeout=timeout, allow_redirects=False, **arguments
            ) as response:
                if response.status >= 300:
                    raise ApiError(response.status, f"{method} {path}: {await _cause(response)}")
                yield response
        except TimeoutError:
            raise Timeout(None, f"{method} {path}: no answer in {timeout_s:.0f} s") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(None, f"{method} {path}: {error}") from None


async def _cause(response: aiohttp.ClientResponse) -> str:
    if response.content_type == "application/json":
        return str((await response.json()).get("message", response.reason))
    return f"{response.status} {response.reason}"
