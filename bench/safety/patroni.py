"""A Patroni pair under load, and its role changes: `python -m bench.safety.patroni`."""

import argparse
import json
import time
from contextlib import ExitStack

import numpy as np

from testbed import patroni
from testbed.agent import Agent
from testbed.cgroups import Node
from testbed.cluster.control_plane import control_plane
from testbed.harness import policy_entry

CHECKS = 100


def health_checks(member: patroni.Member) -> str:
    times_ms = []
    for _ in range(CHECKS):
        time.sleep(0.05)
        asked_s = time.monotonic()
        member.until("/primary")
        times_ms.append(1000 * (time.monotonic() - asked_s))
    return f"{np.median(times_ms):.0f} ms at the median, {max(times_ms):.0f} ms at most"


def seconds_until_protected(member: patroni.Member, agent: Agent) -> float:
    since_s = time.monotonic()
    agent.wait_until(lambda: member.is_protected(agent.live()), "a protected primary")
    return time.monotonic() - since_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--switchovers", type=int, default=4)
    parser.add_argument("--failovers", type=int, default=2)
    options = parser.parse_args()
    with ExitStack() as exits:
        plane, labels = exits.enter_context(control_plane()), patroni.labels()
        nodes = {f"orders-{each[-1]}": exits.enter_context(Node()) for each in patroni.ADDRESSES}
        pods = [
            node.add_pod(name, labels=labels, ip=address)
            for (name, node), address in zip(nodes.items(), patroni.ADDRESSES, strict=True)
        ]
        for name in nodes:
            overrides = json.dumps({"metadata": {"labels": labels}})
            plane.kubectl("run", name, "--image=patroni", f"--overrides={overrides}")
        clients = exits.enter_context(Node()).add_pod("clients").main
        pair = exits.enter_context(patroni.Pair(plane, pods, clients))
        entry = policy_entry("orders", "postgresql", "oltp") | {
            "podSelector": {"matchLabels": labels},
            "connection": {"secretName": "monitor", "port": pair.port},
            "slo": {"oltp": {"p99": "20ms"}},
        }
        print(f"/primary under the kernel alone: {health_checks(pair.primary)}")

        spec, secrets = {"mode": "Enforce", "databases": [entry]}, {"monitor": pair.secret}
        agents = {
            name: exits.enter_context(Agent(node, spec, secrets=secrets)).start()
            for name, node in nodes.items()
        }
        seconds_until_protected(pair.primary, agents[pair.primary.pod.name])
        print(f"/primary under dbsched: {health_checks(pair.primary)}")

        checks = exits.enter_context(patroni.HealthChecks(pair))
        changes = [pair.switch_over] * options.switchovers + [pair.fail_over] * options.failovers
        for change in changes:
            change()
            took_s = seconds_until_protected(pair.primary, agents[pair.primary.pod.name])
            print(f"{change.__name__}: protected after {took_s:.1f} s", flush=True)
            if change == pair.fail_over:
                pair.replica.start()
                agents[pair.replica.pod.name].sync_pods()
            pair.replica.until("/readiness")
        print(f"Demoted or capped: {', '.join(sorted(checks.delayed)) or 'nothing of Patroni'}")


if __name__ == "__main__":
    main()
