"""What the agent costs on a node of 110 pods, while it enforces and every CPU is busy."""

import time
from collections.abc import Sequence

from bench.scale import crowd
from bench.shared_node.site import Site
from bench.trials import Figures
from testbed.load import TRANSACTION, Load, Pgbench, spin

PODS = 110
BUSY_PODS = 8
PROCESSES = 5
"""In each other pod. They take turns to wake."""
RATE_PER_S = 600
"""Of all the databases together."""
WARM_UP_TICKS = 15
SCRAPE_EVERY_S = 30
ARMS = {"3 databases": (3, False), "20 teams": (20, True)}


def play(arms: Sequence[str], rounds: int, seconds: int) -> dict[str, list[Figures]]:
    return {arm: _measure(*ARMS[arm], rounds, seconds) for arm in arms}


def _measure(count: int, of_teams: bool, rounds: int, seconds: int) -> list[Figures]:
    with Site() as site:
        entries = []
        for number in range(count):
            pod = site.add_pod(f"team-{number}", f"db-{number}", 0.75 / count)
            site.postgres(pod, in_memory=True, settings={"shared_buffers": "16MB"})
            entries.append(site.entry(pod.name, "oltp", slo={"oltp": {"p99": "10ms"}}))
        site.schedule(*(([], entries) if of_teams else (entries, [])))
        others = [site.add_pod(f"ns-{n % 30}", f"pod-{n}", 0.01) for n in range(PODS - count)]
        for number, pod in enumerate(others):
            crowd.populate(pod, PROCESSES, number / PODS)
        with site.running() as agent:
            load = Load(((TRANSACTION, 1),), 4, RATE_PER_S / count)
            for database in site.databases.values():
                Pgbench(load, database, site.client, 3600)
            for pod in others[:BUSY_PODS]:
                spin(pod.main, 2)
            agent.wait_ticks(WARM_UP_TICKS)
            figures, cgroup = [], site.agent_pod.cgroup
            for _ in range(rounds):
                began_s, used_s = time.monotonic(), cgroup.usage_s()
                for second in range(0, seconds, SCRAPE_EVERY_S):
                    agent.get("/metrics")
                    time.sleep(min(SCRAPE_EVERY_S, seconds - second))
                cores = (cgroup.usage_s() - used_s) / (time.monotonic() - began_s)
                figures.append(
                    {"of one core, %": 100 * cores, "MiB": crowd.memory_mib(agent, "VmHWM")}
                )
            # An agent that has given up on its pods would be cheap.
            state = agent.live()
            sensed = sum(pod.sensed and pod.sight == "locks" for pod in state.pods)
            lowered = sum(bool(pod.settings) for pod in state.pods if pod.database == "otherPods")
            if (sensed, lowered) != (count, BUSY_PODS):
                raise RuntimeError(f"{sensed} sensed, {lowered} lowered:\n{agent.output()[-4000:]}")
            return figures
