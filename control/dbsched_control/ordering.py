"""The order of one class's running statements in one container: the policy's priority head.

A tick gives the weights, and each event only multiplies them with the statements' features. So no
model runs between ticks, and an event's cost is known.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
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
        lift, room, blocked = self.ranking.lift, len(self.cpus), self.blocked
        free = Place(lift, None)
        first, second, last = (Place(each, self.crowd_cpus) for each in (lift, lift // 2, 0))
        threads = {tid: (tid, *each.workers) for tid, each in statements.items()}
        stuck = [threads.pop(tid) for tid in statements if not blocked.isdisjoint(threads[tid])]
        places = dict.fromkeys(chain(*stuck), Place(0, None))
        if sum(map(len, threads.values())) <= room:
            return places | dict.fromkeys(chain(*threads.values()), free)
        starved_s, pinned, ahead = max(STARVED_AFTER_S, 4 * self.slo_s), list[int](), 0
        for _, tid in sorted([(-self.score(tid, statements[tid]), tid) for tid in threads]):
            if tid in self.waiters:
                place = free
            elif ahead < room:
                place = first
                pinned += threads[tid][: room - len(pinned)]
            else:
                place = second if ahead < 2 * room or statements[tid].age_s > starved_s else last
            for each in threads[tid]:
                places[each] = place
                ahead += 1
        return places | {tid: Place(lift, (cpu,)) for tid, cpu in _spread(pinned, self.cpus)}

    def score(self, tid: int, statement: "Statement") -> float:
        """Times are in SLOs. `need` is the time that it would take if it went first."""
        slo_s, spread_over = self.slo_s, len(self.cpus) / (1 + len(statement.workers))
        size, age = cpu_left_s(statement) / slo_s, statement.age_s / slo_s
        need = size * (spread_over if spread_over > 1 else 1) / self.cores
        urgency = need / (1 - age if age < 0.999 else 0.001)
        features = (
            math.log(size) / 3,
            need if need < 1 else 1,
            age if age < 1 else 1,
            urgency if urgency < 1 else 1,
            1 - 1 / (1 + urgency**4),
            age >= 1,
            math.log((statement.cpu_s + _LEAST_CPU_S) / slo_s) / 3,
            math.isnan(statement.expected_s),
            min(self.waiters[tid] / 4, 1) if tid in self.waiters else 0,
        )
        return float(sum(map(mul, self.ranking.weights, features)))


def weighing(**weights: float) -> tuple[float, ...]:
    """A ranking's weights, from those that are not zero."""
    return tuple(weights.get(name, 0.0) for name in STATEMENT_FEATURES)


def cpu_left_s(statement: "Statement") -> float:
    """Run times are about log-normal: one past its mean goes on in proportion to its past."""
    expected_s = _NEW_SHAPE_S if math.isnan(statement.expected_s) else statement.expected_s
    return max(expected_s - statement.cpu_s, 0.7 * statement.spread * statement.cpu_s, _LEAST_CPU_S)


def _spread(tids: list[int], cpus: tuple[int, ...]) -> list[tuple[int, int]]:
    """A CPU for each, by open addressing, so that most keep theirs as others come and go."""
    taken: dict[int, int] = {}
    for tid in sorted(tids):
        at = tid % 1009 % len(cpus)
        while at in taken:
            at = (at + 1) % len(cpus)
        taken[at] = tid
    return [(tid, cpus[at]) for at, tid in taken.items()]
