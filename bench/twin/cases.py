"""The loads and static schedulers on which the twin is compared with a real kernel."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dbsched_control.plan import PriorityLevel

RECORDING = Path(__file__).with_name("recording.json")
CLIENTS = 16
SCALE = 10
REQUEST_CORES = 0.25
"""Of PostgreSQL's pod and of each neighbour."""
CLIENT_REQUEST_CORES = 2.0
"""Clients belong on another machine. Here a large weight keeps them from waiting for a CPU."""


@dataclass(frozen=True)
class Mix:
    script: Literal["payment", "lookup"]
    """A write transaction of six statements, or one read-only statement."""
    rate_per_s: int
    reports: int = 0
    """Sessions in the same instance that run reports back to back."""
    neighbours: tuple[int, ...] = ()
    """The number of spinning processes in each other pod."""
    limit_cores: float | None = None


@dataclass(frozen=True)
class Static:
    """Settings that stay as they are for a whole run."""

    weight_times: int = 1
    """PostgreSQL's weight over its baseline."""
    neighbour_cap_cores: float | None = None
    reports_level: PriorityLevel = PriorityLevel.NORMAL
    reports_cpus: tuple[int, ...] | None = None


Cases = dict[str, tuple[Mix, dict[str, Static]]]

CALIBRATION: Cases = {
    "payments, two neighbours": (
        Mix("payment", 300, neighbours=(1, 3)),
        {"kernel": Static(), "weight x5": Static(5)},
    ),
    "payments, four reports": (
        Mix("payment", 300, reports=4),
        {"kernel": Static(), "idle": Static(reports_level=PriorityLevel.IDLE)},
    ),
    "lookups, two neighbours": (Mix("lookup", 250, neighbours=(2, 2)), {"kernel": Static()}),
    "lookups, five reports, a neighbour": (
        Mix("lookup", 250, reports=5, neighbours=(2,)),
        {"kernel": Static(), "nice 15": Static(reports_level=PriorityLevel.NICE_15)},
    ),
    "lookups, three reports, limit 1.2": (
        Mix("lookup", 200, reports=3, limit_cores=1.2),
        {"kernel": Static()},
    ),
}

HELD_OUT: Cases = {
    "lookups, three neighbours": (
        Mix("lookup", 300, neighbours=(2, 2, 2)),
        {
            "kernel": Static(),
            "weight x3": Static(3),
            "weight x10": Static(10),
            "neighbours capped": Static(neighbour_cap_cores=0.25),
        },
    ),
    "payments, ten reports": (
        Mix("payment", 200, reports=10),
        {
            "kernel": Static(),
            "nice 5": Static(reports_level=PriorityLevel.NICE_5),
            "nice 10": Static(reports_level=PriorityLevel.NICE_10),
            "idle": Static(reports_level=PriorityLevel.IDLE),
        },
    ),
    "lookups, six reports, limit 1.5": (
        Mix("lookup", 300, reports=6, limit_cores=1.5),
        {
            "kernel": Static(),
            "nice 10": Static(reports_level=PriorityLevel.NICE_10),
            "pinned": Static(reports_cpus=(0,)),
            "idle, pinned": Static(reports_level=PriorityLevel.IDLE, reports_cpus=(0,)),
        },
    ),
    "payments, four reports, two neighbours": (
        Mix("payment", 200, reports=4, neighbours=(2, 2)),
        {
            "kernel": Static(),
            "weight x8": Static(8),
            "nice 19": Static(reports_level=PriorityLevel.NICE_19),
            "weight x8, idle": Static(8, reports_level=PriorityLevel.IDLE),
        },
    ),
}


class Figures(BaseModel):
    """What one run came to, on a real kernel or in the twin."""

    usage_cores: dict[str, float]
    """Of "oltp", "reports", "neighbours" and "clients", if they are there."""
    operations_per_s: dict[str, float]
    p50_s: float
    p99_s: float


class Recording(BaseModel):
    version: Literal[1] = 1
    machine: str
    cores: int
    seconds: dict[str, int] = {}
    """For each mix, how long its runs were measured."""
    runs: dict[str, dict[str, Figures]] = {}
    """By mix, then by scheduler."""
    costings: dict[str, Figures] = {}
    """For each held-out mix, a short run of its own that tells what an operation costs just then.
    A shared host's speed drifts by a third within the hour, and is not the twin's to predict."""
