"""The statement sensor's side in the agent: each shape's history, and which statements are slow."""

from collections import defaultdict
from typing import NamedTuple

from dbsched_control.plan import Work
from dbsched_control.shapes import EARLY_S, Shapes
from dbsched_training.twin.core import world as core
from dbsched_training.twin.core.world import World


class Event(NamedTuple):
    """A session's statement has turned slow, or its slow statement has ended."""

    pod: int
    """An index into `Scenario.pods`."""
    tid: int
    work: Work
    """What the session does from now on."""
    workers: list[int]
    """The tids of its parallel workers."""


class StatementSensor:
    def __init__(self) -> None:
        self._shapes = defaultdict[int, Shapes](Shapes)

    def read(self, world: World) -> list[Event]:
        """Empty the core's queue of events, and tell it what now follows from the shapes."""
        queued, events, shapes = world.node["queued_events"], [], {}
        rows, queued[0] = world.queue[: queued[0]].tolist(), 0
        for kind, pod, tid, rank, demotion_limit, shape, workers, cpu_s in rows:
            if kind != core.TURNED:
                if shape not in shapes:
                    shapes[shape] = self._shapes[pod][str(shape)]
                shapes[shape].add(cpu_s)
            if kind != core.SAMPLED:
                work = Work(rank, demotion_limit, kind == core.TURNED)
                events.append(Event(pod, tid, work, _workers(world, tid, workers)))
        for index, shape in shapes.items():
            after_s = float(world.shapes["slow_after_s"][index])
            at_s = min(EARLY_S, after_s) if shape.is_slow(EARLY_S, after_s) else after_s
            world.shapes[index] = shape.was_fast(after_s), after_s, at_s, shape.expected_s
        return events


def _workers(world: World, leader: int, count: int) -> list[int]:
    first = leader // core.TID_STRIDE + 1
    return [
        index * core.TID_STRIDE + int(world.tasks["generation"][index])
        for index in range(first, first + count)
    ]
