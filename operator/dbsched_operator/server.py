"""The operator's /healthz and /metrics."""

from collections.abc import Callable, Iterable, Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from dbsched_api.policy_status import Phase
from dbsched_operator.kube.resources import StoredPolicy


class _PolicyCollector(Collector):
    def __init__(self, policies: Callable[[], Iterable[StoredPolicy]]) -> None:
        self._policies = policies

    def collect(self) -> Iterator[GaugeMetricFamily]:
        phases = GaugeMetricFamily(
            "dbsched_policy_phase",
            "1 for the phase that a policy is in.",
            labels=["policy", "phase"],
        )
        nodes = GaugeMetricFamily(
            "dbsched_policy_nodes",
            "A policy's nodes, as in its status.",
            labels=["policy", "state"],
        )
        for stored in self._policies():
            for phase in Phase:
                phases.add_metric([stored.metadata.name, phase], stored.status.phase is phase)
            for state, count in stored.status.nodes:
                nodes.add_metric([stored.metadata.name, state], count)
        yield from (phases, nodes)


def application(
    trouble: Callable[[], str | None], policies: Callable[[], Iterable[StoredPolicy]]
) -> web.Application:
    registry = CollectorRegistry()
    registry.register(_PolicyCollector(policies))
    ProcessCollector(registry=registry)

    async def healthz(_: web.Request) -> web.Response:
        cause = trouble()
        return web.Response(status=500 if cause else 200, text=cause or "ok")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/metrics", metrics)])
    return app
