"""python -m bench.gain [CASE...]: what `report` says, beside what clients then measure.

It needs root, and takes half an hour for all cases.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from statistics import fmean
from typing import Any

from bench.inside.cases import PAYMENTS, REPORTS
from bench.shop import DRAIN_S, SLO_S, Measured, Shop
from bench.statements.cases import DASHBOARDS
from bench.statements.trial import await_sensor, pooled_shop, reserve_wal
from bench.trials import Figures, Trial, run
from dbsched_api.classes import WorkClass
from dbsched_api.gain import TURNS_PATH, read_turns
from dbsched_api.trace import TRACE_PATH
from dbsched_cli.report.effects import Measure, Switchbacks
from dbsched_cli.report.headroom import headroom
from testbed.agent import Agent
from testbed.harness import CPUS
from testbed.load import Load, Pgbench

WARM_UP_S, SETTLE_S = 2, 1
LONGEST_S = 24 * 3600
WINDOW_S, PAIRS = 4, 6
TRACED_S = 60
HALVINGS = 4
POOL_SIZE = 30
WAL_MIB = 320

_Span = tuple[float, float]
_Reader = Callable[[Sequence[_Span]], tuple[float, float]]
"""Gives the share of late operations in some spans of time, and their mean latency."""


@dataclass(frozen=True)
class Scenario:
    about: str
    reports: Load | None
    """Endless for the gain. Without them, busy pods take their place."""
    gain_slo_s: float
    """One that the kernel alone misses at times."""
    report_slo_s: float = 1.0
    reports_per_s: float = 4
    """Before any is added."""
    pooled: bool = False
    payments: Load = PAYMENTS

    def policy(self, shop: Shop, slo_s: Mapping[str, float]) -> dict[str, Any]:
        slo = {kind: {"p99": f"{1000 * each:g}ms"} for kind, each in slo_s.items()}
        orders = shop.entry("orders", "oltp", slo=slo, rules=[{"class": "olap", "user": "analyst"}])
        return {"mode": "Enforce", "databases": [orders, shop.entry("batch", "background")]}

    def loads(self, seed: int, reports_per_s: float | None = None) -> dict[str, Load]:
        loads = {"oltp": self.payments}
        if self.reports:
            clients = 24 if reports_per_s else self.reports.clients
            loads["olap"] = replace(self.reports, rate_per_s=reports_per_s, clients=clients)
        return {
            name: replace(each, seed=seed + at) for at, (name, each) in enumerate(loads.items())
        }


SCENARIOS = {
    "reports": Scenario("400 tps beside an analyst's reports", REPORTS, 0.01),
    "pool": Scenario("400 tps and reports in one pool", DASHBOARDS, 0.01, 0.5, pooled=True),
    "neighbours": Scenario("400 tps beside batch pods", None, 0.005),
}


def try_gain(
    scenario: Scenario, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    """Each round is: no agent, Enforce, the agent's own switchback, Enforce, no agent.

    A shared host's speed drifts, and the kernel's share of late operations with it, by several
    times. So the clients' runs stand on both sides of the switchback, under one unbroken load.
    """
    with pooled_shop() as shop:
        policy, seen = _loaded(shop, scenario)
        reported, spans = [], []
        for _ in range(rounds):
            kernel = [_span(duration_s)]
            with shop.agent(policy) as agent:
                await_sensor(agent.start())
                enforced = [_span(duration_s / 3)]
                reported.append(_switchback(agent, policy))
                enforced.append(_span(duration_s / 3))
            spans.append(([*kernel, _span(duration_s)], enforced))
        time.sleep(DRAIN_S)
        return {"real": [_gains(*map(seen, each)) for each in spans], "reported": reported}


def try_watching(
    scenario: Scenario, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    """What the agent costs in Shadow, as in a switchback's windows under the kernel alone."""
    with pooled_shop() as shop:
        policy, seen = _loaded(shop, scenario)
        spans = []
        for _ in range(rounds):
            before = _span(duration_s / 2)
            with shop.agent(policy | {"mode": "Shadow"}) as agent:
                await_sensor(agent.start())
                watched = _span(duration_s)
            spans.append(([before, _span(duration_s / 2)], [watched]))
        time.sleep(DRAIN_S)
        return {
            arm: [{"late": late, "ms": 1000 * mean_s} for late, mean_s in map(seen, own)]
            for arm, own in zip(("no agent", "Shadow"), zip(*spans, strict=True), strict=True)
        }


