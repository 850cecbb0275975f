"""Reads HTTP answers that may have no end."""

import json
import time
from typing import Any, NamedTuple

import requests
import urllib3

from dbsched_operator.kube import tls


class OverLimit(requests.RequestException):
    """Its text names the limit, and never the address, which may hold a password."""


class TooLarge(OverLimit):
    pass


class TooSlow(OverLimit, requests.Timeout):
    pass


class Answer(NamedTuple):
    status_code: int
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except RecursionError:
            raise ValueError("nested too deep") from None


def read(response: urllib3.BaseHTTPResponse, most_bytes: int, most_s: float) -> bytes:
    """The size is that of the decoded body, since it may come compressed. A request's own timeout
    is for each wait, so it never ends an answer that trickles."""
    body, deadline_s = bytearray(), time.monotonic() + most_s
    try:
        while part := response.read1(1 << 20, decode_content=True):
            body += part
            if len(body) > most_bytes:
                raise TooLarge(f"the answer is over the limit of {most_bytes >> 20} MiB")
            if time.monotonic() > deadline_s:
                raise TooSlow(f"the answer had not ended after {most_s:g}s")
    finally:
        response.close()  # A finished answer's connection is back in the pool by now.
        response.release_conn()
    return bytes(body)


def fetch(
    method: str, url: str, *, timeout: float, most_bytes: int = 4 << 20, **options: Any
) -> Answer:
    """As `requests.request`, within limits. Raises only `requests.RequestException`."""
    with tls.session() as session:
        response = session.request(method, url, timeout=timeout, stream=True, **options)
        try:
            return Answer(response.status_code, read(response.raw, most_bytes, timeout))
        except urllib3.exceptions.ReadTimeoutError as error:
            raise requests.Timeout from error
        except urllib3.exceptions.HTTPError as error:
            raise requests.ConnectionError from error
