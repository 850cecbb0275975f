"""One run's record, boiled down."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel

from bench.suite.arrivals import Log
from bench.suite.operations import SLO_S
from bench.suite.run import Record
from bench.suite.scenarios import MAIN, Stream
from dbsched_api.classes import VIOLATION_WEIGHTS, WorkClass
from testbed.harness import CPUS

SETTLED_S = 3
"""OLTP is back within its SLO once 99% of its operations are, for this long."""


class Served(BaseModel):
    """One stream. Latency runs from when an operation was due."""

    work_class: WorkClass
    judged: int
    """Operations whose SLO ran out within the run. A stream that never rests has none."""
    late: int
    """Unfinished ones too."""
    p50_s: float
    p99_s: float
    p999_s: float
    per_s: float
    cost_s: float
    """An operation's CPU time, at the machine's mean speed in this run."""

    @classmethod
    def of(cls, stream: Stream, log: Log, cost_s: float, seconds: int) -> Self:
        slo_s = SLO_S[stream.operation.work_class]
        judged_s = log.latencies_s(0, seconds - slo_s if stream.cores else 0, seconds)
        latencies_s = log.latencies_s(0, seconds, seconds)
        p50_s, p99_s, p999_s = np.quantile(
            latencies_s if len(latencies_s) else 0, (0.5, 0.99, 0.999)
        )
        return cls(
            work_class=stream.operation.work_class,
            judged=len(judged_s),
            late=int((judged_s > slo_s).sum()),
            p50_s=p50_s,
            p99_s=p99_s,
            p999_s=p999_s,
            per_s=((log.ended_s >= 0) & (log.ended_s < seconds)).sum() / seconds,
            cost_s=cost_s,
        )


class Figures(BaseModel):
    streams: dict[str, Served]
    speed: float
    """The machine's, on average."""
    cpu_use: float
    fairness: float
    """Jain's index of CPU received over CPU wanted, among the pods."""
    share_variation: float
    """The mean over pods of the coefficient of variation of their share, second by second."""
    recovery_s: int | None
    """The longest that OLTP took to settle after a shift in load, if there was one. If it had not
    by the next shift, the time until then."""
    late_by_second: list[float]
    """The share of OLTP that was over its SLO."""
    agent_cores: float = 0.0
    guard: dict[str, float] = {}
    """For each kind of override and fallback, its share of the agent's ticks."""

    @property
    def violation_rate(self) -> float:
        """Each class's share of late operations, weighted as `dbsched evaluate` does."""
        rates = {}
        for work_class in WorkClass:
            own = [each for each in self.streams.values() if each.work_class is work_class]
            if judged := sum(each.judged for each in own):
                rates[work_class] = sum(each.late for each in own) / judged
        weights = [VIOLATION_WEIGHTS[each] for each in rates]
        return float(np.average(list(rates.values()), weights=weights))

    def work_cores(self, work_class: WorkClass) -> float:
        """A class's throughput, with each operation counted at its cost."""
        own = (each for each in self.streams.values() if each.work_class is work_class)
        return sum(each.per_s * each.cost_s for each in own)

    @classmethod
    def of(
        cls, record: Record, streams: Mapping[str, Stream], costs_s: Mapping[str, float]
    ) -> Self:
        usage = np.array(record.usage_cores)
        seconds, used = len(usage), usage.mean(axis=0)
        working = used > 0.01
        served = np.minimum(used / np.clip(record.wanted_cores, 1e-9, CPUS), 1)[working]
        shares = (usage / usage.sum(axis=1, keepdims=True))[:, working]
        main = (record.logs[MAIN].latencies_s(at, at + 1, seconds) for at in range(seconds))
        late = [float((each > SLO_S[WorkClass.OLTP]).sum() / max(len(each), 1)) for each in main]
        return cls(
            streams={
                name: Served.of(stream, record.logs[name], costs_s[name] / record.speed, seconds)
                for name, stream in streams.items()
            },
            speed=record.speed,
            cpu_use=record.busy_cores / CPUS,
            fairness=served.sum() ** 2 / (len(served) * np.square(served).sum()),
            share_variation=(shares.std(axis=0) / shares.mean(axis=0)).mean(),
            recovery_s=recovery_s(late, max((each.levels for each in streams.values()), key=len)),
            late_by_second=[round(each, 4) for each in late],
        )


def recovery_s(late_by_second: list[float], levels: tuple[float, ...]) -> int | None:
    seconds = len(late_by_second)
    steps = enumerate(pairwise(levels), 1)
    shifts = [round(step * seconds / len(levels)) for step, (was, now) in steps if was != now]
    waits_s = []
    for start, end in pairwise([*shifts, seconds]):
        spells = ((at, late_by_second[at : at + SETTLED_S]) for at in range(start, end))
        waits_s.append(next((at for at, late in spells if np.mean(late) <= 0.01), end) - start)
    return max(waits_s, default=None)
