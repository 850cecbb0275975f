"""Reads the body of an HTTP answer that may have no end."""

import time

import urllib3

from dbsched_cli.errors import Failure

MAX_S = 600
"""A request's own timeout is for each wait, so it never ends an answer that trickles."""


def read(response: urllib3.BaseHTTPResponse, most_bytes: int, sender: str) -> bytes:
    """The limit is on the body as decoded, since it may come compressed."""
    body, deadline_s = bytearray(), time.monotonic() + MAX_S
    try:
        while part := response.read1(1 << 20, decode_content=True):
            body += part
            if len(body) > most_bytes:
                raise Failure(f"{sender} sent more than the limit of {most_bytes >> 20} MiB")
            if time.monotonic() > deadline_s:
                raise Failure(f"{sender} was still answering after {MAX_S}s")
    finally:
        response.close()  # A finished answer's connection is back in the pool by now.
        response.release_conn()
    return bytes(body)
