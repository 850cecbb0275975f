"""The agent with the chart's request, among busy pods: `python -m bench.safety.crowded`."""

import argparse
import os
import signal
import time

from bench.safety.settings import seconds_until_restored, settings
from bench.scale import cost, crowd
from testbed.harness import Testbed

WINDOW_S = 20
PATIENCE_S = 60


def measure(requested: float, how: signal.Signals) -> str:
    with Testbed(cpus=None) as bed:
        cost.fill(bed.node, 1000, busy=False)
        pods = list(bed.node.pods)
        for pod in pods:
            pod.resize(requested * len(os.sched_getaffinity(0)) / len(pods), None)
        bed.add_agent_pod()
        baseline = settings(pods)
        with bed.agent(crowd.policy("Enforce")) as agent:
            agent.start()
            for number, pod in enumerate(pods):
                crowd.spin(pod, "report")
                if number % 4 == 0:
                    crowd.spin(pod, "session")
            agent.wait_until(lambda: settings(pods) - baseline, "a change")
            ticks, began_s = agent.metric("dbsched_ticks_total") or 0, time.monotonic()
            time.sleep(WINDOW_S)
            ticks = (agent.metric("dbsched_ticks_total") or 0) - ticks
            rate, sent_s = ticks / (time.monotonic() - began_s), time.monotonic()
            agent.process.send_signal(how)
            took_s = seconds_until_restored(pods, baseline, sent_s, PATIENCE_S)
            for pod in pods:
                pod.main.kill_all()
            agent.process.wait()
    return f"| {requested:g} | {rate:.2f} | {how.name} | {took_s:.2f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "requested",
        type=float,
        nargs="*",
        default=[0.95, 25],
        help="what the other pods request, as a multiple of the node's CPUs",
    )
    options = parser.parse_args()
    print("| Requested | Ticks a second | Signal | Restored in |\n" + "|---" * 4 + "|")
    for requested in options.requested:
        for how in (signal.SIGTERM, signal.SIGKILL):
            print(measure(requested, how), flush=True)


if __name__ == "__main__":
    main()
