"""Turns each tick into amounts that add up, by pod and class.

Windows, history, traces and counters are all sums of these over different spans. A tick costs each
of them one array operation, however many pods there are. NaN is unmeasured.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from math import isnan, nan
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.schedule_status import ESTIMATE
from dbsched_control.snapshot import QosClass

Amounts = NDArray[np.float64]
K = TypeVar("K", bound=Hashable)


class Measure(IntEnum):
    """What concerns a pod as a whole is counted under its entry's class."""

    PRESENT_S = 0
    TASK_S = auto()
    CPU_S = auto()
    WAIT_S = auto()
    LOCK_WAIT_S = auto()
    IO_WAIT_S = auto()
    STARVED_S = auto()
    OBSERVED = auto()
    """Operations whose latency was really seen: a sample, for some sources."""
    OBSERVED_OVER_SLO = auto()
    OBSERVED_LATENCY_S = auto()
    LATENCY_KNOWN_S = auto()
    OPERATIONS = auto()
    """An estimate of all of them, like the next three."""
    VIOLATIONS = auto()
    MEAN_TIMES_OPERATIONS = auto()
    P99_TIMES_OPERATIONS = auto()
    THROTTLED_S = auto()
    LIMIT_BOUND_S = auto()
    WATCHED_S = auto()
    ENFORCED_S = auto()
    WOULD_CHANGE_S = auto()
    RESTARTS = auto()
    FAILED_PROBES = auto()
    RUNS = auto()
    """Slow statements that have ended. The next nine are sums over them: see `SlowRuns`."""
    RUN_CPU_S = auto()
    RUN_LOG = auto()
    RUN_LOG_SQUARED = auto()
    RUN_WORKER_CPU_S = auto()
    POOLED_RUNS = auto()
    WRITING_RUNS = auto()
    RUN_COMPANIONS = auto()
    REPEATS = auto()
    REPEAT_VARIANCE = auto()

    PEAK_DEMAND_CORES = auto()
    """From here on the greatest is kept, not the sum."""
    P99_S = auto()
    SLO_S = auto()
    STALE = auto()
    LIMIT_CORES = auto()
    SHAPES = auto()
    REPLICATION_LAG_S = auto()


_IS_PEAK = np.arange(len(Measure)) >= Measure.PEAK_DEMAND_CORES


class PodKey(NamedTuple):
    uid: str
    database: str
    role: str
    engine: str
    work_class: WorkClass
    qos_class: QosClass | None
    """None while the pod's cgroups are not found."""
    request_cores: float
    finite: bool
    """It runs to completion, as a Job's pod does."""


@dataclass(frozen=True, slots=True)
class Sample:
    """The time between two ticks."""

    length_s: float
    pods: list[PodKey]
    amounts: Amounts
    """[pods, CLASSES, Measure]"""
    discarded: dict[PodKey, str]
    """Why a pod's amounts say nothing about the revision in force."""
    sources: dict[tuple[str, WorkClass], str]
    """By database and class: where its latency comes from."""
    cores: float
    busy_cores: float

    def renamed(self, name_of: Callable[[str], str | None]) -> "Sample":
        """With each pod under a new name for its database, and without those that get none."""
        keys = {
            pod: pod._replace(database=new) for pod in self.pods if (new := name_of(pod.database))
        }
        sources: dict[tuple[str, WorkClass], str] = {}
        for (database, work_class), source in self.sources.items():
            if (new := name_of(database)) and sources.get((new, work_class)) != ESTIMATE:
                sources[new, work_class] = source
        return replace(
            self,
            pods=list(keys.values()),
            amounts=self.amounts[[row for row, pod in enumerate(self.pods) if pod in keys]],
            discarded={keys[pod]: why for pod, why in self.discarded.items() if pod in keys},
            sources=sources,
        )


def combine(a: Amounts, b: Amounts) -> Amounts:
    total = a + b
    return np.where(_IS_PEAK | np.isnan(total), np.fmax(a, b), total)


def known(amount: float, per: float = 1.0) -> float | None:
    """An amount, or its ratio to another, to four figures; None if it was not measured."""
    return None if isnan(amount) or not per > 0 else float(f"{amount / per:.4g}")


def by_class(amounts: Amounts) -> Iterable[tuple[WorkClass, list[float]]]:
    """The rows of the classes that were present."""
    for work_class, row in zip(CLASSES, amounts.tolist(), strict=True):
        if row[Measure.PRESENT_S] > 0:
            yield work_class, row


def whole(amounts: Amounts, measure: Measure) -> float:
    """A measure of the pod as a whole, under whichever class it was counted."""
    values = [value for value in amounts[:, measure].tolist() if not isnan(value)]
    return (max if _IS_PEAK[measure] else sum)(values) if values else nan


def enforced_throughout(amounts: Amounts) -> bool:
    return whole(amounts, Measure.ENFORCED_S) >= whole(amounts, Measure.WATCHED_S) > 0


class Totals:
    """Samples added up."""

    def __init__(self) -> None:
        self.length_s = 0.0
        self.busy_core_s = 0.0
        self._by_pod: dict[PodKey, Amounts] = {}
        self._pods: list[PodKey] = []
        self._amounts: Amounts | None = None

    def add(self, sample: Sample) -> None:
        self.length_s += sample.length_s
        self.busy_core_s += sample.busy_cores * sample.length_s
        if self._amounts is not None and sample.pods == self._pods:
            self._amounts = combine(self._amounts, sample.amounts)
        else:
            self._fold()
            self._pods, self._amounts = sample.pods, sample.amounts

    def by(self, key: Callable[[PodKey], K]) -> dict[K, Amounts]:
        """[CLASSES, Measure] for each group of pods."""
        self._fold()
        groups: dict[K, Amounts] = {}
        for pod, amounts in self._by_pod.items():
            _add(groups, key(pod), amounts)
        return groups

    def keep(self, wanted: Callable[[PodKey], bool]) -> None:
        self._fold()
        self._by_pod = {pod: amounts for pod, amounts in self._by_pod.items() if wanted(pod)}

    def _fold(self) -> None:
        if self._amounts is not None:
            for pod, amounts in zip(self._pods, self._amounts, strict=True):
                _add(self._by_pod, pod, amounts)
        self._amounts = None


def _add(groups: dict[K, Amounts], key: K, amounts: Amounts) -> None:
    groups[key] = combine(groups[key], amounts) if key in groups else amounts.copy()
