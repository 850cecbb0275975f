"""Our own reimplementations of what dbsched competes with."""

from bench.suite.peers.parties import Parties
from bench.suite.peers.peer import Peer
from bench.suite.peers.static import Idle, Renice, Weights
from bench.suite.peers.suppress import Suppress
from dbsched_api.classes import WorkClass

CANDIDATES: dict[str, tuple[Peer, ...]] = {
    "weights": (Weights(100, 30, 4), Weights(10, 5, 3)),
    "idle": (Idle(WorkClass.OLAP), Idle(WorkClass.BACKGROUND)),
    "renice": (
        Renice(10, 5, 3, 10),
        Renice(10, 5, 3, 19),
        Renice(10, 5, 3, None),
        Renice(30, 15, 10, 19),
        Renice(10, 5, 7, None),
        Renice(5, 3, 4, 19),
    ),
    "suppress": (Suppress(0.9), Suppress(0.65)),
    "parties": (Parties(0.1), Parties(0.25)),
}
"""The configurations that tuning tries on the whole suite."""
