"""The demo's node: one PostgreSQL under pgbench, and batch neighbours."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import psutil

from testbed.agent import Agent
from testbed.cgroups import Container, Pod, RealTime
from testbed.harness import CPUS, Testbed
from testbed.load import Load, Operations, Pgbench, spin

SLO_S = 0.02
DRAIN_S = 1


@dataclass(frozen=True)
class Measured:
    """One measured window."""

    operations: Mapping[str, Operations]
    """By the name of the load."""
    busy: float
    """The share of the CPUs in use."""
    duration_s: float


class Shop(Testbed):
    """The database and each neighbour ask for the same CPU. The agent asks for what the chart does.

    Clients stand for other machines: they are in an unmanaged pod that outweighs all others, or
    with `real_time` in none.
    """

    def __init__(
        self, limit_cores: float | None = None, real_time: bool = False, **server: bool
    ) -> None:
        """`server` has options of `Postgres`."""
        super().__init__()
        self._limit_cores, self._real_time, self._server = limit_cores, real_time, server

    def populate(self) -> None:
        if self._real_time:
            self.client: Container = RealTime()
            self.callback(self.client.stop)
        else:
            self.client = self.node.add_pod("client", 100, qos="Guaranteed").main
        self.add_agent_pod()
        self.pod = self.node.add_pod("orders", self._limit_cores or 0.5, self._limit_cores)
        settings = {"shared_buffers": "512MB", "max_wal_size": "4GB", "max_connections": 600}
        self.db = self.postgres(self.pod, scale=10, settings=settings, **self._server)

    def add_neighbour(self, name: str) -> Pod:
        """A batch pod that would use every CPU."""
        pod = self.node.add_pod(name, 0.5, labels={"app": "batch"})
        spin(pod.main, CPUS)
        return pod

    def policy(self, mode: str, model: str = "hdrl") -> dict[str, Any]:
        """One policy for every case, as a DBA might write it."""
        rules = [
            {"class": "olap", "user": "analyst"},
            {"class": "olap", "application": "reports"},
            {"class": "olap", "cpuTimeOver": "2s"},
        ]
        slo = {"oltp": {"p99": f"{SLO_S * 1000:g}ms"}, "olap": {"p99": "30s"}}
        entries = [
            self.entry("orders", "oltp", rules=rules, slo=slo),
            self.entry("batch", "background"),
        ]
        return {"mode": mode, "databases": entries, "model": {"builtin": model}}

    @contextmanager
    def running(self, mode: str, model: str = "hdrl") -> Iterator[Agent]:
        with self.agent(self.policy(mode, model)) as agent:
            yield agent.start()

    def play(
        self,
        loads: Mapping[str, Load],
        warm_up_s: int,
        duration_s: int,
        *,
        port: int | None = None,
        window: Callable[[float], object] = time.sleep,
    ) -> Measured:
        """Run loads together, and measure after a warm-up. `window` passes the measured time."""
        total_s = warm_up_s + duration_s + DRAIN_S
        runs = {
            name: Pgbench(load, self.db, self.client, total_s, port) for name, load in loads.items()
        }
        time.sleep(warm_up_s)
        start, _ = time.time(), psutil.cpu_percent(percpu=True)
        window(duration_s)
        end, percents = time.time(), psutil.cpu_percent(percpu=True)
        busy = fmean(percents[cpu] for cpu in os.sched_getaffinity(0)) / 100
        operations = {name: run.operations(start, end) for name, run in runs.items()}
        return Measured(operations, busy, end - start)
