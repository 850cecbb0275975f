"""What a tick's statements come to under one revision: each class's operations, and its CPU."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from dbsched_agent.engines.operations import Operations, Single
from dbsched_agent.engines.report import Caller, Counted, Regression, SlowRun
from dbsched_agent.engines.statements.tracker import Running, Statements
from dbsched_agent.engines.statements.verdicts import Client, Judge
from dbsched_api.classes import CLASSES, WorkClass
from dbsched_api.periods import ShapeWork
from dbsched_control.snapshot import Ints, Split

MOST_REGRESSED = 8
BRIEF_MEMORY = 0.9
"""What is left of the rate of brief operations, a second later."""

_LATENCY_BOUND = np.array([*(each.latency_bound for each in CLASSES), False])
"""By rank, and last for -1."""


class Totals:
    def __init__(self, judge: Judge, client_of: Callable[[int], Client | None]) -> None:
        self.brief_per_s = 0.0
        self.splits: dict[int, Split] = {}
        self.regressed: dict[str, Regression] = {}
        self.slow_runs: list[SlowRun] = []
        self.counted = Counted({}, {}, {})
        self._charged_s: dict[Running, float] = {}
        """The CPU time of unfinished statements that earlier ticks have counted."""
        self._judge, self._client_of = judge, client_of

    def add(self, operations: Operations, ranks: Ints, statements: Statements) -> None:
        """Join the histogram, whose rows have these ranks, with the transactions told of singly."""
        judge, sums, span_s = self._judge, operations.sums, operations.span_s
        brief = int(sums["operations"][_LATENCY_BOUND[ranks]].sum())
        ended = defaultdict[WorkClass, list[Single]](list)
        shapes: dict[Caller, ShapeWork] = {}
        charged_s, self._charged_s = self._charged_s, {}
        own_ns = defaultdict[int, list[tuple[int, int]]](list)
        reclassed: dict[int, tuple[int, int]] = {}
        self.slow_runs = []
        unfinished = [*statements.heaviest.values(), *statements.running.values()]
        for statement, event in (*statements.ended, *((each, None) for each in unfinished)):
            if (client := self._client_of(statement.session)) is None:
                continue
            work_class, counted_as, _, after_s = judge(statement, client)
            if work_class.rank != client.work.rank:
                reclassed[statement.session] = client.work.rank, work_class.rank
            if event and counted_as.rank == client.work.rank:
                own_ns[statement.session].append((event.cpu_ns, event.run_queue_ns))
            late_s = event.elapsed_ns / 1e9 - judge.late_s(counted_as) if event else 0.0
            regressed = after_s and statement.shape.seems_regressed(after_s)
            if not statement.sampled:
                work = ShapeWork(
                    work_class=work_class,
                    pooled=work_class.rank != client.work.rank,
                    runs=int(event is not None),
                    cpu_s=round(statement.cpu_s - charged_s.get(statement, 0.0), 4),
                    late=int(late_s > 0),
                    late_s=round(max(late_s, 0.0), 4),
                    regressed_from_s=statement.shape.best_s if regressed else None,
                )
                caller = client.caller(statement)
                shapes[caller] = shapes[caller].plus(work) if caller in shapes else work
                charged_s[statement] = statement.cpu_s
                self._charged_s |= {} if event else {statement: statement.cpu_s}
            if event:
                times_ns = event.elapsed_ns, event.cpu_ns, event.run_queue_ns, event.locked_ns
                ended[counted_as].append(times_ns)
                brief += work_class.latency_bound and statement.cpu_s <= judge.slow_s[work_class]
                self._follow_regression(statement, after_s)
                if not (counted_as.latency_bound or statement.sampled):
                    self.slow_runs.append(_slow_run(statement, counted_as.rank, client))

        keep = BRIEF_MEMORY**span_s
        self.brief_per_s = keep * self.brief_per_s + (1 - keep) * brief / span_s
        if reclassed:
            rows = np.isin(operations.tid, list(reclassed))
            columns = operations.tid[rows], sums["cpu"][rows], sums["run_queue"][rows]
            for tid, cpu_ns, wait_ns in zip(*(each.tolist() for each in columns), strict=True):
                own_ns[tid].append((cpu_ns, wait_ns))
        self.splits = {}
        for tid, (own_rank, rank) in reclassed.items():
            cores, wait_cores = (sum(ns[i] for ns in own_ns[tid]) / 1e9 / span_s for i in (0, 1))
            worker_cores = statements.workers_s.get(tid, 0.0) / span_s
            self.splits[tid] = Split(own_rank, cores, wait_cores, rank, worker_cores)
        self.counted = operations.by_class(ranks, judge.late_s, ended)._replace(shapes=shapes)

    def _follow_regression(self, statement: Running, after_s: float | None) -> None:
        name, shape = statement.text.shape, statement.shape
        if not shape.spell.is_lasting:
            self.regressed.pop(name, None)
        elif after_s and shape.has_regressed(after_s):
            self.regressed[name] = Regression(shape.best_s, shape.usual_s, shape.spell.length_s)
        if len(self.regressed) > MOST_REGRESSED:
            del self.regressed[next(iter(self.regressed))]


def _slow_run(statement: Running, rank: int, client: Client) -> SlowRun:
    size, pooled = (statement.cpu_s, statement.most_workers), rank != client.work.rank
    return SlowRun(rank, statement.text.shape, statement.began_s, *size, pooled, statement.writes)
