"""What truly happened, as clients saw it. No policy is shown any of this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import VIOLATION_WEIGHTS, WorkClass


@dataclass(frozen=True, slots=True)
class Served:
    """How a set of operations fared. Latency runs from arrival, so it includes the wait for a
    session; an unfinished operation has the latency that it has reached."""

    due: int
    """Operations whose SLO has run out, finished or not. Later arrivals cannot be judged yet."""
    late: int
    p50_s: float
    p99_s: float
    p999_s: float
    operations_per_s: float
    usage_cores: float

    @property
    def violation_rate(self) -> float | None:
        return self.late / self.due if self.due else None

    @classmethod
    def of(cls, parts: Sequence["Record"]) -> Self:
        latency_s = np.concatenate([part.latency_s for part in parts])
        quantiles = np.quantile(latency_s, (0.5, 0.99, 0.999)) if len(latency_s) else [np.nan] * 3
        p50_s, p99_s, p999_s = map(float, quantiles)
        return cls(
            due=sum(part.due for part in parts),
            late=sum(part.late for part in parts),
            p50_s=p50_s,
            p99_s=p99_s,
            p999_s=p999_s,
            operations_per_s=sum(part.operations_per_s for part in parts),
            usage_cores=sum(part.usage_cores for part in parts),
        )


@dataclass(frozen=True, slots=True)
class Record:
    """The operations of one workload."""

    pod: str
    managed: bool
    work_class: WorkClass
    latency_s: NDArray[np.float64]
    due: int
    late: int
    operations_per_s: float
    usage_cores: float
    wanted_cores: float


@dataclass(frozen=True, slots=True)
class Outcomes:
    classes: Mapping[WorkClass, Served]
    """The managed pods' work, by its true class."""
    pods: Mapping[str, Mapping[WorkClass, Served]]
    """By uid, unmanaged pods too."""
    utilisation: float
    fairness: float
    """Jain's index of CPU received over CPU wanted, among the managed workloads."""

    @property
    def weighted_violation_rate(self) -> float:
        """The mean of the violation rates of the classes that have one, by `VIOLATION_WEIGHTS`."""
        rates = {
            work_class: served.violation_rate
            for work_class, served in self.classes.items()
            if served.violation_rate is not None
        }
        total = sum(VIOLATION_WEIGHTS[work_class] for work_class in rates)
        return sum(VIOLATION_WEIGHTS[each] * rate / total for each, rate in rates.items())
