"""One pod under the real sensor and its engine, without the rest of the agent."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from dbsched_agent.engines import Target, open_engine
from dbsched_agent.engines.sensor import StatementSensor
from dbsched_agent.inputs.pods import parse_pod
from dbsched_agent.sensors.sensor import Sensor
from dbsched_api.database import Database
from testbed import tools
from testbed.cgroups import Pod
from testbed.harness import policy_entry


def entry(engine: str, **fields: Any) -> Database:
    """A policy's entry, as in YAML."""
    return Database.model_validate(policy_entry("db", engine, "oltp") | fields)


class Observed:
    """`secret` is read as it stands at each moment, under any name."""

    def __init__(
        self,
        pod: Pod,
        spec: Database,
        secret: Mapping[str, bytes] | None,
        tick_s: float = 1.0,
        statements: StatementSensor | None = None,
    ) -> None:
        """Without the sensor of `statements`, the engine only polls."""
        tools.apt("libbpf1")
        self._probe = statements
        self.secret = secret
        self.changes = 0
        self._news = asyncio.Event()
        self._info, self._spec, self._tick_s = parse_pod(pod.manifest()), spec, tick_s

    async def __aenter__(self) -> Self:
        self._sensor = Sensor(Path("/sys/fs/cgroup"))
        self.threads = self._sensor.threads(self._info.uid)
        self._sensor.measure([self._info], time.monotonic())
        target = Target(
            self._spec,
            "127.0.0.1",
            self.threads,
            lambda _: self.secret,
            self._changed,
            self._probe,
        )
        self.engine = open_engine(target)
        self.view = self.engine.view(self._spec)
        self._ticker = asyncio.create_task(self._tick())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ticker.cancel()
        await self.engine.close()
        if self._probe:
            await self._probe.close()
        self._sensor.close()

    async def change(self) -> None:
        """Wait until the engine next calls the loop."""
        self._news.clear()
        await self._news.wait()

    async def _tick(self) -> None:
        while True:
            self._sensor.measure([self._info], time.monotonic())
            self.engine.tick()
            if self._probe:
                self._probe.collect()
            self.view.labels()
            await asyncio.sleep(self._tick_s)

    def _changed(self) -> None:
        self.changes += 1
        self._news.set()
