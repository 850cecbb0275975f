"""From the start of the agent's process until it is ready, which is after its first tick."""

import time
from collections.abc import Iterator

from bench.commands.fleet import Size
from bench.scale import crowd
from bench.shared_node.site import Site
from testbed.agent import Agent


def times_s(size: Size, rounds: int) -> Iterator[tuple[str, list[float]]]:
    with Site() as site:
        pods = [site.add_pod("shop", f"db-{n}", 0.01) for n in range(size.node_pods)]
        for number, pod in enumerate(pods):
            crowd.populate(pod, size.processes // len(pods), number / len(pods))
        for pod in pods:
            crowd.await_population(pod)
        entries = [site.entry(pod.name, "oltp") for pod in pods]
        site.schedule(entries, [])
        entries = [each | {"namespace": "shop"} for each in entries]
        with site.agent({"mode": "Enforce", "databases": entries}) as agent:
            yield "agent, from files, until ready", _starts_s(agent.start(), rounds)
        with site.running() as agent:
            yield "agent, in a cluster, until ready", _starts_s(agent, rounds)


def _starts_s(agent: Agent, rounds: int) -> list[float]:
    found = []
    for _ in range(rounds):
        agent.stop()
        began_s = time.monotonic()
        agent.start()
        found.append(time.monotonic() - began_s)
    return found
