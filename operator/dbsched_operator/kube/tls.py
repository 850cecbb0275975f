"""TLS that accepts the certificates which kubectl accepts.

From 3.13, Python also demands the key identifiers of RFC 5280, which the authorities of older EKS
and GKE clusters lack. Only that demand is dropped: chain, dates and host name are still checked.
"""

import ssl
from typing import Any

import requests
import urllib3
from kubernetes.client import Configuration
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context


def context_for(login: Configuration) -> ssl.SSLContext:
    """Raises an OSError if a certificate or key cannot be used."""
    context = _lenient(ssl.create_default_context(cafile=login.ssl_ca_cert))
    if login.cert_file:
        context.load_cert_chain(login.cert_file, login.key_file)
    if not login.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def configure(pool: urllib3.PoolManager, login: Configuration) -> None:
    """For a pool of the `kubernetes` client, which has no setting for a context."""
    # Given the files too, urllib3 would load them into the shared context from every thread.
    files = dict.fromkeys(("ca_certs", "cert_file", "key_file"))
    pool.connection_pool_kw |= files | {"ssl_context": context_for(login)}


def session() -> requests.Session:
    """For one thread's requests to a service, which the cluster's authority may vouch for."""
    made = requests.Session()
    made.mount("https://", _Adapter())
    return made


class _Adapter(HTTPAdapter):
    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": _lenient(create_urllib3_context())}


def _lenient(context: ssl.SSLContext) -> ssl.SSLContext:
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
