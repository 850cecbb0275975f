"""HTTP requests to a pod, bounded in time and size."""

import asyncio
import os
import zlib
from collections.abc import AsyncIterator

import aiohttp

from dbsched_agent.engines.report import ProblemError

TIMEOUT_S = 3.0
CHUNK_BYTES = 2**16
REFUSED_RETRY_S = 10.0
"""An answer that we refuse may have cost much to make and to read."""

_GZIP_OR_ZLIB = zlib.MAX_WBITS + 32


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=1),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        # The pod is on this node. aiohttp would also inflate far more at once than we accept.
        headers={"Accept-Encoding": "identity"},
        auto_decompress=False,
    )


async def chunks(
    response: aiohttp.ClientResponse, limit_bytes: int, cure: str
) -> AsyncIterator[bytes]:
    """The body in small pieces, between which the rest of the agent has its turn."""
    packed = response.headers.get("Content-Encoding") in ("gzip", "deflate")
    inflater, size_bytes = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    async for received in response.content.iter_chunked(CHUNK_BYTES):
        rest = received
        while rest and not inflater.eof:
            try:
                chunk = inflater.decompress(rest, CHUNK_BYTES) if packed else rest
            except zlib.error:
                raise aiohttp.ClientPayloadError from None
            rest = inflater.unconsumed_tail
            if (size_bytes := size_bytes + len(chunk)) > limit_bytes:
                raise ProblemError(
                    "AnswerTooLarge",
                    f"Port {response.url.port} sent more than {limit_bytes >> 20} MiB. {cure}",
                    retry_s=REFUSED_RETRY_S,
                )
            yield chunk
            await asyncio.sleep(0)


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
