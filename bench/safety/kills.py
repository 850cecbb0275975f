"""Kills the agent at random moments under load: `python -m bench.safety.kills`.

The kills take turns: the agent's process alone, beside the supervisor that it starts itself, and
every process of its container, beside a supervisor in another container of its pod.
"""

import argparse
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np

from bench.safety.settings import Setting, seconds_until_restored, settings
from bench.shop import Shop
from testbed.cgroups import Pod
from testbed.harness import CPUS
from testbed.load import TRANSACTION, Load, Pgbench, report, spin

PROMISE_S = 1.0
LONGEST_RUN_S = 3.0
LOADS = (
    Load(((TRANSACTION, 1),), clients=8, rate_per_s=200),
    Load(((report(100_000), 1),), clients=8, user="analyst"),
)
FORKS = "while :; do (sleep 0.5; :) & i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done; done"
"""A report that forks all the time, so that some demotions are inherited."""


def kill_once(
    shop: Shop, pods: list[Pod], baseline: set[Setting], whole: bool, run_s: float
) -> tuple[float, set[str]]:
    """How long the restore took, and which kinds of setting were in force at the kill."""
    policy = shop.policy("Enforce")
    policy["databases"][0]["rules"].append({"class": "olap", "processName": "dash"})
    # No host meets this SLO, so caps and confinement begin at once.
    policy["databases"][0]["slo"]["oltp"]["p99"] = "100us"
    own = shop.agent_pod
    with ExitStack() as exits:
        agent = exits.enter_context(shop.agent(policy))
        if whole:
            agent.supervise_apart(own.containers[1].command)
        agent.start().wait_until(lambda: settings(pods) - baseline, "a change")
        time.sleep(run_s)
        changed = {kind for kind, _ in settings(pods) - baseline}
        killed_s = time.monotonic()
        if whole:
            own.main.kill_all()
        else:
            agent.process.send_signal(signal.SIGKILL)
        took_s = seconds_until_restored(pods, baseline, killed_s, 10 * PROMISE_S)
        time.sleep(max(killed_s + PROMISE_S - time.monotonic(), 0))
        agent.process.wait()
        return (float("inf") if settings(pods) - baseline else took_s), changed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    moments, times_s, in_force = random.Random(options.seed), [], Counter[str]()
    with Shop(limit_cores=1.5) as shop:
        shop.agent_pod.add_container("supervisor", 0.01)
        rival = shop.node.add_pod("rival", 0.3, qos="Guaranteed", labels={"app": "batch"})
        spin(rival.main, CPUS)
        pods = [shop.pod, rival, shop.add_neighbour("batch")]
        shop.pod.spawn(["sh", "-c", 'dash -c "$0"; :', FORKS])
        for load in LOADS:
            Pgbench(load, shop.db, shop.client, 60 * options.kills)
        baseline = settings(pods)
        for number in range(options.kills):
            run_s = moments.uniform(0, LONGEST_RUN_S)
            took_s, changed = kill_once(shop, pods, baseline, number % 2 == 1, run_s)
            times_s.append(took_s)
            in_force.update(changed)
            print(f"{number + 1}: {took_s * 1000:.0f} ms, {', '.join(sorted(changed))}", flush=True)
    late = sum(took_s > PROMISE_S for took_s in times_s)
    print(f"In force at a kill: {dict(in_force)}")
    print(f"Restored in {np.median(times_s):.2f} s at the median, {max(times_s):.2f} s at most")
    print(f"{late} of {options.kills} kills left a change after {PROMISE_S:g} s")
    raise SystemExit(bool(late))


if __name__ == "__main__":
    main()
