"""The kopf operator: it logs in, starts the loop, and wakes it when a policy is edited.

The only resource handler is for raw events, so kopf adds no finalizer or annotation to anything.
"""

import asyncio
import logging
import os
import ssl
from dataclasses import dataclass
from itertools import count
from typing import Any

import kopf
from aiohttp import web
from kubernetes.client import Configuration

from dbsched_api import labels
from dbsched_operator.kube import tls
from dbsched_operator.kube.client import Client
from dbsched_operator.kube.login import RENEWAL_S, Login, from_environment
from dbsched_operator.loop import Loop
from dbsched_operator.reconciler import Reconciler
from dbsched_operator.server import application
from dbsched_operator.settings import Settings


def run(settings: Settings, login: Configuration, listen: tuple[str | None, int] | None) -> None:
    """To listen on the host None is to listen on every address, of IPv4 and IPv6."""
    client, attempts = Client(login, reload=from_environment), count()
    reconciler = Reconciler(client, settings)
    loop, registry = Loop(reconciler), kopf.OperatorRegistry()
    server = web.AppRunner(application(loop.trouble, reconciler.policies.last), access_log=None)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        if attempt := next(attempts):  # kopf asks again only when it was refused.
            await asyncio.sleep(RENEWAL_S)
            await asyncio.to_thread(client.login.renew)
        return _connection(client.login, attempt)

    @kopf.on.startup(registry=registry, errors=kopf.ErrorsMode.PERMANENT)
    async def start(**_: Any) -> None:
        await server.setup()
        if listen:
            await web.TCPSite(server, *listen).start()
        loop.start()

    @kopf.on.event(labels.GROUP, labels.VERSION, labels.POLICIES, registry=registry)
    async def wake(event: kopf.RawEvent, **_: Any) -> None:
        policy = event["object"]
        observed = policy.get("status", {}).get("observedGeneration")
        if event["type"] == "DELETED" or observed != policy["metadata"].get("generation"):
            loop.wake()

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        loop.stop()
        await server.cleanup()

    _quieten_kopf()
    # Otherwise kopf names itself after its user, who in a container need not have a name.
    os.environ.setdefault("POD_ID", "dbsched-operator")
    # Standalone, because an entry of another operator's in a shared peering object would pause us.
    kopf.run(registry=registry, settings=_kopf_settings(), standalone=True, clusterwide=True)


def _quieten_kopf() -> None:
    """It logs each call of a handler, and attaches its settings, which JSON cannot hold."""

    def without_settings(record: logging.LogRecord) -> bool:
        vars(record).pop("settings", None)
        return True

    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("kopf.objects").addFilter(without_settings)


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.watching.server_timeout = 50
    settings.watching.client_timeout = 60
    settings.watching.connect_timeout = 15
    return settings


@dataclass(frozen=True, kw_only=True)
class _Connection(kopf.ConnectionInfo):
    context: ssl.SSLContext
    attempt: int
    """kopf exits if it is given a connection that equals a refused one. A new token may be late."""

    def as_ssl_context(self) -> ssl.SSLContext:
        return self.context


def _connection(login: Login, attempt: int) -> kopf.ConnectionInfo:
    """kopf's own login could choose another cluster than the one that the loop talks to."""
    scheme, _, token = next(iter(login.headers().values()), "").partition(" ")
    return _Connection(
        server=login.configuration.host,
        scheme=scheme or None,
        token=token or None,
        context=tls.context_for(login.configuration),
        attempt=attempt,
    )
