"""Prints what a rollout costs the operator, and how fast a rollback reaches every node."""

import argparse
import asyncio
import gc
import json
import resource
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import psutil
import yaml

from bench.fleet.agents import Agent, session_for
from bench.fleet.teams import Teams
from dbsched_api.database import Mode
from dbsched_api.kube.client import DATABASES, POLICIES, SCHEDULES
from dbsched_api.revision import KERNEL
from testbed import operator
from testbed.cluster.control_plane import ControlPlane, control_plane

PATIENCE_S = 600
CHANGING = 20
"""One ScheduledDatabase in this many is rolled out beside the policy."""
COLUMNS = (
    "Stage",
    "Seconds",
    "Reports a second",
    "Operator, of a core",
    "API server and etcd",
    "Simulated agents",
    "Operator's peak MiB",
    "Status bytes",
)


class Story:
    """A policy and some teams' databases are applied, changed, and taken back in mid-canary."""

    def __init__(
        self, plane: ControlPlane, agents: Sequence[Agent], teams: Teams, pid: int
    ) -> None:
        self._teams = teams
        self._api, self._agents = operator.client_of(plane.kubeconfig), agents
        self._operator, me = psutil.Process(pid), psutil.Process()
        servers = [each for each in me.children(True) if each.name() in ("kube-apiserver", "etcd")]
        self._spenders = [self._operator], servers, [me]
        self._policy = yaml.safe_load((operator.ROOT / "examples/postgresql.yaml").read_bytes())
        self._path = f"{POLICIES}/{self._policy['metadata']['name']}"
        self._status: dict[str, Any] = {}

    async def run(self, quiet_s: int, shadow_s: int, canary_s: int) -> None:
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        await self._apply(mode="Enforce", rollout={"steps": []}, teams={"namespaceSelector": {}})
        await self._stage("first apply", lambda _: self._status.get("phase") == "Healthy")
        teams, created = self._teams, asyncio.create_task(self._teams.create())
        await self._stage("all teams at once", lambda _: created.done())
        await created
        await self._stage("afterwards", lambda elapsed_s: elapsed_s >= quiet_s)

        self._policy["spec"]["databases"][0]["floor"] = "10%"
        steps = [
            {"shadow": {"duration": f"{shadow_s}s"}},
            {"canary": {"nodes": "25%", "duration": "1h"}},
        ]
        await self._apply(rollout={"steps": steps})
        for name in teams.names[::CHANGING]:
            await teams.edit(name, floor="4%")
        await self._stage("shadow", lambda _: self._status.get("analysis"))
        await self._stage("canary", lambda elapsed_s: elapsed_s >= canary_s)
        judged, sizes = self._status, await asyncio.to_thread(self._largest_objects)

        for name in teams.names[:1]:
            await teams.edit(name, rollout={"rollbackTo": KERNEL})
        await self._stage(
            "a team's rollback", lambda _: all(teams.is_in(Mode.SHADOW, n) for n in teams.names[:1])
        )
        await self._apply(rollout={"steps": steps, "rollbackTo": KERNEL})
        await self._stage("rollback, until every agent has it", lambda _: self._rolled_back())
        await self._stage("until every agent has confirmed it", lambda _: self._all_ready())
        print(f"\nIn the canary: {judged['nodes']}, {judged['analysis']['design']}")
        print(judged["message"])
        print("The largest objects, in bytes:", sizes)

    def _largest_objects(self) -> dict[str, int]:
        return {
            path.rpartition("/")[2]: max(
                map(_size, self._api.items(path, {"limit": 100})), default=0
            )
            for path in (POLICIES, DATABASES, SCHEDULES)
        }

    def _rolled_back(self) -> bool:
        return all(
            spec
            and spec.stable.revision == KERNEL
            and not spec.candidate
            and spec.teams
            and spec.teams.mode is Mode.SHADOW
            for spec in (agent.spec for agent in self._agents)
        )

    def _all_ready(self) -> bool:
        ready = self._status["nodes"]["ready"] == len(self._agents)
        return bool(ready and self._status["phase"] == "RolledBack")

    async def _apply(self, **fields: object) -> None:
        self._policy["spec"] |= fields
        await asyncio.to_thread(self._api.apply, self._path, self._policy)

    async def _stage(self, name: str, is_over: Callable[[float], object]) -> None:
        start_s, cpu_s, reports, largest = time.monotonic(), self._cpu_s(), self._reports(), 0
        while not is_over(elapsed_s := time.monotonic() - start_s):
            if elapsed_s > PATIENCE_S:
                raise TimeoutError(f"{name}: {self._status.get('message')}")
            await asyncio.sleep(0.25)
            policy = await asyncio.to_thread(self._api.get, self._path)
            self._status = (policy or {}).get("status", {})
            largest = max(largest, _size(self._status))
        cells = (
            name,
            f"{elapsed_s:.1f}",
            f"{(self._reports() - reports) / elapsed_s:.0f}",
            *(f"{(b - a) / elapsed_s:.0%}" for a, b in zip(cpu_s, self._cpu_s(), strict=True)),
            f"{self._peak_mib():.0f}",
            str(largest),
        )
        print(f"| {' | '.join(cells)} |", flush=True)

    def _cpu_s(self) -> list[float]:
        return [sum(sum(each.cpu_times()[:2]) for each in group) for group in self._spenders]

    def _reports(self) -> int:
        return sum(agent.reports for agent in self._agents)

    def _peak_mib(self) -> float:
        with open(f"/proc/{self._operator.pid}/status") as lines:
            return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def _size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))


async def _run(plane: ControlPlane, pid: int, options: argparse.Namespace) -> None:
    async with session_for(plane) as session, asyncio.TaskGroup() as group:
        agents = [Agent(session, number) for number in range(options.nodes)]
        teams = Teams(session, agents, options.databases)
        tasks: list[asyncio.Task[None]] = []
        for agent in agents:
            await agent.join()
            tasks += (group.create_task(agent.watch()), group.create_task(agent.report()))
        story = Story(plane, agents, teams, pid)
        await story.run(options.quiet_seconds, options.shadow_seconds, options.canary_seconds)
        for task in tasks:
            task.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--databases", type=int, default=2000)
    parser.add_argument("--quiet-seconds", type=int, default=60)
    parser.add_argument("--shadow-seconds", type=int, default=40)
    parser.add_argument("--canary-seconds", type=int, default=130)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.set_threshold(100_000)  # A full collection would stall every simulated agent at once.
    with ExitStack() as stack:
        plane = stack.enter_context(control_plane())
        log = plane.logs / "operator"
        process = stack.enter_context(operator.running(operator.prepare(plane), log))
        try:
            asyncio.run(_run(plane, process.pid, options))
        finally:
            for line in log.read_text().splitlines():
                if '"ERROR"' in line:
                    print(line)


if __name__ == "__main__":
    main()
