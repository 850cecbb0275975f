"""Many teams' ScheduledDatabases. Each has a primary and a replica, on different nodes."""

import asyncio
import random
from collections.abc import Sequence

import aiohttp

from bench.fleet.agents import Agent
from dbsched_api import labels
from dbsched_api.database import Mode
from dbsched_api.kube.client import DATABASES, databases_in
from dbsched_api.schedule import TeamDatabase

PER_NAMESPACE = 4
SPEC = {
    "mode": "Enforce",
    "podSelector": {"matchLabels": {"app": "orders"}},
    "engine": "postgresql",
    "class": "oltp",
    "connection": {"secretName": "monitor"},
    "rules": [{"class": "olap", "user": "analyst"}],
    "slo": {"oltp": {"p99": "50ms"}, "olap": {"p99": "10s"}},
}


class Teams:
    def __init__(self, session: aiohttp.ClientSession, agents: Sequence[Agent], count: int) -> None:
        self._session, chance = session, random.Random(0)
        self.names = [f"team{n // PER_NAMESPACE}/db{n % PER_NAMESPACE}" for n in range(count)]
        self._hosts = {name: chance.sample(agents, 2) for name in self.names}
        for name, hosts in self._hosts.items():
            for agent, role in zip(hosts, ("primary", "replica"), strict=True):
                agent.host(name, role)

    async def create(self) -> None:
        """Returns once each is Healthy."""
        for index, full_name in enumerate(self.names):
            namespace, name = full_name.split("/")
            if index % PER_NAMESPACE == 0:
                await self._post("/api/v1/namespaces", {"metadata": {"name": namespace}})
            head = {"apiVersion": labels.API_VERSION, "kind": "ScheduledDatabase"}
            body = {"metadata": {"name": name}, "spec": SPEC}
            await self._post(databases_in(namespace), head | body)
        while await self._phases() - {"Healthy"}:
            await asyncio.sleep(5)

    async def edit(self, full_name: str, **spec: object) -> None:
        namespace, name = full_name.split("/")
        async with self._session.patch(
            f"{databases_in(namespace)}/{name}",
            json={"spec": spec},
            headers={"Content-Type": "application/merge-patch+json"},
        ) as response:
            await response.read()

    def given(self, name: str) -> list[TeamDatabase | None]:
        """What each of its hosts has."""
        held = (agent.spec.team_databases if agent.spec else () for agent in self._hosts[name])
        return [next((each for each in own if each.name == name), None) for own in held]

    def is_in(self, mode: Mode, name: str) -> bool:
        """Whether all its hosts have it in this mode."""
        return all(each and each.stable.databases[0].mode is mode for each in self.given(name))

    async def _phases(self) -> set[str]:
        table = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}
        query = {"resourceVersion": "0", "includeObject": "None"}
        async with self._session.get(DATABASES, params=query, headers=table) as response:
            found = await response.json()
        column = [each["name"] for each in found["columnDefinitions"]].index("Phase")
        return {row["cells"][column] for row in found["rows"] or ()}

    async def _post(self, path: str, body: object) -> None:
        async with self._session.post(path, json=body) as response:
            await response.read()
