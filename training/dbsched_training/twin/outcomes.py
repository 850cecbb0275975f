"""What truly happened, as clients saw it. No policy is shown any of this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import CLASSES, VIOLATION_WEIGHTS, WorkClass
from dbsched_training.twin import kubelet
from dbsched_training.twin.core.world import World
from dbsched_training.twin.reward import jain
from dbsched_training.twin.scenario import Scenario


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
    def of(cls, parts: Sequence["_Record"]) -> Self:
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
class _Record:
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


def measure(
    scenario: Scenario, world: World, since_s: float, streams_then: NDArray[Any]
) -> Outcomes:
    """The outcomes since `since_s`, when the streams' counters stood at `streams_then`."""
    uids = kubelet.uids(scenario)
    records = [
        _record(world, uids[now.pod], now, then, since_s)
        for now, then in zip(world.streams, streams_then, strict=True)
    ]
    managed = [record for record in records if record.managed]
    return Outcomes(
        classes=_by_class(managed),
        pods={uid: _by_class([each for each in records if each.pod == uid]) for uid in uids},
        utilisation=sum(record.usage_cores for record in records) / scenario.cores,
        fairness=jain(
            [
                record.usage_cores / min(record.wanted_cores, scenario.cores)
                for record in managed
                if record.wanted_cores
            ]
        ),
    )


def _record(world: World, uid: str, stream: Any, then: Any, since_s: float) -> _Record:
    now_s = float(world.node["now_s"][0])
    elapsed_s = now_s - since_s
    if stream.back_to_back:
        latency_s = world.latency_s[then.next : stream.next].astype(np.float64)
        latency_s, due, late = latency_s[np.isfinite(latency_s)], 0, 0
    else:
        arrival_s = world.operations["arrival_s"][then.next : stream.end]
        first, end = arrival_s.searchsorted((since_s, now_s))
        age_s = now_s - arrival_s[first:end]
        latency_s = world.latency_s[then.next :][first:end]
        due = int((age_s >= stream.slo_s).sum())
        late = int((latency_s[:due] > stream.slo_s).sum())
        latency_s = np.minimum(latency_s, age_s)
    return _Record(
        pod=uid,
        managed=bool(world.pods[stream.pod].managed),
        work_class=CLASSES[stream.rank],
        latency_s=latency_s,
        due=due,
        late=late,
        operations_per_s=float(stream.finished - then.finished) / elapsed_s,
        usage_cores=float(stream.ran_s - then.ran_s) / elapsed_s,
        wanted_cores=float(stream.runnable_s - then.runnable_s) / elapsed_s,
    )


def _by_class(records: list[_Record]) -> dict[WorkClass, Served]:
    members = {
        each: [record for record in records if record.work_class is each] for each in CLASSES
    }
    return {work_class: Served.of(parts) for work_class, parts in members.items() if parts}
