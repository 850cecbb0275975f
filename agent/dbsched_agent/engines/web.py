"""HTTP requests to a pod, bounded in time and size."""

import os

import aiohttp
from yarl import URL

from dbsched_agent.engines.findings import ProblemError

TIMEOUT_S = 3.0
MAX_BYTES = 16 * 2**20


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=1),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def read_body(response: aiohttp.ClientResponse, url: URL) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        body += chunk
        if len(body) > MAX_BYTES:
            raise ProblemError(
                "AnswerTooLarge",
                f"Port {url.port} sent more than {MAX_BYTES >> 20} MiB. Serve fewer series there.",
            )
    return bytes(body)


def unreachable(error: Exception, port: int | None, field: str) -> ProblemError:
    """The problem behind a failed connection to the port that `field` names."""
    if isinstance(error, TimeoutError):
        return ProblemError(
            "Timeout",
            f"Port {port} did not answer in time. If the pod is healthy, check that its "
            "NetworkPolicy admits dbsched's agents.",
        )
    errno = error.errno if isinstance(error, OSError) else None
    cause = os.strerror(errno) if errno and errno > 0 else "the connection was lost"
    return ProblemError(
        "Unreachable",
        f"Port {port} cannot be reached: {cause}. Unless the pod is restarting, check {field}, "
        "and that the server listens on the pod's IP.",
    )
