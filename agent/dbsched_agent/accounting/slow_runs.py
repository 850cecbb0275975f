"""Turns a pod's slow statements into anonymous sums, from which `adapt` rebuilds their like."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from math import log

from dbsched_agent.accounting.amounts import Amounts, Measure
from dbsched_agent.engines.report import SlowRun
from dbsched_api.trace import SHAPE_MEMORY_S, WAVE_S
from dbsched_control.shapes import MAX_SHAPES

_SLOT_S = WAVE_S / 3
"""A run's companions began in its own slot of time or in either neighbour."""
_MOST_SLOTS = 2048


class SlowRuns:
    """Remembers a little, since a wave ends over many ticks and a shape may recur in minutes."""

    def __init__(self) -> None:
        self._counted: Sequence[SlowRun] = ()
        self._by_rank = defaultdict[int, _Memory](_Memory)

    def count(self, runs: Sequence[SlowRun], now_s: float, amounts: Amounts) -> None:
        if runs is self._counted:
            return
        self._counted, sums = runs, defaultdict[int, dict[Measure, float]](lambda: defaultdict(int))
        for run in runs:
            self._by_rank[run.rank].add(run, now_s, sums[run.rank])
        for rank, own in sums.items():
            amounts[rank, list(own)] = list(own.values())


class _Memory:
    def __init__(self) -> None:
        self._last = OrderedDict[str, tuple[float, float]]()
        """By shape, the stalest first: when it last ended, and the logarithm of its CPU time."""
        self._begun = Counter[int]()

    def add(self, run: SlowRun, now_s: float, sums: dict[Measure, float]) -> None:
        size, last = log(max(run.cpu_s, 1e-6)), self._last
        sums[Measure.RUNS] += 1
        sums[Measure.RUN_CPU_S] += run.cpu_s
        sums[Measure.RUN_LOG] += size
        sums[Measure.RUN_LOG_SQUARED] += size**2
        sums[Measure.RUN_WORKER_CPU_S] += run.workers * run.cpu_s
        sums[Measure.POOLED_RUNS] += run.pooled
        sums[Measure.WRITING_RUNS] += run.writes
        # Each pair is met once, when its second member ends, and is a companion to both.
        sums[Measure.RUN_COMPANIONS] += 2 * self._ended_companions(run)

        while last and now_s - next(iter(last.values()))[0] > SHAPE_MEMORY_S:
            last.popitem(last=False)
        if before := last.pop(run.shape, None):
            sums[Measure.REPEATS] += 1
            sums[Measure.REPEAT_VARIANCE] += (size - before[1]) ** 2 / 2
        last[run.shape] = now_s, size
        if len(last) > MAX_SHAPES:
            last.popitem(last=False)
        sums[Measure.SHAPES] = len(last)

    def _ended_companions(self, run: SlowRun) -> int:
        begun, slot = self._begun, int(run.began_s // _SLOT_S)
        found = begun[slot - 1] + begun[slot] + begun[slot + 1]
        begun[slot] += 1
        if len(begun) > _MOST_SLOTS:
            del begun[next(iter(begun))]
        return found
