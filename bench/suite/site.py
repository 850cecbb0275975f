"""One scenario's node: its pods, their servers and data, and dbsched's policy for them."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from bench.stage import CPUS
from bench.suite import operations as ops
from bench.suite import worker
from bench.suite.costs import cost_s
from bench.suite.peers.peer import AGENT_REQUEST_CORES
from bench.suite.scenarios import PODS, Scenario, Size
from bench.suite.seat import Seat
from testbed import chdb_front
from testbed.agent import Agent
from testbed.cgroups import Node, Pod
from testbed.cluster.kube import eventually
from testbed.janitor import Janitor
from testbed.postgres import Postgres

_SETTINGS = {
    "shared_buffers": "256MB",
    "max_wal_size": "4GB",
    "max_parallel_workers_per_gather": 0,
    "jit": "off",
}
_ENGINES = {"shop": "postgresql", "catalogue": "postgresql", "warehouse": "clickhouse"}
_STOCK_LOG_FLUSH_MS = 7500


class Site:
    def __init__(self, scenario: Scenario, exits: ExitStack) -> None:
        self.scenario, self._exits = scenario, exits
        exits.callback(os.sched_setaffinity, 0, allowed := os.sched_getaffinity(0))
        os.sched_setaffinity(0, sorted(allowed)[:CPUS])
        self._janitor = exits.enter_context(Janitor())
        self.node = exits.enter_context(Node())
        self.node.root.set_request(20)
        self.agent_pod = self.node.add_pod("dbsched", AGENT_REQUEST_CORES)
        self._databases: dict[str, Postgres] = {}
        self.seats = {name: self._seat(name) for name in scenario.pods}
        self.costs_s = {
            name: asyncio.run(cost_s(self.seats[stream.pod], stream))
            for name, stream in scenario.streams.items()
        }

    @contextmanager
    def agent(self, model: str) -> Iterator[Agent]:
        """The real agent, enforcing. Its CPU comes out of the node's, like any pod's."""
        entries = [self._entry(name, seat) for name, seat in self.seats.items()]
        policy = {"mode": "Enforce", "databases": entries, "model": {"builtin": model}}
        with Agent(self.node, policy, wrap=self.agent_pod.main.command) as agent:
            for name, database in self._databases.items():
                database.write_secret(agent.secrets / name)
            (secret := agent.secrets / "warehouse").mkdir()
            (secret / "username").write_text("monitor")
            (secret / "password").write_text("swordfish")
            yield agent.start()

    def tidy(self) -> None:
        """End what the last run left running, and give the next the same tables."""
        for name, database in self._databases.items():
            database.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename "
                "IN ('app', 'analyst')"
            )
            if PODS[name][0] == "shop":
                database.sql("TRUNCATE pgbench_history; VACUUM pgbench_branches, pgbench_tellers")

    def _seat(self, name: str) -> Seat:
        size = self.scenario.sizes.get(name, Size())
        pod, tiers = self.node.add_pod(name, size.request_cores, size.limit_cores), self.node.tiers
        return Seat(
            work_class=PODS[name][1],
            size=size,
            url=self._serve(pod),
            pod=pod.cgroup,
            container=pod.main.cgroup,
            tier=tiers["Burstable"] if pod.qos == "Burstable" else None,
            refuge=tiers["BestEffort"].child(name).make(),
        )

    def _serve(self, pod: Pod) -> str:
        server = PODS[pod.name][0]
        if server in ("shop", "catalogue"):
            scale, schema = (ops.SCALE, ops.SHOP) if server == "shop" else (1, ops.CATALOGUE)
            database = Postgres(container=pod.main, scale=scale, settings=_SETTINGS)
            self._databases[pod.name] = self._exits.enter_context(database)
            database.trust_clients()
            database.sql(schema)
            return database.url()
        folder = self._janitor.folder("dbsched-server-")
        if server == "warehouse":
            pod.spawn(chdb_front.command(folder, _STOCK_LOG_FLUSH_MS))
        else:
            pod.spawn([sys.executable, "-I", worker.__file__, folder])
        file = folder / "port"
        url = f"http://127.0.0.1:{eventually(lambda: file.exists() and file.read_text(), server)}/"
        if server == "warehouse":
            asyncio.run(_once(url, ops.ROLL_UP._replace(text=ops.WAREHOUSE)))
        return url

    def _entry(self, name: str, seat: Seat) -> dict[str, Any]:
        """Defaults throughout, with the SLOs that the scenario is scored by."""
        streams = [each for each in self.scenario.streams.values() if each.pod == name]
        scored = {each.operation.work_class for each in streams if each.cores}
        entry: dict[str, Any] = {
            "name": name,
            "namespace": "default",
            "podSelector": {"matchLabels": {"app": name}},
            "engine": _ENGINES.get(PODS[name][0], "generic"),
            "class": seat.work_class,
            "slo": {each: {"p99": f"{ops.SLO_S[each] * 1000:g}ms"} for each in scored},
        }
        if entry["engine"] != "generic":
            entry["connection"] = {"secretName": name, "port": urlsplit(seat.url).port}
        if PODS[name][0] == "shop":
            entry["rules"] = [{"class": "olap", "user": "analyst"}]
        return entry


@contextmanager
def site(scenario: Scenario) -> Iterator[Site]:
    with ExitStack() as exits:
        yield Site(scenario, exits)


async def _once(url: str, operation: ops.Operation) -> None:
    async with ops.session(url, operation) as perform:
        await perform(0.5)
