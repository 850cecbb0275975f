"""The statement sensor's side in the agent: each shape's history, and the statements that run."""

import math
from collections import defaultdict
from typing import NamedTuple

from dbsched_control.plan import Work
from dbsched_control.shapes import EARLY_S, Shape, Shapes
from dbsched_control.snapshot import Statement
from dbsched_training.twin.core import world as core
from dbsched_training.twin.core.world import World


class Event(NamedTuple):
    """A session's statement has been listed, as a slow one is, or its listed one has ended."""

    pod: int
    """An index into `Scenario.pods`."""
    tid: int
    work: Work
    """What the session does from now on."""
    workers: tuple[int, ...]
    """The tids of its parallel workers."""
    shape: Shape
    begun_s: float


class StatementSensor:
    def __init__(self) -> None:
        self.listed = defaultdict[int, dict[int, Event]](dict)
        """By pod, and then by session: the event with which each running statement began."""
        self._shapes = defaultdict[int, Shapes](Shapes)

    def read(self, world: World) -> list[Event]:
        """Empty the core's queue of events, and tell it what now follows from the shapes."""
        queued, events, changed = world.node["queued_events"], [], {}
        rows, queued[0] = world.queue[: queued[0]].tolist(), 0
        for kind, pod, tid, rank, demotion_limit, slow, index, workers, cpu_s, begun_s in rows:
            shape = self._shapes[pod][str(index)]
            if kind != core.TURNED:
                shape.add(cpu_s)
                changed[index] = shape
            if kind != core.SAMPLED:
                work = Work(rank, demotion_limit, bool(slow))
                events.append(Event(pod, tid, work, _workers(world, tid, workers), shape, begun_s))
            if kind == core.TURNED:
                self.listed[pod][tid] = events[-1]
            elif kind == core.ENDED:
                self.listed[pod].pop(tid, None)
        for index, shape in changed.items():
            if (after_s := float(world.shapes["slow_after_s"][index])) < math.inf:
                at_s = min(EARLY_S, after_s) if shape.is_slow(EARLY_S, after_s) else after_s
                world.shapes[index] = shape.was_fast(after_s), after_s, at_s
        return events

    def running(self, world: World, pod: int) -> dict[int, Statement]:
        if not (listed := self.listed[pod]):
            return {}
        now_s, ran_s = float(world.node["now_s"][0]), world.tasks["statement_ran_s"].tolist()
        running = {}
        for _, tid, work, workers, shape, begun_s in listed.values():
            first = tid // core.TID_STRIDE
            cpu_s = sum(ran_s[first : first + 1 + len(workers)])
            times = cpu_s, now_s - begun_s, shape.expected_s, shape.spread
            running[tid] = Statement(*work[:2], *times, workers, work.by_statement)
        return running


def _workers(world: World, leader: int, count: int) -> tuple[int, ...]:
    first = leader // core.TID_STRIDE + 1
    return tuple(
        index * core.TID_STRIDE + int(world.tasks["generation"][index])
        for index in range(first, first + count)
    )
