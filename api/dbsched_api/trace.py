"""The record of a node's load, to which `dbsched adapt` fits scenarios.

A trace is gzipped JSON lines, one `Frame` a line, oldest first. An agent serves its own at
`/trace`. It holds figures on the load and the names of the policy's entries: no pod names, users,
applications, query text, query ids or tags. Version 2 added `ClassLoad.statements`. After an
upgrade, one trace has frames of both versions.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import FailFast, Field

from dbsched_api.classes import WorkClass
from dbsched_api.live import Record
from dbsched_api.records import Records

TRACE_PATH = "/trace"


WAVE_S = 0.3
"""Statements that begin within a span of this length are of one wave."""
SHAPE_MEMORY_S = 300.0

Figure = Annotated[float, Field(ge=0, le=1e9)]


class StatementLoad(Record):
    """The statements of a class that is not latency-bound, of those that ended in the frame.

    An operation counts once, as its heaviest statement. Spreads are of the logarithm of CPU time.
    """

    runs: int = Field(ge=1, le=10**9)
    cpu_s: Figure
    """The mean, with that of parallel workers."""
    typical_cpu_s: float = Field(gt=0, le=1e9)
    """The geometric mean."""
    spread: Figure
    """The standard deviation among all the runs."""
    shapes: int = Field(ge=1)
    """How many different ones have run within `SHAPE_MEMORY_S`."""
    repeats: int = Field(ge=0, le=10**9)
    """The runs whose shape had run before within that time."""
    repeat_spread: Figure
    """The standard deviation among the runs of one shape, as those show it."""
    companions: Figure
    """The mean number of others that began in the same `WAVE_S` as a run."""
    workers: Figure
    """The mean number of parallel workers, weighted by CPU time."""
    pooled_share: Figure
    """The share that ran in sessions of another class."""
    writing_share: Figure


class ClassLoad(Record):
    """One class of work in one pod: means over the frame. None is unmeasured."""

    tasks: float
    usage_cores: float
    wait_cores: float | None
    peak_demand_cores: float
    """The most usage plus wait in any one tick, which shows how bursty it is."""
    lock_waiters: float | None
    io_waiters: float | None
    operations_per_s: float | None
    mean_s: float | None
    p99_s: float | None
    slo_s: float | None
    statements: StatementLoad | None = None
    """Only under the statement sensor."""


class PodLoad(Record):
    id: str
    """The same in every frame of one pod."""
    database: str
    engine: str
    work_class: WorkClass
    tier: Literal["Guaranteed", "Burstable", "BestEffort"]
    request_cores: float
    limit_cores: float | None
    throttled_share: float
    enforced: bool
    """For all of the frame. Older agents said so for any part of it."""
    classes: Annotated[dict[WorkClass, ClassLoad], FailFast()]


class Frame(Record):
    """About ten seconds of one node."""

    version: Literal[1, 2] = 2
    time_s: float
    """When it began, in Unix time."""
    duration_s: float
    cores: float
    busy_cores: float
    """On the whole node: what the pods here did not use went to unmanaged work."""
    pods: Annotated[list[PodLoad], FailFast()]


def read_trace(body: bytes, lazily: bool = False) -> Sequence[Frame]:
    """Parse a trace, or raise a ValueError that says what is wrong with it."""
    return Records(body, Frame, lazily)
