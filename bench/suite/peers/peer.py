"""What a peer is, and what it may see."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bench.suite.arrivals import Log
from bench.suite.scenarios import Stream
from bench.suite.seat import Seat
from testbed.hierarchy import Cgroup

AGENT_REQUEST_CORES = 0.1
"""The chart's. The agent's pod is Burstable, and is there in every arm."""


@dataclass(frozen=True)
class View:
    """More than the agent has: the clients' own logs, as they are written."""

    seats: Mapping[str, Seat]
    node: Cgroup
    streams: Mapping[str, Stream]
    logs: Mapping[str, Log]
    now_s: Callable[[], float]

    def busy_s(self) -> float:
        """All CPU time so far: the pods', and that of the clients, among whom this runs."""
        return self.node.usage_s() + time.process_time()

    def request(self, cores: Mapping[str, float]) -> None:
        """Weigh pods as the kubelet would for these requests, the Burstable tier included."""
        more_cores, tier = 0.0, None
        for name, seat in self.seats.items():
            request_cores = cores.get(name, seat.size.request_cores)
            seat.pod.set_request(request_cores)
            if seat.tier:
                more_cores, tier = more_cores + request_cores, seat.tier
        if tier:
            tier.set_request(more_cores + AGENT_REQUEST_CORES)


@dataclass(frozen=True)
class Peer:
    """As it stands, the kernel alone. Its fields are its configuration."""

    async def steer(self, view: View) -> None:
        """Act from the start of the warm-up, and go on until cancelled if need be."""

    def undo(self, view: View) -> None:
        view.request({})
