"""Prints what a rollout costs the operator, and how fast a rollback reaches every node."""

import argparse
import asyncio
import json
import resource
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import psutil
import yaml

from bench.fleet.agents import Agent, session_for
from dbsched_api.kube.client import POLICIES
from dbsched_api.revision import KERNEL
from testbed import operator
from testbed.cluster.control_plane import ControlPlane, control_plane

PATIENCE_S = 600


class Story:
    """One policy is applied, changed, and taken back in mid-canary."""

    def __init__(self, plane: ControlPlane, agents: Sequence[Agent], pid: int) -> None:
        self._api, self._agents = operator.client_of(plane.kubeconfig), agents
        self._operator = psutil.Process(pid)
        self._policy = yaml.safe_load((operator.ROOT / "examples/postgresql.yaml").read_bytes())
        self._path = f"{POLICIES}/{self._policy['metadata']['name']}"
        self._status: dict[str, Any] = {}

    async def run(self, shadow_s: int, canary_s: int) -> None:
        print("| Stage | Seconds | Reports a second | CPU, of a core | Peak MiB | Status bytes |")
        print("|---" * 6 + "|")
        await self._apply(mode="Enforce", rollout={"steps": []})
        await self._stage("first apply", lambda _: self._status.get("phase") == "Healthy")

        self._policy["spec"]["databases"][0]["floor"] = "10%"
        steps = [
            {"shadow": {"duration": f"{shadow_s}s"}},
            {"canary": {"nodes": "25%", "duration": "1h"}},
        ]
        await self._apply(rollout={"steps": steps})
        await self._stage("shadow", lambda _: self._status.get("analysis"))
        await self._stage("canary", lambda elapsed_s: elapsed_s >= canary_s)
        judged = self._status

        await self._apply(rollout={"steps": steps, "rollbackTo": KERNEL})
        await self._stage("rollback, until every agent has it", lambda _: self._rolled_back())
        await self._stage("until every agent has confirmed it", lambda _: self._all_ready())
        print(f"\nIn the canary: {judged['nodes']}, {judged['analysis']['design']}")
        print(judged["message"])

    def _rolled_back(self) -> bool:
        specs = (agent.spec for agent in self._agents)
        return all(spec and spec.stable.revision == KERNEL and not spec.candidate for spec in specs)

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
            largest = max(largest, len(json.dumps(self._status, separators=(",", ":"))))
        cells = (
            name,
            f"{elapsed_s:.1f}",
            f"{(self._reports() - reports) / elapsed_s:.0f}",
            f"{(self._cpu_s() - cpu_s) / elapsed_s:.1%}",
            f"{self._peak_mib():.0f}",
            str(largest),
        )
        print(f"| {' | '.join(cells)} |", flush=True)

    def _cpu_s(self) -> float:
        return sum(self._operator.cpu_times()[:2])

    def _reports(self) -> int:
        return sum(agent.reports for agent in self._agents)

    def _peak_mib(self) -> float:
        with open(f"/proc/{self._operator.pid}/status") as lines:
            return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


async def _run(plane: ControlPlane, pid: int, options: argparse.Namespace) -> None:
    async with session_for(plane) as session, asyncio.TaskGroup() as group:
        agents = [Agent(session, number) for number in range(options.nodes)]
        tasks: list[asyncio.Task[None]] = []
        for agent in agents:
            await agent.join()
            tasks += (group.create_task(agent.watch()), group.create_task(agent.report()))
        await Story(plane, agents, pid).run(options.shadow_seconds, options.canary_seconds)
        for task in tasks:
            task.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--shadow-seconds", type=int, default=40)
    parser.add_argument("--canary-seconds", type=int, default=130)
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        plane = stack.enter_context(control_plane())
        log = plane.logs / "operator"
        process = stack.enter_context(operator.running(operator.prepare(plane), log))
        try:
            asyncio.run(_run(plane, process.pid, options))
        finally:
            for line in log.read_text().splitlines():
                if '"INFO"' not in line:
                    print(line)


if __name__ == "__main__":
    main()
