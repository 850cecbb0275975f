"""The agent's HTTP endpoints. All are read-only."""

from collections.abc import Awaitable, Callable
from math import inf

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from dbsched_agent.telemetry import live
from dbsched_agent.telemetry.archive import Archive
from dbsched_agent.telemetry.metrics import AgentCollector
from dbsched_agent.telemetry.reporter import Reporter
from dbsched_api.gain import TURNS_PATH
from dbsched_api.live import CHANGES_PATH, HISTORY_PATH, LIVE_PATH, Record
from dbsched_api.periods import PERIODS_PATH
from dbsched_api.trace import TRACE_PATH

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def application(reporter: Reporter) -> web.Application:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    for collector in (
        AgentCollector(reporter),
        reporter.tick_durations,
        reporter.event_delays,
        ProcessCollector(registry=None),
    ):
        registry.register(collector)

    async def healthz(_: web.Request) -> web.Response:
        # It shares a thread with the loop, so a loop that hangs gives no answer.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if reporter.ready:
            return web.Response(text="ok\n")
        causes = [problem.message for problem in reporter.result.problems if not problem.pod]
        return web.Response(status=503, text="\n".join(["no whole tick yet", *causes, ""]))

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    async def node_state(_: web.Request) -> web.Response:
        return _json(live.node_state(reporter.node, reporter.result))

    async def changes(request: web.Request) -> web.Response:
        return _json(live.changes(reporter.audit.recent(request.query.get("pod"))))

    app = web.Application()
    for path, handler in {
        "/healthz": healthz,
        "/readyz": readyz,
        "/metrics": metrics,
        LIVE_PATH: node_state,
        CHANGES_PATH: changes,
        HISTORY_PATH: _streamed(reporter.history.archive, reporter.history.unfiled),
        TRACE_PATH: _streamed(reporter.trace.archive, reporter.trace.unfiled),
        TURNS_PATH: _streamed(reporter.turns.archive),
    }.items():
        app.router.add_get(path, handler)
    return app


def private_application(reporter: Reporter) -> web.Application:
    """It names users, applications, shapes and tags, so it listens on the pod's own loopback.

    The way there is a port-forward, which the API server authorises.
    """

    async def node_state(_: web.Request) -> web.Response:
        return _json(live.node_state(reporter.node, reporter.result, named=True))

    async def periods(request: web.Request) -> web.Response:
        span_s = _unix_time(request, "since", 0.0), _unix_time(request, "until", inf)
        body = await reporter.periods.read(*span_s, request.query.get("pod"))
        if body is None:
            raise web.HTTPServiceUnavailable(text="its state folder cannot be read; see its log\n")
        return web.Response(body=body, content_type="application/gzip")

    app = web.Application()
    app.router.add_get(LIVE_PATH, node_state)
    app.router.add_get(PERIODS_PATH, periods)
    return app


def _unix_time(request: web.Request, name: str, default: float) -> float:
    try:
        return float(request.query.get(name, default))
    except ValueError:
        raise web.HTTPBadRequest(text=f"{name} must be a Unix time\n") from None


def _json(record: Record) -> web.Response:
    return web.Response(text=record.model_dump_json(), content_type="application/json")


def _streamed(archive: Archive, unfiled: Callable[[], bytes] = bytes) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        since_s, until_s = _unix_time(request, "since", 0.0), _unix_time(request, "until", inf)
        response = web.StreamResponse(headers={"Content-Type": "application/gzip"})
        await response.prepare(request)
        for part in archive.read(since_s, unfiled(), until_s):
            await response.write(part)
        return response

    return handle
