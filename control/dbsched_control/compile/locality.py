"""Keeps a container on the CPUs next to its memory, while they have room for it."""

from dbsched_control.hysteresis import Hold
from dbsched_control.signals.groups import NOTICEABLE_CORES, Group
from dbsched_control.snapshot import Snapshot

MAX_LOAD = 0.7
"""The share of a set of CPUs that the containers kept on it may want."""
RETRY_AFTER_S = 60.0


class Locality:
    """A wait for CPU costs more than a remote memory access, so a crowded container is let go."""

    def __init__(self) -> None:
        self._crowded = Hold[str](RETRY_AFTER_S)

    def assign(self, snapshot: Snapshot, groups: list[Group]) -> dict[str, tuple[int, ...]]:
        self._crowded.advance(snapshot.time_s)
        wanted: dict[str, float] = {}
        homes: dict[str, tuple[int, ...]] = {}
        for group in groups:
            container = group.container
            if container.home_cpus is None:
                continue
            home = tuple(cpu for cpu in container.cpus if cpu in container.home_cpus)
            if 0 < len(home) < len(container.cpus):
                homes[container.id] = home
                wanted[container.id] = wanted.get(container.id, 0.0) + group.demand_cores
                if group.waits_for_cpu and group.wait_cores > NOTICEABLE_CORES:
                    self._crowded.renew(container.id)
        room = {home: MAX_LOAD * len(home) for home in homes.values()}
        cpusets = {}
        for container_id, home in homes.items():
            if wanted[container_id] > room[home]:
                self._crowded.renew(container_id)
            if container_id not in self._crowded:
                room[home] -= wanted[container_id]
                cpusets[container_id] = home
        return cpusets
