"""The kopf operator: it logs in, starts the loop, and wakes it when a policy is edited.

The only resource handler is for raw events, so kopf adds no finalizer or annotation to anything.
"""

import logging
import os
from typing import Any

import kopf
from aiohttp import web
from kubernetes.client import Configuration

from dbsched_api import labels
from dbsched_operator.kube.client import Client
from dbsched_operator.loop import Loop
from dbsched_operator.reconciler import Reconciler
from dbsched_operator.server import application
from dbsched_operator.settings import Settings


def run(settings: Settings, login: Configuration, listen: tuple[str, int] | None) -> None:
    reconciler = Reconciler(Client(login), settings)
    loop, registry = Loop(reconciler), kopf.OperatorRegistry()
    server = web.AppRunner(application(loop.trouble, reconciler.policies.last), access_log=None)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        return _connection(login)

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


def _connection(login: Configuration) -> kopf.ConnectionInfo:
    """kopf's own login could choose another cluster than the one that the loop talks to."""
    header = next((auth["value"] for auth in login.auth_settings().values()), "")
    scheme, _, token = header.partition(" ")
    return kopf.ConnectionInfo(
        server=login.host,
        ca_path=login.ssl_ca_cert,
        insecure=not login.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=login.cert_file,
        private_key_path=login.key_file,
    )
