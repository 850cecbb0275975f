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
EVENT_DELAY_S = 0.0002
"""From a statement's turning slow, or ending, to the agent's answer."""
LOCK_EVENT_S = 0.004
"""From the start of a lock wait to the agent's answer, where it has the statement sensor."""
SAMPLE_EVERY_S = 0.1
"""How often the sensor reports one of a pod's fast statements, for its shape's history."""
SAMPLES = 512
BUCKETS = 208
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
# What the statement sensor reports: a statement is listed, a listed one has ended, or another has.
TURNED, ENDED, SAMPLED = range(3)
# Why the event loop has stopped, if it has.
RUNNING, AT_END, ON_WAITS, ON_STATEMENTS = range(4)


def _record(ints: str = "", floats: str = "", *others: Any) -> np.dtype[Any]:
    fields = [(name, "i8") for name in ints.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype((np.record, [*fields, *others]), align=True)


NODE = _record(
    # `woken` heads the list of tasks that are about to be given a CPU.
    "woken events queued_events random root concurrent_shares",
    "now_s read_at_s slice_s tick_s balance_s wake_delay_s switch_s",
)
CPU = _record(
    # `urgent` counts its runnable tasks that are not SCHED_IDLE. At `look_s`, a tick of the
    # kernel, the sensor will find its current task's statement slow.
    "current previous tasks urgent must_pick failed_balances",
    "since_s balance_at_s look_s",
)
GROUP = _record(
    # A cgroup. Pods come first, then the QoS tiers, then the root. `parked` heads a list of tasks.
    "parent parked periods throttled_periods tasks",
    "weight quota_s runtime_s ran_s load load_mean tasks_mean mean_at_s",
)
ENTITY = _record(
    # A task, or a cgroup on one CPU. The latter is also the queue of its children on that CPU.
    # It has the short slice if `short` is not zero: for a cgroup, that counts such children.
    "parent sibling queued child children protected",
    "weight virtual_s slice_s lag_s left_at_s clock_s load load_mean mean_at_s",
    # Narrow, to keep the record at 128 bytes: any more costs 6% of the twin's speed.
    ("group", "i4"),
    ("short", "i4"),
)
TASK = _record(
    # `link` is its place in whichever list it is on. `container` and `row` are a snapshot's.
    "pod container is_main stream leader generation state link cpu bound_for urgent policy affinity"
    " operation step bursting locks_held awaited workers_left served turns row row_generation"
    " short_slice shape listed slow",
    # At `slow_at_s` of CPU its statement is `listed`, and if it was latency-bound it is `slow` too.
    # The rest, from `ran_s`, begin anew each tick.
    "weight left_s since_s placed_s sent_s begun_s statement_ran_s slow_at_s was_slow_s"
    " ran_s runnable_s io_s ran_before_s runnable_before_s slow_ran_s slow_runnable_s"
    " workers_ran_s",
)
STREAM = _record(
    # A workload. Its operations end before `end`, and `sibling` is the next in its pool.
    "pod rank steps workers session_operations writes classed_by back_to_back next end pool"
    " sibling first_client clients client finished judged measured",
    "io_s latch_share memory_share slo_s score ran_s runnable_s",
)
POOL = _record(
    # `stream` heads its streams, and `idle` its free sessions, which take turns.
    "stream idle last_idle"
)
SHAPE = _record(
    # A run is slow with more CPU than `slow_after_s`, and the next will turn slow at `slow_at_s`.
    "was_fast",
    "slow_after_s slow_at_s",
)
EVENT = _record("kind pod tid rank demotion_limit slow shape workers", "cpu_s begun_s")
POD = _record(
    # Its tasks run from `first` to before `end`. `latch` is a task, and `latched` heads a list.
    # `waits` is a digest of those that the agent last saw. `brief` counts a tick's fast operations.
    "rank first end managed sight sensed watched waits brief latch latched",
    "samples_per_s window_s flush_s sample_at_s",
)
GAUGE = _record(
    # What the agent can learn of the latency of one class in one pod.
    "taken stride skipped seen newer",
    "slo_s counted_s",
)
SAMPLE = _record("operations", "at_s latency_s")
HISTOGRAM = _record("operations late", "total_s since_s", ("buckets", "i4", (BUCKETS,)))
OPERATION = _record(
    "", "arrival_s", ("cpu_s", "f4"), ("lock", "i4"), ("second_lock", "i4"), ("shape", "i4")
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
    pools: Any
    free_s: Any
    """For each stream, a ring: since when each of its clients is free, in the order of use."""
    shapes: Any
    queue: Any
    """The statement sensor's events that Python has yet to read: the first `queued_events`."""
    pods: Any
    gauges: Any
    samples: Any
    """For each gauge, a ring."""
    histograms: Any
    """For each gauge, two."""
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
