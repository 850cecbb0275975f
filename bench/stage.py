"""A small node for the demo and the benchmarks: a real PostgreSQL, neighbours and the agent."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from testbed.agent import Agent
from testbed.cgroups import Node, Pod
from testbed.load import Load, Operations, Pgbench, spin
from testbed.postgres import Postgres

CPUS = 2
"""Everything runs on this many, so that the same load means the same on any machine."""
SLO_S = 0.02
DRAIN_S = 1


@dataclass(frozen=True)
class Take:
    """One measured window."""

    operations: Mapping[str, Operations]
    """By the name of the load."""
    busy: float
    """The share of the CPUs in use."""
    duration_s: float


class Stage:
    """The database and each neighbour ask for the same CPU. The agent asks for what the chart does.

    Clients stand for other machines: they are in an unmanaged pod that outweighs all others.
    """

    def __init__(self, limit_cores: float | None = None) -> None:
        self._limit_cores = limit_cores

    def __enter__(self) -> "Stage":
        with ExitStack() as exits:
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, sorted(allowed)[:CPUS])
            exits.callback(os.sched_setaffinity, 0, allowed)
            self.node = exits.enter_context(Node())
            # Whatever else the host runs should not be mistaken for the load.
            self.node.root.set_request(20)
            self.client = self.node.add_pod("client", 100, qos="Guaranteed").main
            self.agent_pod = self.node.add_pod("dbsched", 0.1)
            self.pod = self.node.add_pod("orders", self._limit_cores or 0.5, self._limit_cores)
            settings = {"shared_buffers": "512MB", "max_wal_size": "4GB"}
            self.db = exits.enter_context(
                Postgres(container=self.pod.main, scale=10, settings=settings)
            )
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def add_neighbour(self, name: str) -> Pod:
        """A batch pod that would use every CPU."""
        pod = self.node.add_pod(name, 0.5, labels={"app": "batch"})
        spin(pod.main, CPUS)
        return pod

    def policy(self, mode: str, model: str = "hdrl") -> dict[str, Any]:
        """One policy for every case, as a DBA might write it."""
        orders = {
            "name": "orders",
            "namespace": "default",
            "podSelector": {"matchLabels": {"app": "orders"}},
            "engine": "postgresql",
            "class": "oltp",
            "connection": {"secretName": "monitor", "port": self.db.port},
            "rules": [
                {"class": "olap", "user": "analyst"},
                {"class": "olap", "application": "reports"},
                {"class": "olap", "cpuTimeOver": "2s"},
            ],
            "slo": {"oltp": {"p99": f"{SLO_S * 1000:g}ms"}, "olap": {"p99": "30s"}},
        }
        batch = {
            "name": "batch",
            "namespace": "default",
            "podSelector": {"matchLabels": {"app": "batch"}},
            "engine": "generic",
            "class": "background",
        }
        return {"mode": mode, "databases": [orders, batch], "model": {"builtin": model}}

    @contextmanager
    def agent(self, mode: str, model: str = "hdrl") -> Iterator[Agent]:
        wrap = self.agent_pod.main.command
        with Agent(self.node, self.policy(mode, model), wrap=wrap) as agent:
            self.db.write_secret(agent.secrets / "monitor")
            yield agent.start()

    def play(
        self,
        loads: Mapping[str, Load],
        warm_up_s: int,
        duration_s: int,
        *,
        port: int | None = None,
        window: Callable[[float], object] = time.sleep,
    ) -> Take:
        """Run loads together, and measure after a warm-up. `window` passes the measured time."""
        total_s = warm_up_s + duration_s + DRAIN_S
        runs = {
            name: Pgbench(load, self.db, self.client, total_s, port) for name, load in loads.items()
        }
        time.sleep(warm_up_s)
        start, used_s = time.time(), self.node.root.usage_s()
        window(duration_s)
        end, used_s = time.time(), self.node.root.usage_s() - used_s
        operations = {name: run.operations(start, end) for name, run in runs.items()}
        return Take(operations, used_s / (end - start) / CPUS, end - start)
