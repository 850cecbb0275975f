"""The order of one class's running statements in one container: the policy's priority head.

A tick gives the weights, and each event only multiplies them with the statements' features. So no
model runs between ticks, and an event's cost is known.
"""

import math
from collections.abc import Mapping, Sequence
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dbsched_control.snapshot import Statement

STATEMENT_FEATURES = ("size", "need", "age", "urgency", "risk", "late", "cpu", "new", "waiters")
STARVED_AFTER_S = 60.0
"""Or four times its SLO, if that is longer. Such a statement is no longer among the last."""
_LEAST_CPU_S = 0.002
_NEW_SHAPE_S = 0.1


class Ranking(NamedTuple):
    """What a policy asks for."""

    weights: Sequence[float]
    """Of `STATEMENT_FEATURES`. The highest sum goes first."""
    lift: int
    """The priority levels between the first statements and the last. The next get half."""


class Place(NamedTuple):
    """One thread's."""

    lift: int
    cpus: tuple[int, ...] | None
    """None leaves it those of the last."""


class Order(NamedTuple):
    """A ranking as it was granted, with what the tick knew."""

    ranking: Ranking
    slo_s: float
    cpus: tuple[int, ...]
    """One thread goes first on each."""
    cores: float
    """What they have left for the class."""
    crowd_cpus: tuple[int, ...] | None = None
    """Where the others go. Under a CPU limit they would otherwise burn the quota on idle CPUs."""
    waiters: Mapping[int, int] = {}
    """By session: how many others wait for its locks."""
    blocked: frozenset[int] = frozenset()
    yields: bool = False
    """Whether there is more urgent work in the container."""

    def places(self, statements: Mapping[int, "Statement"]) -> dict[int, Place]:
        """By tid, for sessions and their workers.

        Run queues are per CPU, so a priority ranks only threads that share one. While there are
        more threads than CPUs, each of the first is therefore kept on a CPU of its own.
        """
        (weights, lift), room = self.ranking, len(self.cpus)
        threads = {tid: (tid, *each.workers) for tid, each in statements.items()}
        places = {each: Place(0, None) for tid in threads for each in threads[tid]}
        running = [tid for tid in statements if self.blocked.isdisjoint(threads[tid])]
        if sum(len(threads[tid]) for tid in running) <= room:
            return places | {each: Place(lift, None) for tid in running for each in threads[tid]}
        running.sort(key=lambda tid: -sum(map(mul, weights, self.features(tid, statements[tid]))))
        starved_s, first, ahead = max(STARVED_AFTER_S, 4 * self.slo_s), list[int](), 0
        for tid in running:
            if tid in self.waiters:
                place = Place(lift, None)
            elif ahead < room:
                place = Place(lift, self.crowd_cpus)
                first += threads[tid][: room - len(first)]
            elif ahead < 2 * room or statements[tid].age_s > starved_s:
                place = Place(lift // 2, self.crowd_cpus)
            else:
                place = Place(0, self.crowd_cpus)
            places |= dict.fromkeys(threads[tid], place)
            ahead += len(threads[tid])
        return places | {tid: Place(lift, (cpu,)) for tid, cpu in _spread(first, self.cpus).items()}

    def features(self, tid: int, statement: "Statement") -> tuple[float, ...]:
        """Times are in SLOs. `need` is the time that it would take if it went first."""
        size = cpu_left_s(statement) / self.slo_s
        need = size * max(len(self.cpus) / (1 + len(statement.workers)), 1.0) / self.cores
        age = statement.age_s / self.slo_s
        urgency = need / max(1 - age, 1e-3)
        return (
            math.log(size) / 3,
            min(need, 1.0),
            min(age, 1.0),
            min(urgency, 1.0),
            1 - 1 / (1 + urgency**4),
            age >= 1,
            math.log(max(statement.cpu_s, _LEAST_CPU_S) / self.slo_s) / 3,
            math.isnan(statement.expected_s),
            min(self.waiters.get(tid, 0), 4) / 4,
        )


def weighing(**weights: float) -> tuple[float, ...]:
    """A ranking's weights, from those that are not zero."""
    return tuple(weights.get(name, 0.0) for name in STATEMENT_FEATURES)


def cpu_left_s(statement: "Statement") -> float:
    """Run times are about log-normal: one past its mean goes on in proportion to its past."""
    expected_s = _NEW_SHAPE_S if math.isnan(statement.expected_s) else statement.expected_s
    return max(expected_s - statement.cpu_s, 0.7 * statement.spread * statement.cpu_s, _LEAST_CPU_S)


def _spread(tids: list[int], cpus: tuple[int, ...]) -> dict[int, int]:
    """A CPU for each, by open addressing, so that most keep theirs as others come and go."""
    taken: dict[int, int] = {}
    for tid in sorted(tids):
        at = tid % 1009 % len(cpus)
        while at in taken:
            at = (at + 1) % len(cpus)
        taken[at] = tid
    return {tid: cpus[at] for at, tid in taken.items()}
