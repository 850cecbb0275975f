"""Has kopf watch for the informers.

The only resource handlers are for raw events, so kopf adds no finalizer or annotation to anything.
"""

import asyncio
from collections.abc import Callable, Collection
from itertools import count, repeat
from typing import Any

import aiohttp
import kopf

from dbsched_api.kube.client import RELOGIN_S, TIMEOUT_S, Client, Json
from dbsched_operator.kube.informer import WATCH_S, Informer


def register(
    registry: kopf.OperatorRegistry,
    client: Client,
    informers: Collection[Informer[Any]],
    on_event: Callable[[Json], None],
) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled, settings.posting.enabled = True, False
    settings.watching.server_timeout, settings.watching.client_timeout = WATCH_S, TIMEOUT_S
    settings.networking.error_backoffs = repeat(2)  # By default, kopf gives up within a minute.
    # These three keep kopf from holding or copying a whole fleet's objects.
    settings.watching.chunk_size = 100
    settings.queueing.idle_timeout = 0.05
    settings.persistence.diffbase_storage = _NoDiffs()
    by_path, attempts = {informer.path: informer for informer in informers}, count()

    async def observe(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """kopf's handlers are not told how its requests fare."""
        request.server_hostname = client.login.tls_server_name
        response = await send(request)
        if response.ok and (informer := by_path.get(request.url.path)):
            if "watch" in request.url.query:
                response.content.on_eof(informer.confirm)
            else:  # kopf lists after a gap in its watch, and will not tell what was deleted in it.
                informer.invalidate()
        return response

    @kopf.on.login(registry=registry, backoff=RELOGIN_S)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        """kopf's own login could choose another cluster than the one that the client talks to."""
        if next(attempts):  # kopf asks again only when it was refused.
            await asyncio.sleep(RELOGIN_S)
            client.unauthorized = True
        session = aiohttp.ClientSession(
            headers=await asyncio.to_thread(client.authorization),
            connector=aiohttp.TCPConnector(ssl=client.tls),
            proxy=client.pool.proxy and client.pool.proxy.url,
            middlewares=[observe],
        )
        return kopf.AiohttpSession(server=client.login.host, aiohttp_session=session)

    async def enqueue(*, event: Any, param: Any = None, **_: Any) -> None:
        if event["type"]:  # It is None for kopf's lists, and the informer makes its own.
            param.enqueue(event["object"], event["type"] == "DELETED")
            on_event(event)

    for path, informer in by_path.items():
        parts = path.split("/")
        group, plural = parts[2] if parts[1] == "apis" else "", parts[-1]
        kopf.on.event(group, plural, id=plural, param=informer, registry=registry)(enqueue)
        if selector := informer.selector.get("labelSelector"):
            settings.watching.label_selectors[group, plural] = str(selector)
    return settings


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}
