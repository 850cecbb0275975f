"""What the sensor costs the database, and what its events cost the agent."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np
import psutil
from numpy.typing import NDArray
from scipy import stats

from bench.inside.cases import PAYMENTS
from bench.inside.trial import KERNEL, WARM_UP_S, in_turns
from bench.shop import Shop
from bench.statements.trial import ALONE, await_sensor, policy, pooled_shop
from bench.trials import Figures
from dbsched_agent.engines.postgresql.binary import binary_of
from dbsched_agent.linux.bpf.requests import Requests
from dbsched_control.shapes import EARLY_S
from testbed.agent import Agent
from testbed.load import LOOKUP, Load, Pgbench, report

SLOW = Load(((report(26_000), 1),), clients=24, rate_per_s=200)
"""About 6 ms of CPU each, which is as long as 200 a second can be on two CPUs."""
SLO_S = 0.003
TURN_S = 1.0
_HOOKS = {"none": None, "sockets": False, "system calls": True}


def try_events(arms: Sequence[str], rounds: int, duration_s: int) -> dict[str, list[Figures]]:
    figures = {arm: list[Figures]() for arm in arms if arm not in (ALONE, KERNEL)}
    with pooled_shop() as shop:
        shop.add_neighbour("batch")
        for arm in list(figures) * rounds:
            with shop.agent(policy(shop, model=arm, slo_s=SLO_S)) as agent:
                await_sensor(agent.start())
                figures[arm].append(_watch_agent(shop, agent, duration_s))
    return figures


def _watch_agent(shop: Shop, agent: Agent, duration_s: int) -> Figures:
    figures: Figures = {}

    def delays() -> dict[str, float]:
        name = "dbsched_event_delay_seconds_bucket"
        return {each.labels["le"]: each.value for each in agent.samples() if each.name == name}

    def window(seconds: float) -> None:
        before, logged = delays(), len(agent.output())
        used_s = shop.agent_pod.cgroup.usage_s()
        time.sleep(seconds)
        figures["agent_cores"] = (shop.agent_pod.cgroup.usage_s() - used_s) / seconds
        figures["agent_mib"] = psutil.Process(agent.process.pid).memory_info().rss / 2**20
        within = {edge: count - before[edge] for edge, count in delays().items()}
        figures["events_per_s"] = within["+Inf"] / seconds
        for edge in ("0.00025", "0.001", "0.01"):
            figures[f"within_{1000 * float(edge):g}ms"] = within[edge] / within["+Inf"]
        figures["log_bytes_per_s"] = (len(agent.output()) - logged) / seconds
        figures["journal_kib"] = (
            len((agent.state_dir / "journal.a").read_bytes().rstrip(b"\0")) / 1024
        )

    measured = shop.play({"oltp": PAYMENTS, "slow": SLOW}, 2 * WARM_UP_S, duration_s, window=window)
    return figures | {"slow_per_s": measured.operations["slow"].completed / measured.duration_s}


def try_lookups(_: Sequence[str], rounds: int, duration_s: int) -> dict[str, list[Figures]]:
    """One run of pgbench, with the program in the kernel for some seconds and not for others."""
    turns = list(in_turns(list(_HOOKS), round(rounds * duration_s / TURN_S)))
    with Shop() as shop:
        load = Load(((LOOKUP, 1),), clients=8)
        client = Pgbench(load, shop.db, shop.client, WARM_UP_S + round(3 * TURN_S * len(turns)))
        time.sleep(WARM_UP_S)
        starts = [_take_turn(shop, _HOOKS[name]) for name in turns]
        client.finish()
        ended = client.endings()
    counts = np.searchsorted(ended, np.add(starts, TURN_S)) - np.searchsorted(ended, starts)
    rates = {name: counts[np.array(turns) == name] / TURN_S for name in _HOOKS}
    return {name: [_cost(each, rates["none"])] for name, each in rates.items()}


def _cost(rates: NDArray[np.float64], without: NDArray[np.float64]) -> Figures:
    """The median over the pairs of turns, with its 95% interval."""
    costs = 1 - rates / without
    low, high = stats.quantile_test(costs).confidence_interval(0.95)
    return {"per_s": rates.mean(), "cost": np.median(costs), "cost_from": low, "cost_to": high}


def _take_turn(shop: Shop, by_system_calls: bool | None) -> float:
    """Returns the Unix time at which it began."""
    with ExitStack() as undo:
        if by_system_calls is not None:
            sensor = undo.enter_context(closing(Requests(by_system_calls)))
            cgroup = shop.pod.main.cgroup.path.stat().st_ino
            sensor.watch(cgroup, 1, binary_of(shop.db.pid), [EARLY_S], 0)
        time.sleep(0.1)
        began = time.time()
        time.sleep(TURN_S)
    return began
