"""Charges each container's CPU to the classes that used it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import CLASSES
from dbsched_control.snapshot import Snapshot

Cells = NDArray[np.float64]
"""[containers, classes]"""


class Attribution(NamedTuple):
    tasks: Cells
    timed: Cells
    """The tasks whose run-queue wait is known."""
    usage_cores: Cells
    wait_cores: Cells


def sum_by_class(snapshot: Snapshot, column: NDArray[np.generic] | None = None) -> Cells:
    """A column of the tasks, added up. Without one, the tasks are counted."""
    tasks, shape = snapshot.tasks, (len(snapshot.containers), len(CLASSES))
    cell = tasks.container * len(CLASSES) + tasks.rank
    return np.bincount(cell, column, shape[0] * shape[1]).reshape(shape).astype(np.float64)


def attribute(snapshot: Snapshot) -> Attribution:
    tasks, containers = snapshot.tasks, snapshot.containers
    usage = sum_by_class(snapshot, np.fmax(tasks.usage_cores, 0))
    # What no living task accounts for was used by tasks that came and went, of the pod's own class.
    unclaimed = np.fmax(np.array([each.usage_cores for each in containers]) - usage.sum(axis=1), 0)
    own_rank = np.array([snapshot.pods[each.pod].work_class.rank for each in containers], np.int64)
    usage[np.arange(len(containers)), own_rank] += unclaimed
    timed = sum_by_class(snapshot, ~np.isnan(tasks.wait_cores))
    wait = sum_by_class(snapshot, np.fmax(tasks.wait_cores, 0))
    return Attribution(sum_by_class(snapshot), timed, usage, wait)
