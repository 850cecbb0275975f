"""Which work a candidate has to be judged on, and on which nodes that work is."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from statistics import fmean
from typing import NamedTuple, Self

from dbsched_api.classes import WorkClass
from dbsched_api.measures import IDLE_CORES
from dbsched_api.schedule_status import JOB, ClassCounts, Window

Nodes = Mapping[str, Sequence[Window]]
"""By node, the windows in its NodeSchedule, oldest first."""

_CARRIER_SHARE = 0.2
"""Of the busiest node's traffic. What a node with less shows does not hold for that one."""
_IDLE_PER_S = 0.05
_UPKEEP_CORES = 0.2
"""What a database may use with no operation to show for it, as a replica does to replay WAL."""
_RECENT = 5
"""Windows. Two of them are the stable revision's, however a switchback is ordered."""


class Kind(IntEnum):
    """No kind of work can stand in for one that is listed before it."""

    SERVING = auto()
    """A server's latency-bound work."""
    BATCH = auto()
    JOB = auto()


class Work(NamedTuple):
    database: str
    role: str
    work_class: WorkClass

    def __str__(self) -> str:
        return " ".join(filter(None, self))

    @classmethod
    def parse(cls, text: str) -> Self:
        database, *role, work_class = text.split()
        return cls(database, "".join(role), WorkClass(work_class))

    @property
    def kind(self) -> Kind:
        if self.role == JOB:
            return Kind.JOB
        return Kind.SERVING if self.work_class.latency_bound else Kind.BATCH


@dataclass(frozen=True, slots=True)
class Traffic:
    shares: Mapping[Work, Mapping[str, float]]
    """The work to judge, most urgent first. By node, its traffic as a share of the busiest's."""
    busy: Collection[str]
    """The nodes on which a changed entry has traffic."""
    essential: Mapping[str, Kind]
    """The entries whose traffic is waited for, each with the first kind of work that it has."""

    def lacking(self, work: Iterable[Work]) -> list[str]:
        """The essential entries that none of this work speaks for."""
        return _lacking(self.essential, work)

    def carries(self, node: str, work: Work) -> bool:
        return self.shares[work].get(node, 0.0) >= _CARRIER_SHARE

    def carriers(self, work: Work) -> set[str]:
        return {node for node in self.shares.get(work, ()) if self.carries(node, work)}


class _Rate(NamedTuple):
    operations_per_s: float | None
    """None unless they are measured against an SLO."""
    cores: float
    """Used and waited for, so that work which gets no CPU still counts."""


def survey(
    nodes: Nodes,
    changed: Collection[str],
    essential: Collection[str] = (),
    watched: Collection[str] = (),
    reach: Mapping[str, Collection[str]] | None = None,
    latency_bound_only: Collection[str] = (),
) -> Traffic:
    """The changed entries' work, and the latency-bound work that shares a node with it.

    Other work counts while it is steady: a vacuum or a short Job would be over before it was
    judged. It also counts where it is all that an essential entry does. `reach` has, for an
    entry, the nodes on which its change is known to apply: they come first for any work they have.

    In the entries of `latency_bound_only` no other work changes. One that has no such work on any
    node is not waited for, though its other work may pass it.
    """
    by_node = {node: _histories(windows) for node, windows in nodes.items()}
    urgent = {w.database for each in by_node.values() for w in each if w.work_class.latency_bound}
    narrowed = urgent.intersection(latency_bound_only)
    rates: dict[Work, dict[str, list[_Rate]]] = defaultdict(dict)
    busy = set()
    kinds = {
        name: Kind.JOB for name in essential if name in urgent or name not in latency_bound_only
    }
    for node, everything in by_node.items():
        present = {
            work: history
            for work, history in everything.items()
            if work.work_class.latency_bound or work.database not in narrowed
        }
        for work in present:
            if work.database in kinds:
                kinds[work.database] = min(kinds[work.database], work.kind)
        found = {
            work: history
            for work, history in present.items()
            if work.database not in watched and _has_traffic(work, history)
        }
        if any(work.database in changed for work in found):
            busy.add(node)
            for work, history in found.items():
                if work.database in changed or work.kind is Kind.SERVING:
                    rates[work][node] = history
    for work, histories in rates.items():
        reached = (reach or {}).get(work.database, ())
        rates[work] = {
            node: each for node, each in histories.items() if node in reached
        } or histories
    lasting = {
        work
        for work, histories in rates.items()
        if work.kind is Kind.SERVING or any(_is_steady(work, h) for h in histories.values())
    }
    lacking = _lacking(kinds, lasting)
    chosen = [
        work
        for work in rates
        if work in lasting or (work.database in lacking and work.kind is kinds[work.database])
    ]
    chosen.sort(
        key=lambda work: (work.database not in changed, work.kind, work.work_class.rank, work)
    )
    return Traffic({work: _shares(work, rates[work]) for work in chosen}, busy, kinds)


