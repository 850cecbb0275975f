"""What the report says about each node, from its agent's periods and its state now."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dbsched_api.live import NodeState, Process
from dbsched_api.periods import Period
from dbsched_cli.incidents import name_of

_PODS_SHOWN = 8
_CHAINS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class PodUse:
    pod: str
    database: str | None
    """None if no entry selects it."""
    mean_cores: float
    """While it was seen at work."""
    slow_s: float


@dataclass(frozen=True, slots=True)
class Chain:
    """A lock's holder and those directly behind it, as the report was made."""

    pod: str
    holder: str
    waiters: list[str]


@dataclass(frozen=True, slots=True)
class NodeSection:
    node: str
    cores: float | None
    mean_busy: float | None
    peak_busy: float | None
    pods: list[PodUse]
    chains: list[Chain]


def node_section(node: str, periods: Sequence[Period], state: NodeState | None) -> NodeSection:
    busy = [(each.busy_cores / each.cores, each.duration_s) for each in periods if each.cores]
    return NodeSection(
        node=node,
        cores=periods[-1].cores if periods else (state.cores if state else None),
        mean_busy=_mean(busy) if busy else None,
        peak_busy=max((share for share, _ in busy), default=None),
        pods=_pods(periods),
        chains=_chains(state) if state else [],
    )


def _mean(weighted: Sequence[tuple[float, float]]) -> float:
    return sum(value * weight for value, weight in weighted) / (sum(w for _, w in weighted) or 1.0)


def _pods(periods: Sequence[Period]) -> list[PodUse]:
    """Those that were slow, and then the busiest."""
    uses = defaultdict[tuple[str, str | None], list[tuple[float, float]]](list)
    slow_s = defaultdict[str, float](float)
    for period in periods:
        own_cores = sum(each.usage_cores for each in period.classes.values())
        uses[period.pod, period.database].append((own_cores, period.duration_s))
        slow_s[period.pod] += period.duration_s if period.slow else 0.0
        for each in period.neighbours:
            if each.database is None:
                uses[each.pod, None].append((each.usage_cores, period.duration_s))
    pods = [PodUse(pod, entry, _mean(seen), slow_s[pod]) for (pod, entry), seen in uses.items()]
    return sorted(pods, key=lambda each: (-each.slow_s, -each.mean_cores))[:_PODS_SHOWN]


def _chains(state: NodeState) -> list[Chain]:
    processes, behind = {each.tid: each for each in state.processes}, defaultdict(list)
    for edge in state.edges:
        if edge.kind == "lock" and edge.source in processes and edge.target in processes:
            behind[edge.target].append(_name(processes[edge.source]))
    longest = sorted(behind, key=lambda tid: -len(behind[tid]))[:_CHAINS_SHOWN]
    return [Chain(processes[tid].pod, _name(processes[tid]), behind[tid]) for tid in longest]


def _name(process: Process) -> str:
    who = name_of(process.who) if process.who else ""
    return f"pid {process.pid or process.tid}, {who or process.work_class}"