def _loaded(shop: Shop, scenario: Scenario) -> tuple[dict[str, Any], _Reader]:
    """Start the load. Gives the policy, and what ends the load and tells what its clients saw."""
    port = _prepare(shop, scenario)
    for number in range(0 if scenario.reports else 3):
        shop.add_neighbour(f"batch-{number}")
    clients = {
        name: Pgbench(load, shop.db, shop.client, LONGEST_S, port)
        for name, load in scenario.loads(0).items()
    }
    time.sleep(WARM_UP_S)

    def seen(spans: Sequence[_Span]) -> tuple[float, float]:
        for each in clients.values():
            each.finish()
        parts = [clients["oltp"].operations(*span) for span in spans]
        late = fmean(each.share_over(scenario.gain_slo_s) for each in parts)
        return late, fmean(each.latency_s.mean() for each in parts)

    policy = scenario.policy(shop, {"oltp": scenario.gain_slo_s})
    return policy | {"rollout": {"analysis": {"interval": f"{WINDOW_S}s"}}}, seen


def _span(length_s: float) -> _Span:
    """Let a change settle, and then this much time pass."""
    time.sleep(SETTLE_S)
    start_s = time.time()
    time.sleep(length_s)
    return start_s, time.time()


def _switchback(agent: Agent, policy: dict[str, Any]) -> Figures:
    """Ask for one now, and give what `report` would make of it."""
    pair_s = 2 * WINDOW_S
    start_s = (int(time.time() + 2) // pair_s + 1) * pair_s
    # So that one is due just then.
    every_s = next(each for each in count(3600) if start_s % each < pair_s)
    asked = {"every": f"{every_s}s", "duration": f"{pair_s * PAIRS}s"}
    agent.set_policy(policy | {"measureGain": asked})
    time.sleep(start_s + pair_s * PAIRS + 1 - time.time())
    switchbacks = Switchbacks()
    switchbacks.add_node(read_turns(agent.get(TURNS_PATH)))
    gain = switchbacks.gain("orders", 0, time.time())
    if not (gain and gain.effects):
        raise RuntimeError(f"the switchback measured too little: {gain}")
    found = {each.measure: each for each in gain.effects if each.work_class is WorkClass.OLTP}
    late, mean = found[Measure.LATE], found[Measure.LATENCY]
    return _gains((late.watched, mean.watched), (late.enforced, mean.enforced))


def _gains(kernel: tuple[float, float], enforced: tuple[float, float]) -> Figures:
    figures: Figures = {}
    for name, unit, before, after in zip(("late", "ms"), (1, 1000), kernel, enforced, strict=True):
        figures |= {
            f"{name}_kernel": unit * before,
            f"{name}_enforced": unit * after,
            f"{name}_saved": unit * (before - after),
            f"{name}_share_saved": 1 - after / before if before else 0.0,
        }
    return figures


def try_headroom(
    scenario: Scenario, arms: Sequence[str], rounds: int, duration_s: int
) -> dict[str, list[Figures]]:
    """A minute's trace, and then a search for the most work that keeps the clients' SLOs.

    The search does not know the prediction.
    """
    slo_s = {"oltp": SLO_S} | ({"olap": scenario.report_slo_s} if scenario.reports else {})
    with pooled_shop() as shop:
        play = partial(shop.play, port=_prepare(shop, scenario))

        def holds(measured: Measured) -> bool:
            return all(measured.operations[k].share_over(each) <= 0.01 for k, each in slo_s.items())

        with shop.agent(scenario.policy(shop, slo_s)) as agent:
            await_sensor(agent.start())
            since_s = time.time()
            base = best = play(scenario.loads(0, scenario.reports_per_s), 1, TRACED_S + 10)
            trace, until_s = agent.get(TRACE_PATH), time.time() - 10
            idle_cores = (1 - base.busy) * CPUS
            if scenario.reports:
                low, high = 0.0, idle_cores / base.operations["olap"].percentile_s(25)
                for step in range(HALVINGS):
                    more = (low + high) / 2
                    loads = scenario.loads(10 + 2 * step, scenario.reports_per_s + more)
                    if holds(measured := play(loads, WARM_UP_S, duration_s)):
                        low, best = more, measured
                    else:
                        high = more
            else:
                shop.add_neighbour("batch")
                agent.sync_pods()
                measured = play(scenario.loads(10), WARM_UP_S, duration_s)
                best = measured if holds(measured) else base
    predicted = headroom("node", trace, since_s, until_s, "hdrl")
    print(predicted.sentence)
    return {
        "reported": [{} if predicted.more_cores is None else {"more_cores": predicted.more_cores}],
        "real": [{"more_cores": (best.busy - base.busy) * CPUS, "idle_cores": idle_cores}],
    }


def _prepare(shop: Shop, scenario: Scenario) -> int | None:
    """Gives the port for clients."""
    reserve_wal(shop, WAL_MIB)
    shop.db.sql("CHECKPOINT")
    return shop.db.pgbouncer(POOL_SIZE, shop.client) if scenario.pooled else None


_KINDS = {"gain": (try_gain, 12), "watching": (try_watching, 6), "headroom": (try_headroom, 14)}
TRIALS = {
    f"{what}-{name}": Trial(each.about, partial(play, each), seconds=seconds)
    for what, (play, seconds) in _KINDS.items()
    for name, each in SCENARIOS.items()
}

if __name__ == "__main__":
    run("gain", TRIALS, "reported,real")
