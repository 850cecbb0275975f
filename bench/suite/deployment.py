"""One scenario's node: its pods, their servers and data, and dbsched's policy for them."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from bench.suite import operations as ops
from bench.suite import worker
from bench.suite.costs import cost_s
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import PODS, Scenario, Size
from testbed import chdb_front
from testbed.agent import Agent
from testbed.cgroups import Pod
from testbed.cluster.kube import eventually
from testbed.harness import Testbed
from testbed.janitor import Janitor

_SETTINGS = {
    "shared_buffers": "256MB",
    "max_wal_size": "4GB",
    "max_parallel_workers_per_gather": 0,
    "jit": "off",
}
_STOCK_LOG_FLUSH_MS = 7500


class Deployment(Testbed):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self.scenario = scenario

    def populate(self) -> None:
        scenario, self._janitor = self.scenario, self.enter_context(Janitor())
        self.add_agent_pod()
        self.pods = {name: self._add_pod(name) for name in scenario.pods}
        self.costs_s = {
            name: asyncio.run(cost_s(self.pods[stream.pod], stream))
            for name, stream in scenario.streams.items()
        }

    @contextmanager
    def enforcing(self, model: str) -> Iterator[Agent]:
        entries = [self._entry(name, pod) for name, pod in self.pods.items()]
        policy = {"mode": "Enforce", "databases": entries, "model": {"builtin": model}}
        with self.agent(policy) as agent:
            agent.set_secret("warehouse", {"username": b"monitor", "password": b"swordfish"})
            yield agent.start()

    def tidy(self) -> None:
        """End what the last run left running, and give the next the same tables."""
        for name, database in self.databases.items():
            database.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename "
                "IN ('app', 'analyst')"
            )
            if PODS[name][0] == "shop":
                database.sql("TRUNCATE pgbench_history; VACUUM pgbench_branches, pgbench_tellers")

    def _add_pod(self, name: str) -> ScenarioPod:
        size = self.scenario.sizes.get(name, Size())
        pod, qos_cgroups = (
            self.node.add_pod(name, size.request_cores, size.limit_cores),
            self.node.qos_cgroups,
        )
        return ScenarioPod(
            work_class=PODS[name][1],
            size=size,
            url=self._serve(pod),
            cgroup=pod.cgroup,
            container=pod.main.cgroup,
            burstable=qos_cgroups["Burstable"] if pod.qos == "Burstable" else None,
            best_effort=qos_cgroups["BestEffort"].child(name).make(),
        )

    def _serve(self, pod: Pod) -> str:
        server = PODS[pod.name][0]
        if server in ("shop", "catalogue"):
            scale, schema = (ops.SCALE, ops.SHOP) if server == "shop" else (1, ops.CATALOGUE)
            database = self.postgres(pod, scale=scale, settings=_SETTINGS)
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

    def _entry(self, name: str, pod: ScenarioPod) -> dict[str, Any]:
        """Defaults throughout, with the SLOs that the scenario is scored by."""
        streams = [each for each in self.scenario.streams.values() if each.pod == name]
        scored = {each.operation.work_class for each in streams if each.cores}
        slo = {each: {"p99": f"{ops.SLO_S[each] * 1000:g}ms"} for each in scored}
        entry = self.entry(name, pod.work_class, slo=slo)
        if PODS[name][0] == "warehouse":
            connection = {"secretName": name, "port": urlsplit(pod.url).port}
            entry |= {"engine": "clickhouse", "connection": connection}
        if PODS[name][0] == "shop":
            entry["rules"] = [{"class": "olap", "user": "analyst"}]
        return entry


async def _once(url: str, operation: ops.Operation) -> None:
    async with ops.session(url, operation) as perform:
        await perform(0.5)
