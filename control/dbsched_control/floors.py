"""Promise 3: each class of each entry gets its floor of the managed CPU when it wants it."""

import math
from collections import defaultdict

from dbsched_control.groups import HEADROOM, RANKS, TRACE_CORES, Census, Group
from dbsched_control.plan import Rung
from dbsched_control.shares import normalised

FLOOR_MARGIN = 1.25
"""Relief aims this far above a floor, so that its ripple stays above it."""
FLOOR_GROWTH = 1.3
"""What each rung of relief multiplies the least share by."""
MAX_RELIEF = Rung.HIGHEST - Rung.IDLE + 0.99
"""Threads move by whole rungs, so the top one too needs a rung's width to rest in."""
MAX_FLOORS = 0.8
"""Floors that add up to more are scaled down to this."""

Holder = tuple[str, int]
"""Whose floor it is: an entry's name, and the rank of one of its classes."""


class Floors:
    """Steers by measured CPU, since a weight's worth depends on how many threads can run."""

    def __init__(self) -> None:
        self.relief: dict[Holder, float] = {}
        """The integral of each shortfall against a floor, in rungs of the ladder."""
        self.reserved = [0.0] * len(RANKS)
        """By rank: the floors that are in use, together."""
        self.least: list[float] = []
        """By group: the share of the managed CPU below which nothing may take it."""

    def most_relief(self, rank: int) -> float:
        return max((level for (_, of), level in self.relief.items() if of == rank), default=0.0)

    def update(self, census: Census) -> None:
        holders: defaultdict[Holder, list[Group]] = defaultdict(list)
        for group in census.groups:
            if group.live:
                holders[group.pod.entry, group.rank].append(group)
        floors = {holder: _floor_in_use(groups, census) for holder, groups in holders.items()}
        scale = MAX_FLOORS / max(MAX_FLOORS, sum(floors.values()))
        floors = {holder: floor * scale for holder, floor in floors.items()}
        self.reserved = [sum(f for (_, of), f in floors.items() if of == rank) for rank in RANKS]
        self.relief = {
            holder: level
            for holder, groups in holders.items()
            if (level := _steer(self.relief.get(holder, 0.0), floors[holder], groups, census))
        }
        least = self._least_shares(floors, holders)
        by_serial = {
            group.serial: least[holder] * part
            for holder, groups in holders.items()
            for group, part in zip(groups, normalised([g.entitlement for g in groups]), strict=True)
        }
        self.least = [by_serial.get(group.serial, 0.0) for group in census.groups]

    def _least_shares(
        self, floors: dict[Holder, float], holders: dict[Holder, list[Group]]
    ) -> dict[Holder, float]:
        """Each floor, and more while its holder falls short of it.

        Until it does, one that the kubelet gives less than its floor is not raised to it, so that
        a quiet node is left as it is.
        """
        plain = {
            holder: floor
            if holder in self.relief
            else min(floor, sum(group.entitlement for group in holders[holder]))
            for holder, floor in floors.items()
        }
        extra = {
            holder: floors[holder] * (FLOOR_GROWTH**level - 1)
            for holder, level in self.relief.items()
        }
        # Relief for one holder gives way before the plain floor of another does.
        wanted, room = sum(extra.values()), max(MAX_FLOORS - sum(plain.values()), 0.0)
        scale = room / wanted if wanted > room else 1.0
        return {holder: low + scale * extra.get(holder, 0.0) for holder, low in plain.items()}


def _floor_in_use(groups: list[Group], census: Census) -> float:
    """What a holder has no use for is left to the others: a node may have dozens of light ones."""
    wanted_cores = HEADROOM * sum(group.smooth_cores + group.wait_cores for group in groups)
    return min(groups[0].pod.floor, wanted_cores / max(census.managed_cores, TRACE_CORES))


def _steer(relief: float, floor: float, groups: list[Group], census: Census) -> float:
    due_cores = FLOOR_MARGIN * floor * census.managed_cores
    used_cores = sum(group.usage_cores for group in groups)
    served = used_cores / due_cores if due_cores and any(map(_wants_more, groups)) else 2.0
    # Each rung is worth a factor of three. Going only part of the way damps the loop.
    rungs_short = -math.log(min(max(served, 1 / 27), 3), 3)
    change = 0.75 * rungs_short * min(census.elapsed_s, 1.0)
    return min(max(relief + change, 0.0), MAX_RELIEF)


def _wants_more(group: Group) -> bool:
    limit = group.container.limit_cores
    at_own_limit = limit is not None and group.usage_cores > 0.9 * limit
    return group.wait_cores > 0.02 and group.wait_ratio > 0.1 and not at_own_limit
