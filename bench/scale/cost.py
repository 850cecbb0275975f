"""The agent's CPU, memory and longest tick among many processes: `python -m bench.scale.cost`."""

import argparse
import os
import time

from bench.scale import crowd
from dbsched_agent.sensors.thread_tracker import NEWBORN_S
from dbsched_api import bundle
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.harness import Testbed

PODS = 50
WARM_UP_TICKS = 25
SCRAPE_EVERY_S = 30


def fill(node: Node, processes: int, busy: bool) -> None:
    pods = crowd.fill(node, PODS, processes)
    # The agent charges a newborn thread with all its waits, and a storm of forks has many.
    time.sleep(NEWBORN_S)
    if busy:
        # An oltp session, kept waiting by reports in its pod and in two others of its QoS class.
        crowd.spin(pods[4], "session")
        for pod in (pods[4], pods[2], pods[7]) * len(os.sched_getaffinity(0)):
            crowd.spin(pod, "report")


def measure(processes: int, mode: str, busy: bool, scrapes: int) -> str:
    with Testbed(cpus=None) as bed:
        fill(bed.node, processes, busy)
        bed.add_agent_pod(1, qos="Guaranteed")
        own = bed.agent_pod
        with bed.agent(crowd.policy(mode)) as agent:
            agent.start().wait_ticks(WARM_UP_TICKS)
            began_s, used_s = time.monotonic(), own.cgroup.usage_s()
            for _ in range(scrapes):
                agent.get("/metrics")
                time.sleep(SCRAPE_EVERY_S)
            cores = (own.cgroup.usage_s() - used_s) / (time.monotonic() - began_s)
            memory_mib = crowd.memory_mib(agent, "VmHWM")
            check(agent)
            cells = f"{cores:.2%} | {memory_mib:.0f} MiB | {longest_tick_s(agent) * 1000:g} ms"
            return f"| {processes:,} | {cells} | {len(agent.audit())} |"


def check(agent: Agent) -> None:
    """An agent that has given up on its pods or its model would be cheap."""
    watched = sum(each.name == "dbsched_pod_weight" for each in agent.samples())
    if watched != PODS or agent.metric("dbsched_tick_failures_total"):
        raise RuntimeError(f"the agent watches {watched} pods:\n{agent.output()[-4000:]}")
    if agent.metric("dbsched_revision_info", model=bundle.digest_of(bundle.builtin())) != 1:
        raise RuntimeError("the agent is not running its default model")


def longest_tick_s(agent: Agent) -> float:
    """The least bound of the agent's own histogram that holds every tick since its start."""
    name = "dbsched_tick_duration_seconds_bucket"
    counts = {float(s.labels["le"]): s.value for s in agent.samples() if s.name == name}
    return min(bound for bound, count in counts.items() if count == max(counts.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("processes", type=int, nargs="*", default=[100, 1000, 10_000])
    parser.add_argument("--mode", choices=["Shadow", "Enforce"], default="Enforce")
    parser.add_argument("--busy", action="store_true", help="fill every CPU, so that it writes")
    parser.add_argument("--scrapes", type=int, default=2, help=f"of {SCRAPE_EVERY_S} s each")
    options = parser.parse_args()
    if any(count < PODS or count % PODS for count in options.processes):
        parser.error(f"a count of processes must be a multiple of the {PODS} pods")
    print("| Processes | Of one core | Peak memory | Every tick within | Writes |")
    print("|---" * 5 + "|")
    for count in options.processes:
        print(measure(count, options.mode, options.busy, options.scrapes), flush=True)


if __name__ == "__main__":
    main()