def _lacking(essential: Mapping[str, Kind], work: Iterable[Work]) -> list[str]:
    met = {each.database for each in work if each.kind <= essential.get(each.database, Kind.JOB)}
    return sorted(essential.keys() - met)


def _histories(windows: Sequence[Window]) -> dict[Work, list[_Rate]]:
    """The work of the roles that a node has now, in each window in which it had them."""
    rows: dict[tuple[str, str], list[tuple[float, dict[WorkClass, ClassCounts]]]] = {
        (counts.database, counts.role): [] for window in windows[-1:] for counts in window.databases
    }
    for window in windows:
        for counts in window.databases:
            # A database that is starting has yet to tell its role.
            if (key := (counts.database, counts.role)) in rows and (key[1] or not counts.tainted):
                rows[key].append((window.length_s, {c.work_class: c for c in counts.classes}))
    return {
        Work(*key, work_class): [_rate(row.get(work_class), length_s) for length_s, row in history]
        for key, history in rows.items()
        for work_class in {work_class for _, row in history for work_class in row}
    }


def _rate(counts: ClassCounts | None, length_s: float) -> _Rate:
    if counts is None or not length_s:
        return _Rate(None, 0.0)
    cores = (counts.cpu_s + (counts.wait_s or 0.0)) / length_s
    if counts.over_slo is None or counts.operations is None:
        return _Rate(None, cores)
    return _Rate(counts.operations / length_s, cores)


def _operations_per_s(history: Sequence[_Rate]) -> list[float]:
    return [rate.operations_per_s for rate in history if rate.operations_per_s is not None]


def _has_traffic(work: Work, history: Sequence[_Rate]) -> bool:
    counted, cores = _operations_per_s(history), fmean(rate.cores for rate in history)
    if counted and fmean(counted) >= _IDLE_PER_S:
        return True
    return cores >= (_UPKEEP_CORES if counted and work.work_class.latency_bound else IDLE_CORES)


def _is_steady(work: Work, history: Sequence[_Rate]) -> bool:
    active = sum(_has_traffic(work, [rate]) for rate in history[-_RECENT:])
    return active > _RECENT / 2


def _shares(work: Work, histories: Mapping[str, Sequence[_Rate]]) -> dict[str, float]:
    """By operations where they are counted, and otherwise by CPU."""
    cores = {node: _level([rate.cores for rate in each]) for node, each in histories.items()}
    operations = {
        node: _level(counted)
        for node, each in histories.items()
        if work.work_class.latency_bound and (counted := _operations_per_s(each))
    }
    shares: dict[str, float] = {}
    for levels in (cores, operations):
        if busiest := max(levels.values(), default=0.0):
            shares |= {node: level / busiest for node, level in levels.items()}
    return shares


def _level(rates: Sequence[float]) -> float:
    """Neither one spike nor a candidate that stalls the work moves this, and a lull leaves some."""
    return max(sorted(rates[-_RECENT:])[-2:][0], fmean(rates) / 10)
