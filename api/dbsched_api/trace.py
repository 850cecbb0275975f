"""The record of a node's load, to which `dbsched adapt` fits scenarios.

A trace is gzipped JSON lines, one `Frame` a line, oldest first. An agent serves its own at
`/trace`. It holds the shape of the load and the names of the policy's entries: no pod names, users
or query text.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import FailFast

from dbsched_api.classes import WorkClass
from dbsched_api.live import Record
from dbsched_api.records import Records

TRACE_PATH = "/trace"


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
    classes: Annotated[dict[WorkClass, ClassLoad], FailFast()]


class Frame(Record):
    """About ten seconds of one node."""

    version: Literal[1] = 1
    time_s: float
    """When it began, in Unix time."""
    duration_s: float
    cores: float
    busy_cores: float
    """On the whole node: what the pods here did not use went to unmanaged work."""
    pods: Annotated[list[PodLoad], FailFast()]


def read_trace(body: bytes) -> Sequence[Frame]:
    """Parse a trace, or raise a ValueError that says what is wrong with it."""
    return Records(body, Frame)
