"""What the agent keeps of pods and processes that have gone: `python -m bench.scale.churn`."""

import argparse
import os
import time
from collections import deque

from bench.scale import crowd
from dbsched_agent.heap import AFTER_S
from testbed.agent import Agent
from testbed.cgroups import Node, Pod
from testbed.harness import Testbed

WAVE = 100
"""Pods that arrive together."""
WAVES_AT_A_TIME = 3
SETTLE_TICKS = 5


def churn(node: Node, agent: Agent, numbers: range) -> None:
    """Let pods of one process each come and go, a wave a second at most."""
    waves: deque[list[Pod]] = deque()
    arrivals = deque(numbers[::WAVE])
    while arrivals or waves:
        if arrivals:
            first = arrivals.popleft()
            waves.append([crowd.add_pod(node, number) for number in range(first, first + WAVE)])
            for pod in waves[-1]:
                pod.spawn(["sleep", "600"])
        if len(waves) > WAVES_AT_A_TIME or not arrivals:
            remove(node, waves.popleft())
        agent.sync_pods()
        time.sleep(1)


def remove(node: Node, pods: list[Pod]) -> None:
    # All are killed first, so that they die together and not one after another.
    for pod in pods:
        pod.main.processes[0].kill()
    for pod in pods:
        node.remove_pod(pod)


def row(agent: Agent, gone: int) -> str:
    agent.wait_ticks(SETTLE_TICKS)
    journal = (agent.state_dir / "journal.a").read_bytes()
    records = journal.count(b"\n") - 1
    written = {line["pod"] for line in agent.audit()}
    cells = [
        f"{gone:,}",
        f"{len(written):,}",
        f"{crowd.memory_mib(agent, 'VmRSS'):.1f} MiB",
        f"{records} in {len(journal) >> 10} KiB",
        len(agent.samples()),
        len(os.listdir(f"/proc/{agent.process.pid}/fd")),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000, help=f"a multiple of {10 * WAVE}")
    total = parser.parse_args().pods
    print("| Pods gone | Pods written to | Memory | Journal records | Series | Descriptors |")
    print("|---" * 6 + "|")
    with Testbed(cpus=None) as bed:
        bed.add_agent_pod(1, qos="Guaranteed")
        node, agent = bed.node, bed.enter_context(bed.agent(crowd.policy("Enforce")))
        # It stays, and waits for CPU, so that the agent lowers the weights of those that pass.
        resident = node.add_pod("orders", 0.05, 0.1, labels={"app": "oltp"})
        crowd.spin(resident, "session")
        print(row(agent.start(), 0), flush=True)
        for first in range(0, total, 10 * WAVE):
            churn(node, agent, range(first, first + 10 * WAVE))
            print(row(agent, first + 10 * WAVE), flush=True)
        time.sleep(AFTER_S)
        print(f"{row(agent, total)} {AFTER_S:g} s later")
        if agent.metric("dbsched_tick_failures_total"):
            raise RuntimeError(f"a tick failed:\n{agent.output()[-4000:]}")


if __name__ == "__main__":
    main()
