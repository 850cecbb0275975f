"""Our own reimplementations of what dbsched competes with."""

from bench.suite.peers.parties import Parties
from bench.suite.peers.peer import Peer
from bench.suite.peers.scripts import ByAge, Renice, ResourceGroup
from bench.suite.peers.static import Idle, Weights
from bench.suite.peers.suppress import Suppress
from dbsched_api.classes import WorkClass

BETWEEN_PODS: tuple[Peer, ...] = (
    Weights(10, 5, 3),
    Weights(100, 30, 4),
    Idle(WorkClass.OLAP),
    Idle(WorkClass.BACKGROUND),
    Suppress(0.9),
    Parties(0.1),
)
INSIDE: tuple[Peer, ...] = (
    Renice(None, every_ms=1000),
    Renice(19, every_ms=1000),
    ResourceGroup(19),
    ByAge(None, every_ms=10, older_than_ms=5),
    ByAge(None, every_ms=3, older_than_ms=3),
    ByAge(None, every_ms=30, older_than_ms=10),
    ByAge(19, every_ms=10, older_than_ms=5),
)
"""Each is tried together with the best of those between pods."""
