"""The agent's HTTP endpoints. All are read-only."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from dbsched_agent.telemetry import live
from dbsched_agent.telemetry.metrics import AgentCollector
from dbsched_agent.telemetry.recorder import Track
from dbsched_agent.telemetry.reporter import Reporter
from dbsched_api.live import CHANGES_PATH, HISTORY_PATH, LIVE_PATH, Record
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
        HISTORY_PATH: _streamed(reporter.history),
        TRACE_PATH: _streamed(reporter.trace),
    }.items():
        app.router.add_get(path, handler)
    return app


def _json(record: Record) -> web.Response:
    return web.Response(text=record.model_dump_json(), content_type="application/json")


def _streamed(track: Track) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            since_s = float(request.query.get("since", 0))
        except ValueError:
            raise web.HTTPBadRequest(text="since must be a Unix time\n") from None
        response = web.StreamResponse(headers={"Content-Type": "application/gzip"})
        await response.prepare(request)
        for part in track.archive.read(since_s, track.unfiled()):
            await response.write(part)
        return response

    return handle
