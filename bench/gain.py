"""python -m bench.gain [CASE...]: what `report` says, beside what clients then measure.

It needs root, and takes a quarter of an hour for all cases.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from bench.inside.cases import PAYMENTS, REPORTS
from bench.inside.trial import KERNEL, in_turns
from bench.shop import SLO_S, Measured, Shop
from bench.statements.cases import DASHBOARDS
from bench.statements.trial import await_sensor, pooled_shop, reserve_wal
from bench.trials import Figures, Trial, run
from dbsched_api.classes import WorkClass
from dbsched_api.gain import TURNS_PATH, read_turns
from dbsched_api.trace import TRACE_PATH
from dbsched_cli.report.effects import Measure, Switchbacks
from dbsched_cli.report.headroom import headroom
from testbed.harness import CPUS
from testbed.load import Load

WARM_UP_S = 2
WINDOW_S, PAIRS = 4, 6
TRACED_S = 60
HALVINGS = 4
POOL_SIZE = 30
WAL_MIB = 160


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
    """First the agent's own switchback. Then runs with a fresh agent, and with none at all."""
    with pooled_shop() as shop:
        play = partial(shop.play, port=_prepare(shop, scenario))
        for number in range(0 if scenario.reports else 3):
            shop.add_neighbour(f"batch-{number}")
        policy = scenario.policy(shop, {"oltp": scenario.gain_slo_s})
        policy["rollout"] = {"analysis": {"interval": f"{WINDOW_S}s"}}
        with shop.agent(policy) as agent:
            await_sensor(agent.start())
            start_s = (int(time.time()) // (2 * WINDOW_S) + 2) * 2 * WINDOW_S
            # So that one is due just then.
            every_s = next(each for each in count(3600) if start_s % each < 2 * WINDOW_S)
            asked = {"every": f"{every_s}s", "duration": f"{2 * WINDOW_S * PAIRS}s"}
            agent.set_policy(policy | {"measureGain": asked})
            play(scenario.loads(0), 0, int(start_s - time.time()) + 2 * WINDOW_S * PAIRS + 2)
            switchbacks = Switchbacks()
            switchbacks.add_node(read_turns(agent.get(TURNS_PATH)))
        gain = switchbacks.gain("orders", 0, time.time())
        if not (gain and gain.effects):
            raise RuntimeError(f"the switchback measured too little: {gain}")
        found = {each.measure: each for each in gain.effects if each.work_class is WorkClass.OLTP}
        late, mean = found[Measure.LATE], found[Measure.LATENCY]

        seen: dict[str, list[tuple[float, float]]] = {KERNEL: [], "hdrl": []}
        for arm in in_turns(list(seen), rounds):
            with nullcontext() if arm == KERNEL else shop.agent(policy) as fresh:
                if fresh:
                    await_sensor(fresh.start())
                loads = scenario.loads(10 + 2 * len(seen[arm]))
                oltp = play(loads, WARM_UP_S, duration_s).operations["oltp"]
                seen[arm].append((oltp.share_over(scenario.gain_slo_s), oltp.latency_s.mean()))
    reported = _gains((late.watched, mean.watched), (late.enforced, mean.enforced))
    real = [_gains(*pair) for pair in zip(*seen.values(), strict=True)]
    return {"reported": [reported], "real": real}


def _gains(kernel: tuple[float, float], enforced: tuple[float, float]) -> Figures:
    return {
        "late_kernel": kernel[0],
        "late_enforced": enforced[0],
        "late_saved": 1 - enforced[0] / kernel[0] if kernel[0] else 0.0,
        "mean_kernel_ms": 1000 * kernel[1],
        "mean_enforced_ms": 1000 * enforced[1],
        "mean_saved": 1 - enforced[1] / kernel[1],
    }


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


TRIALS = {
    f"{what}-{name}": Trial(each.about, partial(play, each), seconds=seconds)
    for what, play, seconds in (("gain", try_gain, 6), ("headroom", try_headroom, 14))
    for name, each in SCENARIOS.items()
}

if __name__ == "__main__":
    run("gain", TRIALS, "reported,real")
