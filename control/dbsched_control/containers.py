"""Contention inside each container: who must yield, and where under a CPU limit."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from dbsched_control.groups import LATENCY_BOUND, RANKS, Census, Group
from dbsched_control.memory import GrowingHold, Hold
from dbsched_control.plan import Setting
from dbsched_control.pressure import strain
from dbsched_control.tuning import Tuning

YIELD_FOR_S = 300.0
"""Long enough that a report which runs every few minutes is demoted before it starts."""
CONFINE_ABOVE = 0.75
"""How near its SLO throttled work must be for its rivals to be confined."""
CONFINE_FOR_S = 60.0
"""After the last sign of risk. It doubles each time that the risk returns with their freedom."""
LIMIT_BOUND_FOR_S = 10.0
NO_RANK = len(RANKS)


@dataclass(frozen=True, slots=True)
class Order:
    """How one container's threads stand to each other."""

    top_rank: int = NO_RANK
    """The most urgent class at work. Only less urgent ones can be demoted."""
    favoured_rank: int = NO_RANK
    """The class that has had to wait. `rules` demotes all that are less urgent."""
    cpus: tuple[int, ...] | None = None
    """Where demoted threads are confined."""


class Containers:
    """Remembers contention, since a demotion that works removes its own evidence."""

    def __init__(self, tuning: Tuning) -> None:
        self._tuning = tuning
        self._favoured = Hold[tuple[str, int]](YIELD_FOR_S)
        self._confined = GrowingHold[str](CONFINE_FOR_S)
        self.limit_bound = Hold[str](LIMIT_BOUND_FOR_S)
        """The uids of pods whose limit throttles urgent work beyond our help."""
        self.orders: dict[str, Order] = {}

    def update(
        self, census: Census, raised: Mapping[str, Setting], cpusets: Mapping[str, tuple[int, ...]]
    ) -> None:
        for hold in (self._favoured, self._confined, self.limit_bound):
            hold.advance(census.snapshot.time_s)
        self.orders = {}
        for container_id, members in groupby(census.groups, lambda group: group.container.id):
            if not (groups := [group for group in members if group.live]):
                continue
            container, favoured = groups[0].container, self._favour(groups)
            limit = raised[container_id].value if container_id in raised else container.limit_cores
            cpus = cpusets.get(container_id, container.cpus)
            confined = self._confine(groups, favoured, limit, cpus) if limit else None
            self.orders[container_id] = Order(groups[0].rank, favoured, confined)

    def _favour(self, groups: list[Group]) -> int:
        favoured = NO_RANK
        for index, group in enumerate(groups):
            key = (group.container.id, group.rank)
            rivals_cores = sum(rival.usage_cores for rival in groups[index + 1 :])
            if rivals_cores > 0.02 and (group.waits or key in self._favoured):
                self._favoured.renew(key)
            if key in self._favoured:
                favoured = min(favoured, group.rank)
        return favoured

    def _confine(
        self, groups: list[Group], favoured: int, limit_cores: float, cpus: tuple[int, ...]
    ) -> tuple[int, ...] | None:
        """No priority protects a shared quota, but threads on n CPUs can burn only n of it."""
        top = groups[0]
        urgent_cores = sum(group.smooth_cores for group in groups if group.rank <= favoured)
        spare = int(limit_cores - urgent_cores)
        if top.throttled and LATENCY_BOUND[top.rank] and (spare < 1 or favoured == NO_RANK):
            self.limit_bound.renew(top.pod.uid)
        # With no whole CPU to spare, one is still better than all: the quota lasts longer.
        allowed = max(spare, 1)
        if top.throttled and any(self._at_risk(each) for each in groups if each.rank <= favoured):
            self._confined.renew(top.container.id)
        if favoured == NO_RANK or top.container.id not in self._confined or allowed >= len(cpus):
            return None
        # Each container starts at a CPU of its own, so that they do not all crowd the first.
        first = zlib.crc32(top.container.id.encode()) % len(cpus)
        return tuple(sorted((cpus + cpus)[first : first + allowed]))

    def _at_risk(self, group: Group) -> bool:
        """A throttled thread counts as waiting, so its wait is asked only if latency is unknown."""
        if group.slo_s is None:
            return False
        if LATENCY_BOUND[group.rank] and group.p99_over_slo is not None:
            return group.p99_over_slo > CONFINE_ABOVE
        return strain(group, self._tuning) > CONFINE_ABOVE
