"""One run of one arm on a deployment."""

import pickle
import subprocess
import sys
import time
from pathlib import Path

from bench.suite.deployment import Deployment
from bench.suite.figures import Figures
from bench.suite.peers.peer import Peer
from bench.suite.run import RunSpec
from bench.suite.scenarios import MAIN
from testbed.agent import Agent
from testbed.cgroups import RealTime, why_unavailable

KERNEL, ALONE = "kernel", "alone"
MODELS = ("rules", "hdrl")
_GUARD = {"dbsched_guard_overrides_total": "kind", "dbsched_fallback_ticks_total": "reason"}


def why_unplayable() -> str | None:
    return why_unavailable() or RealTime.refusal()


def play(deployment: Deployment, arm: str, peer: Peer, seconds: int, seed: int) -> Figures:
    """`alone` is OLTP with no other load: the limit of what a scheduler could do for it."""
    streams = deployment.scenario.streams
    streams = {MAIN: streams[MAIN]} if arm == ALONE else streams
    warm_up_s = 5 if seconds >= 30 else 3
    run = RunSpec(
        streams,
        deployment.costs_s,
        deployment.pods,
        deployment.node.root,
        peer,
        warm_up_s,
        seconds,
        seed,
    )
    deployment.tidy()
    if arm not in MODELS:
        return _measure(deployment, run)
    with deployment.enforcing(arm) as agent:
        began_s, used_s = time.monotonic(), deployment.agent_pod.cgroup.usage_s()
        figures = _measure(deployment, run)
        figures.agent_cores = (deployment.agent_pod.cgroup.usage_s() - used_s) / (
            time.monotonic() - began_s
        )
        figures.guard = _guard(agent)
    return figures


def _measure(deployment: Deployment, run: RunSpec) -> Figures:
    command = [*RealTime.PREFIX, sys.executable, "-m", "bench.suite.client"]
    root = Path(__file__).parents[2]
    record = subprocess.check_output(command, input=pickle.dumps(run), cwd=root)
    return Figures.of(pickle.loads(record), run.streams, run.costs_s)


def _guard(agent: Agent) -> dict[str, float]:
    """An agent that failed, or lost sight of a database, would not be the arm that it claims."""
    faults = {each.reason for each in agent.live().problems} - {"LimitBound", "ShareUnreachable"}
    ticks = agent.metric("dbsched_ticks_total")
    if faults - {"Timeout"} or agent.metric("dbsched_tick_failures_total") or not ticks:
        raise RuntimeError(f"the agent reports {faults}:\n{agent.output()[-3000:]}")
    return {
        sample.labels[_GUARD[sample.name]]: sample.value / ticks
        for sample in agent.samples()
        if sample.name in _GUARD and sample.value
    }
