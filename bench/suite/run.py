"""What the client is asked to play, and what it brings back."""

from collections.abc import Mapping
from dataclasses import dataclass

from bench.suite.arrivals import Log
from bench.suite.peers.peer import Peer
from bench.suite.pod import ScenarioPod
from bench.suite.scenarios import Stream
from testbed.hierarchy import Cgroup


@dataclass(frozen=True)
class RunSpec:
    streams: Mapping[str, Stream]
    costs_s: Mapping[str, float]
    """At a speed of 1."""
    pods: Mapping[str, ScenarioPod]
    node: Cgroup
    peer: Peer
    warm_up_s: int
    seconds: int
    seed: int


@dataclass(frozen=True)
class Record:
    logs: Mapping[str, Log]
    usage_cores: list[list[float]]
    """By second, then by pod."""
    wanted_cores: list[float]
    """By pod: how many of its threads could run, on average."""
    busy_cores: float
    """With the clients and the agent."""
    speed: float
