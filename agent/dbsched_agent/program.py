"""Puts the agent's parts together, and runs them until a stop signal."""

import asyncio
import gc
import logging
from contextlib import suppress

from aiohttp import web

from dbsched_agent.actuators.audit import Audit
from dbsched_agent.actuators.enforcer import Enforcer
from dbsched_agent.inputs.files import BadFiles, FileSource
from dbsched_agent.inputs.source import Source
from dbsched_agent.loop import Loop
from dbsched_agent.options import CannotStart, Files, Options
from dbsched_agent.pace import drive
from dbsched_agent.sensors.sensor import Sensor
from dbsched_agent.state import StateDir
from dbsched_agent.supervisor import Supervision
from dbsched_agent.telemetry.reporter import Reporter
from dbsched_agent.telemetry.server import application, private_application
from dbsched_agent.telemetry.status import VERSION
from dbsched_agent.watchdog import Watchdog
from dbsched_api.labels import AGENT_NAME

log = logging.getLogger(__name__)

SUPERVISOR_START_S = 15.0


def run(options: Options, state: StateDir, watchdog: Watchdog, supervision: Supervision) -> None:
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve(options, state, watchdog, supervision))
    log.info("stopped")


async def _serve(
    options: Options, state: StateDir, watchdog: Watchdog, supervision: Supervision
) -> None:
    events, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    watchdog.on_stop = lambda: events.call_soon_threadsafe(task.cancel)
    if watchdog.stopping:
        return

    source, sensor = _source(options, state), Sensor(options.cgroup_root)
    # What was imported lives for ever, so the collector need never walk it.
    gc.freeze()
    gc.enable()
    capabilities = sensor.capabilities | {"writes": str(not options.shadow_only).lower()}
    reporter = Reporter(options.node, source, state, Audit(), capabilities, sensor.counters)
    enforcer = Enforcer(state, reporter.audit, not options.shadow_only, supervision.ensure)
    loop = Loop(source, sensor, enforcer, reporter, state)
    server, private = (
        web.AppRunner(each(reporter), access_log=None, shutdown_timeout=0.5)
        for each in (application, private_application)
    )
    await server.setup()
    await private.setup()
    try:
        ports = {"port": await _listen(server, options.host, options.port)}
        if options.private_port is not None:
            ports["private_port"] = await _listen(private, "127.0.0.1", options.private_port)
        log.info("listening", extra={**ports, "version": VERSION})
        async with asyncio.TaskGroup() as group:
            group.create_task(source.run(loop.wake))
            if not options.shadow_only:
                await _await_supervisor(supervision)
            await drive(loop, reporter, watchdog.beat, supervision.hurry)
    finally:
        await server.cleanup()
        await private.cleanup()
        sensor.close()


async def _await_supervisor(supervision: Supervision) -> None:
    """Its container starts after ours, and that is no cause for a warning."""
    with suppress(TimeoutError):
        async with asyncio.timeout(SUPERVISOR_START_S):
            while not supervision.ensure():
                await asyncio.sleep(0.05)


def _source(options: Options, state: StateDir) -> Source:
    given = options.source
    if isinstance(given, Files):
        try:
            return FileSource(given.policy, given.pods, given.secrets)
        except BadFiles as error:
            raise CannotStart(str(error)) from None
    # Without a cluster, the Kubernetes client would be a tenth of the start.
    from dbsched_agent.inputs.cluster import ClusterSource
    from dbsched_agent.inputs.informer import Patience
    from dbsched_api.kube import login
    from dbsched_api.kube.client import Client

    try:
        client = Client(lambda: login.from_service_account(given.account_dir), AGENT_NAME)
    except login.LoginError as error:
        raise CannotStart(str(error)) from None
    return ClusterSource(client, options.node, given.namespace, state, Patience())


async def _listen(server: web.AppRunner, host: str | None, port: int) -> int:
    try:
        await web.TCPSite(server, host, port).start()
    except OSError as error:
        raise CannotStart(f"cannot listen on {host or ''}:{port}: {error.strerror}") from None
    return int(server.addresses[0][1])
