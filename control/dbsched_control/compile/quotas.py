"""Containers' CPU quotas: their parts of a pod's cap, and limits raised by permission."""

import math
from collections.abc import Iterable

from dbsched_control.hysteresis import Hold
from dbsched_control.plan import Reason, Setting
from dbsched_control.signals.groups import HEADROOM, Group
from dbsched_control.snapshot import Snapshot

GRAIN_CORES = 0.05
"""Caps are multiples of this. Rewriting a quota refills it, so it must seldom change."""
LEAST_QUOTA_CORES = 0.01
RAISE_GRAIN_CORES = 0.25
IDLE_RESERVE = 0.1
"""The share of a container's CPUs that a raised limit leaves idle."""
RAISE_FOR_S = 300.0


class Raises:
    """Lets a throttled latency-bound container past its limit: by permission, into idle CPU."""

    def __init__(self) -> None:
        self._throttled = Hold[str](RAISE_FOR_S)

    def assign(self, snapshot: Snapshot, groups: list[Group]) -> dict[str, Setting]:
        self._throttled.advance(snapshot.time_s)
        raises, promised_cores = {}, 0.0
        for group in groups:
            container = group.container
            limit, ceiling = container.limit_cores, container.ceiling_cores
            if (
                not (limit and ceiling and group.latency_bound and group.live)
                or group.shares_weight
            ):
                continue
            if group.throttled or container.usage_cores > limit:
                self._throttled.renew(container.id)
            # Negative on a full node, so that a raise is taken back tick by tick.
            idle_cores = snapshot.idle_cores(container.cpus) - promised_cores
            idle_cores -= IDLE_RESERVE * len(container.cpus)
            reach = (container.usage_cores + idle_cores) // RAISE_GRAIN_CORES * RAISE_GRAIN_CORES
            cores = min(ceiling, reach)
            if container.id in self._throttled and cores > limit:
                raises[container.id] = Setting(cores, Reason.THROTTLED)
                promised_cores += max(cores - max(container.usage_cores, limit), 0.0)
        return raises


def _whole_grains(cores: float) -> float:
    return max(math.ceil(cores / GRAIN_CORES), 1) * GRAIN_CORES


def divide_cap(cores: float, groups: Iterable[Group]) -> dict[str, float]:
    """A pod's cap as quotas by container id: equal, and what one cannot use goes to the others.

    The pod's own cgroup cannot take the cap, since on v1 its next container could not start.
    """
    cores, quotas = _whole_grains(cores), {}
    containers = sorted((group.container for group in groups), key=lambda each: each.usage_cores)
    for waiting, container in zip(range(len(containers), 0, -1), containers, strict=True):
        limit = container.limit_cores or len(container.cpus)
        wanted = _whole_grains(HEADROOM * container.usage_cores) if waiting > 1 else math.inf
        part = max(round(min(cores / waiting, wanted, limit), 2), LEAST_QUOTA_CORES)
        cores -= part
        if part < limit:
            quotas[container.id] = part
    return quotas
