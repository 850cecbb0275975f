"""What each pod's time went on, finely enough to explain an incident of ten seconds.

    GET /periods?since=UNIX_TIME&until=UNIX_TIME[&pod=NS/NAME]    `Period` records, oldest first

They name users, applications, shapes and tags, so only an agent's private port serves them. A
period ends whenever its pod turns slow, recovers, or turns slow in another way.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from dbsched_api.classes import WorkClass
from dbsched_api.live import Record, Who
from dbsched_api.records import Records

PERIODS_PATH = "/periods"
LONGEST_PERIOD_S = 600.0
MOST_SLOW = 5000
"""An answer has the latest so many slow periods."""
MOST_CALM = 2000
"""And so many calm ones, spread evenly, from `LONGEST_PERIOD_S` before the time asked for."""


class Symptom(StrEnum):
    """Where most of the late operations' time went."""

    CPU = "cpu"
    RUN_QUEUE = "runQueue"
    THROTTLED = "throttled"
    LOCK = "lock"
    OTHER = "other"


class Split(Record):
    """Seconds, summed over operations. Without the statement sensor, over threads."""

    cpu_s: float
    run_queue_s: float
    throttled_s: float
    """The wait for a CPU, times the share of quota periods that were throttled."""
    lock_s: float
    other_s: float
    """Disks, commits, replicas, and the client between a transaction's statements."""

    @property
    def total_s(self) -> float:
        return self.cpu_s + self.run_queue_s + self.throttled_s + self.lock_s + self.other_s


class ClassPeriod(Record):
    usage_cores: float
    wait_cores: float
    operations: float | None
    late: float | None
    """Operations over the SLO, or with the sensor and no SLO, over 20 ms."""
    p99_s: float | None
    """While the class was slow, that of its worst five seconds. Otherwise the mean."""
    slo_s: float | None
    time: Split
    late_time: Split | None
    """Of the late operations alone. It takes the statement sensor."""


class Neighbour(Record):
    """Another pod of the node, managed or not."""

    pod: str
    usage_cores: float
    request_cores: float
    database: str | None
    """Its entry, if the policy selects it."""


class ShapeWork(Record):
    """Some statements that the sensor told of."""

    work_class: WorkClass
    pooled: bool
    """Their sessions have another class."""
    runs: int
    cpu_s: float
    late: int
    late_s: float
    """How far over their SLO the late ones were, together."""
    regressed_from_s: float | None
    """The CPU time that a run once took, if it now takes far more."""

    def plus(self, later: Self) -> Self:
        """The sum has the less urgent class of the two."""
        sums = {
            "runs": self.runs + later.runs,
            "cpu_s": round(self.cpu_s + later.cpu_s, 4),
            "late": self.late + later.late,
            "late_s": round(self.late_s + later.late_s, 4),
            "regressed_from_s": later.regressed_from_s or self.regressed_from_s,
        }
        return max(self, later, key=lambda each: each.work_class.rank).model_copy(update=sums)


class ShapeUse(ShapeWork):
    """Those of one shape and one client."""

    who: Who


class Holder(Record):
    """The head of a lock chain."""

    who: Who
    pid: int | None
    idle: bool
    """It ran no statement when it was last seen."""
    held_s: float
    waiters: int
    """The most at one time, along the whole chain."""


class Period(Record):
    version: Literal[1] = 1
    pod: str
    database: str
    role: str | None
    start: datetime
    duration_s: float
    watched: bool
    """False during `dbsched stop`, when only the kernel's counters are read."""
    enforced: bool
    """For all of the period."""
    kernels_turn: bool = False
    """It was not, because a switchback left some of it to the kernel alone."""
    slow: WorkClass | None
    """The most urgent class that was."""
    symptom: Symptom | None
    cores: float
    """The node's, like the next two."""
    busy_cores: float
    pods_cores: float
    """The rest of `busy_cores` went to programs outside any pod."""
    limit_cores: float | None
    throttled_share: float
    classes: dict[WorkClass, ClassPeriod]
    neighbours: list[Neighbour]
    """The busiest few, like the shapes by CPU and by lateness, and the longest holders."""
    shapes: list[ShapeUse]
    holders: list[Holder]
    waits: dict[str, float]
    """Seconds that sessions were seen in the server's own wait events, other than for locks."""

    @property
    def start_s(self) -> float:
        return self.start.timestamp()

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s


def read_periods(body: bytes) -> Sequence[Period]:
    """Parse the answer of `/periods`, or raise a ValueError that says what is wrong with it."""
    return list(Records(body, Period, lazily=True))
