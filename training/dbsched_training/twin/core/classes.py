"""The agent's idea of a session's class, and of how far it may be demoted."""

from dbsched_api.classes import WorkClass
from dbsched_control.snapshot import DemotionLimit, Visibility
from dbsched_training.twin.core.jit import inner
from dbsched_training.twin.core.world import BY_IDENTITY, BY_RUNNING_TIME, NONE, World

SLOW_RANK = WorkClass.OLAP.rank
LONG_STATEMENT_S = 2.0
"""The `cpuTimeOver` of a workload that is classed by running time."""


@inner
def rank_by_rules(world: World, index: int) -> int:
    task = world.tasks[index]
    return int(
        world.streams[task.stream].rank if _is_classed(world, index) else world.pods[task.pod].rank
    )


@inner
def seen_rank(world: World, index: int) -> int:
    task, rank = world.tasks[index], rank_by_rules(world, index)
    return SLOW_RANK if task.slow and rank == world.pods[task.pod].rank else rank


@inner
def demotion_limit(world: World, index: int) -> int:
    task = world.tasks[index]
    stream = world.streams[task.stream]
    if not (task.listed or _is_classed(world, index)):
        return DemotionLimit.FIXED.value
    has_written = stream.writes or (
        task.locks_held and world.pods[task.pod].sight == Visibility.LOCKS.value
    )
    if has_written or not (task.listed or stream.classed_by == BY_IDENTITY):
        return DemotionLimit.WRITER.value
    return DemotionLimit.READER.value


@inner
def _is_classed(world: World, index: int) -> bool:
    """Whether a rule tells this session's work from its pod's own."""
    task = world.tasks[index]
    classed_by = world.streams[task.stream].classed_by
    long = task.operation != NONE and task.statement_ran_s > LONG_STATEMENT_S
    return bool(classed_by == BY_IDENTITY or (classed_by == BY_RUNNING_TIME and long))
