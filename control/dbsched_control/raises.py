"""CPU limits raised by permission."""

from dbsched_control.groups import LATENCY_BOUND, Census, untouchable
from dbsched_control.memory import Hold
from dbsched_control.plan import Reason, Setting

RAISE_GRAIN_CORES = 0.25
IDLE_RESERVE = 0.1
"""The share of a container's CPUs that a raised limit leaves idle."""
RAISE_FOR_S = 300.0


class Raises:
    """Lets a throttled latency-bound container past its limit: by permission, into idle CPU."""

    def __init__(self) -> None:
        self._throttled = Hold[str](RAISE_FOR_S)

    def assign(self, census: Census) -> dict[str, Setting]:
        snapshot = census.snapshot
        self._throttled.advance(snapshot.time_s)
        raises, promised_cores = {}, 0.0
        for group in census.groups:
            container = group.container
            limit, ceiling = container.limit_cores, container.ceiling_cores
            if not (limit and ceiling and LATENCY_BOUND[group.rank] and group.live):
                continue
            if group.rides or untouchable(group.pod):
                continue
            if group.throttled or container.usage_cores > limit:
                self._throttled.renew(container.id)
            # Negative on a full node, so that what was lent is taken back tick by tick.
            idle_cores = snapshot.idle_cores(container.cpus) - promised_cores
            idle_cores -= IDLE_RESERVE * len(container.cpus)
            reach = (container.usage_cores + idle_cores) // RAISE_GRAIN_CORES * RAISE_GRAIN_CORES
            cores = min(ceiling, reach)
            if container.id in self._throttled and cores > limit:
                raises[container.id] = Setting(cores, Reason.THROTTLED)
                promised_cores += max(cores - max(container.usage_cores, limit), 0.0)
        return raises
