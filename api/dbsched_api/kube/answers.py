"""Reads HTTP answers that may have no end, from the API server or from a service."""

import json
import ssl
import time
from typing import Any, NamedTuple

import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context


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
    while part := response.read1(1 << 16, decode_content=True):
        body += part
        if len(body) > most_bytes:
            raise TooLarge(f"the answer is over the limit of {most_bytes >> 20} MiB")
        if time.monotonic() > deadline_s:
            raise TooSlow(f"the answer had not ended after {most_s:g}s")
    return bytes(body)


def fetch(
    method: str, url: str, *, timeout: float, most_bytes: int = 4 << 20, **options: Any
) -> Answer:
    """As `requests.request`, within limits. Raises only `requests.RequestException`."""
    with requests.Session() as session:
        session.mount("https://", _Adapter())
        response = session.request(method, url, timeout=timeout, stream=True, **options)
        try:
            return Answer(response.status_code, read(response.raw, most_bytes, timeout))
        except urllib3.exceptions.ReadTimeoutError as error:
            raise requests.Timeout from error
        except urllib3.exceptions.HTTPError as error:
            raise requests.ConnectionError from error
        finally:
            response.close()


def without_strict_x509(context: ssl.SSLContext) -> ssl.SSLContext:
    """Accept the certificates that kubectl accepts. From 3.13, Python also demands the key
    identifiers of RFC 5280, which the authorities of older EKS and GKE clusters lack. Chain, dates
    and host name are still checked."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class _Adapter(HTTPAdapter):
    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": without_strict_x509(create_urllib3_context())}
