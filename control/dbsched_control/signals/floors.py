"""What each class of each entry must be given, if it is to get its floor.

That is steered by measured CPU, since a weight's worth depends on how many threads can run.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dbsched_control.plan import PriorityLevel
from dbsched_control.shares import normalised
from dbsched_control.signals.groups import (
    HEADROOM,
    NOTICEABLE_CORES,
    RANKS,
    TRACE_CORES,
    Group,
    GroupStats,
)

FLOOR_MARGIN = 1.25
"""A boost aims this far above a floor, so that its ripple stays above it."""
FLOOR_GROWTH = 1.3
"""What each level of boost multiplies the least share by."""
MAX_BOOST = PriorityLevel.HIGHEST - PriorityLevel.IDLE + 0.99
"""Threads move by whole levels, so the top one too needs a level's width to rest in."""
MAX_FLOORS = 0.8
"""Floors that add up to more are scaled down to this."""
HUNGRY_CORES = 0.5
"""A thread that is runnable for less of the time gets all that it asks for, if late."""

Holder = tuple[str, int]
"""Whose floor it is: an entry's name, and the rank of one of its classes."""


class Floors(NamedTuple):
    boosts: Mapping[Holder, float] = {}
    """The integral of each shortfall against a floor, in priority levels."""
    reserved: Sequence[float] = ()
    """By class: the floors that are in use, together."""
    by_group: Sequence[float] = ()
    """The share of the managed CPU below which nothing may take it."""
    by_class: Sequence[float] = ()
    hungry_boosts: Mapping[Holder, float] = {}
    """Like `boosts`, but a holder falls short only while one of its threads is hungry."""

    def boost_of(self, group: Group) -> float:
        return self.boosts.get((group.pod.entry, group.rank), 0.0)


def steer_floors(stats: GroupStats, last: Floors) -> Floors:
    holders: defaultdict[Holder, list[Group]] = defaultdict(list)
    for group in stats.groups:
        if group.live:
            holders[group.pod.entry, group.rank].append(group)
    floors = _floors_in_use(holders, stats)
    wanting = {holder for holder, groups in holders.items() if any(map(_wants_more, groups))}

    def steered(before: Mapping[Holder, float], short: set[Holder]) -> dict[Holder, float]:
        after = {
            holder: _steer(before.get(holder, 0.0), floors[holder], holder in short, groups, stats)
            for holder, groups in holders.items()
        }
        return {holder: boost for holder, boost in after.items() if boost}

    boosts = steered(last.boosts, wanting)
    hungry_boosts = steered(last.hungry_boosts, wanting and wanting & _hungry(stats))
    least = _least_shares(floors, boosts, holders)
    by_serial = {
        group.serial: least[holder] * part
        for holder, groups in holders.items()
        for group, part in zip(groups, normalised([g.entitlement for g in groups]), strict=True)
    }
    by_group, by_class = [], [0.0] * len(RANKS)
    for group in stats.groups:
        by_group.append(by_serial.get(group.serial, 0.0))
        by_class[group.rank] += by_group[-1]
    reserved = [sum(floor for (_, of), floor in floors.items() if of == rank) for rank in RANKS]
    return Floors(boosts, reserved, by_group, by_class, hungry_boosts)


def _least_shares(
    floors: dict[Holder, float], boosts: dict[Holder, float], holders: dict[Holder, list[Group]]
) -> dict[Holder, float]:
    """Each floor, and more while its holder falls short of it.

    Until it does, one that the kubelet gives less than its floor is not raised to it, so that a
    quiet node is left as it is.
    """
    plain = {
        holder: floor
        if holder in boosts
        else min(floor, sum(g.entitlement for g in holders[holder]))
        for holder, floor in floors.items()
    }
    extra = {holder: floors[holder] * (FLOOR_GROWTH**boost - 1) for holder, boost in boosts.items()}
    # One holder's boost gives way before the plain floor of another does.
    wanted, room = sum(extra.values()), max(MAX_FLOORS - sum(plain.values()), 0.0)
    scale = room / wanted if wanted > room else 1.0
    return {holder: low + scale * extra.get(holder, 0.0) for holder, low in plain.items()}


def _floors_in_use(holders: dict[Holder, list[Group]], stats: GroupStats) -> dict[Holder, float]:
    """A team's floors are shares of what its own pods receive, so they cost no other owner."""
    received, claimed = defaultdict[str | None, float](float), defaultdict[str | None, float](float)
    for group in stats.groups:
        received[group.pod.team] += group.usage_cores
    floors = {}
    for holder, groups in holders.items():
        pod = groups[0].pod
        # What a holder has no use for is left to the others: a node may have dozens of light ones.
        wanted_cores = HEADROOM * sum(group.smooth_cores + group.wait_cores for group in groups)
        floors[holder] = min(pod.floor, wanted_cores / max(received[pod.team], TRACE_CORES))
        claimed[pod.team] += floors[holder]
    parts = normalised([max(cores, TRACE_CORES) for cores in received.values()])
    scale = {
        team: part * MAX_FLOORS / max(MAX_FLOORS, claimed[team])
        for team, part in zip(received, parts, strict=True)
    }
    return {holder: floor * scale[holders[holder][0].pod.team] for holder, floor in floors.items()}


def _steer(
    boost: float, floor: float, wants: bool, groups: list[Group], stats: GroupStats
) -> float:
    due_cores = FLOOR_MARGIN * floor * stats.managed_cores
    used_cores = sum(group.usage_cores for group in groups)
    served = used_cores / due_cores if due_cores and wants else 2.0
    # Each level is worth a factor of three. Going only part of the way damps the loop.
    levels_short = -math.log(min(max(served, 1 / 27), 3), 3)
    change = 0.75 * levels_short * min(stats.elapsed_s, 1.0)
    return min(max(boost + change, 0.0), MAX_BOOST)


def _hungry(stats: GroupStats) -> set[Holder]:
    tasks = stats.snapshot.tasks
    indices = np.unique(stats.task_group[tasks.usage_cores + tasks.wait_cores > HUNGRY_CORES])
    return {(stats.groups[each].pod.entry, stats.groups[each].rank) for each in indices.tolist()}


def _wants_more(group: Group) -> bool:
    limit = group.container.limit_cores
    at_own_limit = limit is not None and group.usage_cores > 0.9 * limit
    return group.waits_for_cpu and group.wait_cores > NOTICEABLE_CORES and not at_own_limit
