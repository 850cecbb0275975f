"""The kopf operator: it starts the loop, and wakes it when a policy is edited."""

import asyncio
import gc
import logging
import os
import threading
from typing import Any

import kopf
from aiohttp import web

from dbsched_api.kube.client import Client, Json
from dbsched_operator.gateway import listener
from dbsched_operator.gateway.agents import Agents
from dbsched_operator.gateway.server import application as gateway_application
from dbsched_operator.kube import watching
from dbsched_operator.loop import Loop
from dbsched_operator.reconciler import Reconciler
from dbsched_operator.server import application
from dbsched_operator.settings import Settings

Address = tuple[str | None, int]
"""The host None is every address, of IPv4 and IPv6."""


def run(
    settings: Settings, client: Client, listen: Address | None, gateway_at: Address | None = None
) -> None:
    reconciler = Reconciler(client, settings)
    loop, registry = Loop(reconciler), kopf.OperatorRegistry()
    server = web.AppRunner(application(loop.trouble, reconciler.policies.all), access_log=None)
    gateway = gateway_application(client, Agents(reconciler.cluster.pods, client))
    tasks: list[asyncio.Task[None]] = []

    @kopf.on.startup(registry=registry, errors=kopf.ErrorsMode.PERMANENT)
    async def start(**_: Any) -> None:
        await server.setup()
        if listen:
            await web.TCPSite(server, *listen).start()
        loop.start()
        while not reconciler.synced_since_s:  # kopf looks for the CRDs only once.
            await asyncio.sleep(0.1)
        threading.Thread(target=_watch_teams, args=(client, reconciler), daemon=True).start()
        if gateway_at:
            tasks.append(asyncio.create_task(listener.serve(gateway, listener.bind(*gateway_at))))

    def wake(event: Json) -> None:
        if (changed := event["object"])["kind"] == "SchedulingPolicy":
            observed = changed.get("status", {}).get("observedGeneration")
            if event["type"] == "DELETED" or observed != changed["metadata"]["generation"]:
                loop.wake()

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        loop.stop()
        await server.cleanup()
        for task in tasks:
            task.cancel()

    _quieten_kopf()
    # By default nearly every report would start a collection, and many would walk the whole fleet.
    gc.freeze()
    gc.set_threshold(20_000)
    # Otherwise kopf names itself after its user, who in a container need not have a name.
    os.environ.setdefault("POD_ID", "dbsched-operator")
    # Standalone, because an entry of another operator's in a shared peering object would pause us.
    # The namespace narrows only the kinds that have one.
    kopf.run(
        registry=registry,
        settings=watching.register(registry, client, reconciler.informers, wake),
        standalone=True,
        namespaces=[settings.namespace],
    )


def _watch_teams(client: Client, reconciler: Reconciler) -> None:
    """A kopf operator has one scope, and only these may be watched in every namespace."""
    registry = kopf.OperatorRegistry()
    settings = watching.register(registry, client, reconciler.team_informers, lambda _: None)
    kopf.run(registry=registry, settings=settings, standalone=True, clusterwide=True)


def _quieten_kopf() -> None:
    """It logs each call of a handler, and attaches its settings, which JSON cannot hold."""

    def without_settings(record: logging.LogRecord) -> bool:
        vars(record).pop("settings", None)
        return True

    logging.getLogger("kopf").setLevel(logging.WARNING)
    logging.getLogger("kopf.objects").addFilter(without_settings)
