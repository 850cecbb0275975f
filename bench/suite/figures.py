"""One run's record, boiled down."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from bench.suite.arrivals import Log
from bench.suite.client import Record, Run
from bench.suite.scenarios import MAIN, SLO_S, Stream
from dbsched_api.classes import VIOLATION_WEIGHTS, WorkClass
from testbed.harness import CPUS


class Served(BaseModel):
    """One stream. Latency runs from when an operation was due."""

    work_class: WorkClass
    judged: int
    """Operations that were due in the measured time. A stream that never rests has none."""
    late: int
    """Unfinished ones too."""
    p50_s: float
    p99_s: float
    work_cores: float
    """Its throughput, with each operation counted at its cost."""

    @classmethod
    def of(cls, stream: Stream, log: Log, seconds: float, ended_s: float) -> Self:
        slo_s = SLO_S[stream.work_class]
        latencies_s = log.latencies_s(0, seconds, ended_s)
        judged_s = latencies_s if stream.cores else np.empty(0)
        p50_s, p99_s = np.quantile(latencies_s if len(latencies_s) else 0, (0.5, 0.99))
        return cls(
            work_class=stream.work_class,
            judged=len(judged_s),
            late=int((judged_s > slo_s).sum()),
            p50_s=p50_s,
            p99_s=p99_s,
            work_cores=log.work_s(seconds) / seconds,
        )


class Figures(BaseModel):
    streams: dict[str, Served]
    speed: float
    """The work done, at the costs measured beforehand, over the CPU time that it took now."""
    cpu_use: float
    agent_cores: float
    guard: dict[str, float] = {}
    """For each kind of override and fallback, its share of the agent's ticks."""

    @classmethod
    def of(cls, record: Record, run: Run) -> Self:
        streams = {
            name: Served.of(stream, record.logs[name], run.seconds, record.ended_s)
            for name, stream in run.streams.items()
        }
        work_cores = sum(each.work_cores for each in streams.values())
        return cls(
            streams=streams,
            speed=work_cores / (record.busy_cores - record.agent_cores),
            cpu_use=record.busy_cores / CPUS,
            agent_cores=record.agent_cores,
        )

    @property
    def main(self) -> Served:
        return self.streams[MAIN]

    def late_share(self, work_class: WorkClass) -> float | None:
        own = [each for each in self.streams.values() if each.work_class is work_class]
        judged = sum(each.judged for each in own)
        return sum(each.late for each in own) / judged if judged else None

    @property
    def violation_rate(self) -> float:
        """Each class's share of late operations, weighted as `dbsched evaluate` does."""
        shares = {each: self.late_share(each) for each in WorkClass}
        known = {each: share for each, share in shares.items() if share is not None}
        weights = [VIOLATION_WEIGHTS[each] for each in known]
        return float(np.average(list(known.values()), weights=weights))

    @property
    def other_cores(self) -> float:
        """The throughput of reports and batch work."""
        streams = self.streams.values()
        return sum(each.work_cores for each in streams if not each.work_class.latency_bound)
