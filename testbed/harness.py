"""The harness under the demo and every benchmark on the real kernel.

with Testbed() as bed:
    db = bed.postgres(bed.node.add_pod("orders"))
    bed.add_agent_pod()
    with bed.agent({"mode": "Enforce", "databases": [bed.entry("orders", "oltp")]}) as agent:
        agent.start()
"""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from dbsched_api.labels import AGENT_LABELS
from testbed.agent import Agent
from testbed.cgroups import Node, Pod
from testbed.mysql import Mysql
from testbed.postgres import Postgres

CPUS = 2
"""Everything runs on this many, so that the same load means the same on any machine."""
AGENT_REQUEST_CORES = 0.1
"""As in the chart."""


def policy_entry(name: str, engine: str, work_class: str, **fields: Any) -> dict[str, Any]:
    """As in YAML, for the pods labelled `app: <name>`."""
    place = {"name": name, "namespace": "default", "podSelector": {"matchLabels": {"app": name}}}
    return place | {"engine": engine, "class": work_class} | fields


class Testbed(ExitStack):
    """A node of real cgroups. Leaving the block ends all that was started on it."""

    __test__ = False  # Or pytest would take it for a class of tests, by its name.

    def __init__(self, cpus: int | None = CPUS) -> None:
        """With None for `cpus` it has all of the machine's."""
        super().__init__()
        self._cpus = cpus
        self.databases: dict[str, Any] = {}
        """By the name of the pod, which is also that of the Secret with its monitoring login."""
        self.secrets: dict[str, Mapping[str, bytes]] = {}
        """Any others."""

    def __enter__(self) -> Self:
        try:
            self.callback(os.sched_setaffinity, 0, allowed := os.sched_getaffinity(0))
            os.sched_setaffinity(0, sorted(allowed)[: self._cpus])
            self.node = self.enter_context(Node())
            # Whatever else the host runs should not be mistaken for the load.
            self.node.root.set_request(20)
            self.populate()
        except BaseException:
            self.close()
            raise
        return self

    def populate(self) -> None:
        """For a subclass to add its pods."""

    def add_agent_pod(self, request_cores: float = AGENT_REQUEST_CORES, **options: Any) -> None:
        """The agent's CPU comes out of the node's, like any pod's."""
        self.agent_pod = self.node.add_pod("dbsched", request_cores, labels=AGENT_LABELS, **options)

    def postgres(self, pod: Pod, *arguments: Any, **options: Any) -> Postgres:
        database = self.enter_context(Postgres(*arguments, container=pod.main, **options))
        self.databases[pod.name] = database
        return database

    def mysql(self, pod: Pod, flavor: str, **options: Any) -> Mysql:
        database = self.enter_context(Mysql(flavor, pod.main, **options))
        self.databases[pod.name] = database
        return database

    def entry(self, name: str, work_class: str, **fields: Any) -> dict[str, Any]:
        """A pod's entry: with its connection if it runs a database, or else generic."""
        if name not in self.databases:
            return policy_entry(name, "generic", work_class, **fields)
        connection = {"secretName": name, "port": self.databases[name].port}
        engine = "mysql" if isinstance(self.databases[name], Mysql) else "postgresql"
        return policy_entry(name, engine, work_class, connection=connection, **fields)

    def agent(self, policy: Mapping[str, Any], kind: type[Agent] = Agent) -> Agent:
        """The real agent, to be entered and then started."""
        secrets = {name: database.secret for name, database in self.databases.items()}
        return kind(
            self.node, policy, secrets=secrets | self.secrets, wrap=self.agent_pod.main.command
        )
