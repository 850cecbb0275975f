"""Keeps a container on the CPUs next to its memory, while they have room for it."""

from dbsched_control.groups import Census, untouchable
from dbsched_control.memory import Hold

MAX_LOAD = 0.7
"""The share of a set of CPUs that the containers kept on it may want."""
RETRY_AFTER_S = 60.0


class Locality:
    """A wait for CPU costs more than a remote memory access, so a crowded container is let go."""

    def __init__(self) -> None:
        self._crowded = Hold[str](RETRY_AFTER_S)

    def assign(self, census: Census) -> dict[str, tuple[int, ...]]:
        self._crowded.advance(census.snapshot.time_s)
        wanted: dict[str, float] = {}
        homes: dict[str, tuple[int, ...]] = {}
        for group in census.groups:
            container = group.container
            if container.home_cpus is None or untouchable(group.pod):
                continue
            home = tuple(cpu for cpu in container.cpus if cpu in container.home_cpus)
            if 0 < len(home) < len(container.cpus):
                homes[container.id] = home
                demand = group.usage_cores + group.wait_cores
                wanted[container.id] = wanted.get(container.id, 0.0) + demand
                if group.wait_ratio > 0.25 and group.wait_cores > 0.02:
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
