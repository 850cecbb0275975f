"""What can be in charge of the node during a run."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from bench.suite.client import Run
from bench.suite.deployment import Deployment
from bench.suite.figures import Figures
from bench.suite.peers.peer import Peer
from bench.suite.scenarios import SLO_S
from dbsched_api.classes import WorkClass
from dbsched_api.live import LIVE_PATH
from testbed import releases
from testbed.agent import Agent

KERNEL, PEER, RELEASED, RULES, OURS = ARMS = ("kernel", "peer", "released", "rules", "hdrl")
_GUARD = {"dbsched_guard_overrides_total": "kind", "dbsched_fallback_ticks_total": "reason"}
_NO_FAULTS = {"LimitBound", "ShareUnreachable", "Timeout"}
_RELEASED_FLAWS = {"OutsideWrite"}
"""It takes the nice of ClickHouse's own merges for a person's."""


class _ReleasedAgent(Agent):
    @property
    def program(self) -> list[str | Path]:
        return ["env", "-u", "PYTHONPATH", releases.install(releases.FIRST).dbsched, "agent"]


@contextmanager
def in_charge(deployment: Deployment, arm: str, peer: Peer) -> Iterator[Callable[[Run], Figures]]:
    """An agent starts afresh each time, and knows only what it has seen since."""
    deployment.tidy()
    if arm not in (RELEASED, RULES, OURS):
        yield partial(deployment.play, peer=peer)
        return
    entries = [_entry(deployment, name, arm == RELEASED) for name in deployment.site.pods]
    model = {"builtin": RULES if arm == RULES else OURS}
    policy = {"mode": "Enforce", "databases": entries, "model": model}
    with deployment.agent(policy, _ReleasedAgent if arm == RELEASED else Agent) as agent:
        agent.start()
        guard = partial(_guard, agent, _RELEASED_FLAWS if arm == RELEASED else set())
        yield lambda run: deployment.play(run, peer).model_copy(update={"guard": guard()})


def _entry(deployment: Deployment, name: str, released: bool) -> dict[str, Any]:
    """Defaults throughout, with the SLOs that the scenario is scored by."""
    streams = [each for each in deployment.scenario.streams.values() if each.pod == name]
    scored = {each.work_class for each in streams if each.cores}
    slo = {each: {"p99": f"{SLO_S[each] * 1000:g}ms"} for each in scored}
    entry = {**deployment.site.pods[name].entry, "slo": slo}
    if released and entry["engine"] == "mysql":  # It knew MySQL only as a pod.
        return entry | {"engine": "generic", "connection": None}
    if not deployment.scenario.one_pool and any(each.operation.user != "app" for each in streams):
        return entry | {"rules": [{"class": "olap", "user": "analyst"}]}
    if released and entry["engine"] == "postgresql" and deployment.scenario.one_pool:
        # It found slow statements only by a rule.
        return entry | {"rules": [{"class": "olap", "cpuTimeOver": slo[WorkClass.OLTP]["p99"]}]}
    return entry


def _guard(agent: Agent, flaws: set[str]) -> dict[str, float]:
    """An agent that failed, or lost sight of a database, would not be the arm that it claims."""
    problems = json.loads(agent.get(LIVE_PATH)).get("problems", ())
    faults = {each["reason"] for each in problems} - _NO_FAULTS - flaws
    ticks = agent.metric("dbsched_ticks_total")
    if faults or agent.metric("dbsched_tick_failures_total") or not ticks:
        raise RuntimeError(f"the agent reports {faults}:\n{agent.output()[-3000:]}")
    return {
        sample.labels[_GUARD[sample.name]]: sample.value / ticks
        for sample in agent.samples()
        if sample.name in _GUARD and sample.value
    }
