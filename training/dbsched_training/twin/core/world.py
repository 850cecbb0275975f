"""The whole state of a simulated node, as tables of records that refer to each other by index."""

from typing import Any, NamedTuple

import numpy as np

NONE = -1
INSTANT_S = 1e-8
"""Less time than this is rounding."""
PERIOD_S = 0.1
"""The period of a CPU quota."""
POLL_S = 0.1
"""How often the agent looks for lock waits while something is demoted."""
SAMPLES = 512
TID_STRIDE = 1 << 24
"""A tid is a task's index times this, plus its generation. So tids ascend and are never reused."""

# What a task is doing.
ABSENT, IDLE, RUNNABLE, ON_IO, ON_LOCK, ON_LWLOCK, ON_WORKERS = range(7)
# Its scheduling policy.
SCHED_OTHER, SCHED_BATCH, SCHED_IDLE = range(3)
NORMAL_WEIGHT = 1024.0
ANY_CPU = -1
# How the agent tells a workload's class.
BY_IDENTITY, BY_RUNNING_TIME, BY_NOTHING = range(3)


def _record(ints: str = "", floats: str = "") -> np.dtype[Any]:
    fields = [(name, "i8") for name in ints.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype((np.record, fields), align=True)


NODE = _record(
    # `woken` heads the list of tasks that are about to be given a CPU.
    "woken events random waits root concurrent_shares",
    "now_s read_at_s slice_s tick_s balance_s wake_delay_s switch_s",
)
CPU = _record(
    # `urgent` counts its runnable tasks that are not SCHED_IDLE.
    "current previous tasks urgent must_pick failed_balances",
    "since_s balance_at_s",
)
GROUP = _record(
    # A cgroup. Pods come first, then the QoS tiers, then the root. `parked` heads a list of tasks.
    "parent parked periods throttled_periods tasks",
    "weight quota_s runtime_s ran_s load load_mean tasks_mean mean_at_s",
)
ENTITY = _record(
    # A task, or a cgroup on one CPU. The latter is also the queue of its children on that CPU.
    "parent sibling queued group child children protected",
    "weight virtual_s slice_s lag_s left_at_s clock_s load load_mean mean_at_s",
)
TASK = _record(
    # `link` is its place in whichever list it is on. `container` and `row` are a snapshot's.
    "pod container is_main stream leader generation state link cpu bound_for urgent policy affinity"
    " operation step bursting locks_held awaited workers_left served turns row row_generation",
    "weight left_s since_s placed_s begun_s statement_ran_s ran_s runnable_s io_s",
)
STREAM = _record(
    # A workload. Its operations end before `end`, and `idle` heads its free sessions, in turn.
    "pod rank steps workers session_operations writes classed_by back_to_back next end idle"
    " last_idle finished judged measured",
    "io_s latch_share memory_share slo_s score ran_s runnable_s",
)
POD = _record(
    # Its tasks run from `first` to before `end`. `latch` is a task, and `latched` heads a list.
    "rank first end managed sight watched latch latched",
    "samples_per_s window_s flush_s",
)
GAUGE = _record(
    # What the agent can learn of the latency of one class in one pod.
    "taken stride skipped seen",
    "slo_s",
)
SAMPLE = _record("operations", "at_s latency_s")
OPERATION = np.dtype(
    (np.record, [("arrival_s", "f8"), ("cpu_s", "f4"), ("lock", "i4"), ("second_lock", "i4")]),
    align=True,
)


class World(NamedTuple):
    node: Any
    """A table of one row."""
    cpus: Any
    groups: Any
    entities: Any
    """One for each task, under the task's own index, and then one for each cgroup on each CPU."""
    tasks: Any
    streams: Any
    pods: Any
    gauges: Any
    samples: Any
    """For each gauge, a ring."""
    holders: Any
    """For each lock, a task."""
    due_s: Any
    """The timers, and `winners` the tournament between them."""
    winners: Any
    latency_s: Any
    """For each operation; infinite until it is finished."""
    operations: Any
    """The only table that never changes."""

    def copy(self) -> "World":
        return World._make([*(table.copy() for table in self[:-1]), self.operations])
