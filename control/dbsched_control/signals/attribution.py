"""Charges each container's CPU to the classes that used it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dbsched_api.classes import CLASSES
from dbsched_control.snapshot import Snapshot, Split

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
    used, waited = np.fmax(tasks.usage_cores, 0), np.fmax(tasks.wait_cores, 0)
    is_timed = ~np.isnan(tasks.wait_cores)
    members, timed, usage, wait = (
        sum_by_class(snapshot, column) for column in (None, is_timed, used, waited)
    )
    # What no living task accounts for was used by tasks that came and went, of the pod's own class.
    unclaimed = np.fmax(np.array([each.usage_cores for each in containers]) - usage.sum(axis=1), 0)
    for row, split in _splits(snapshot):
        container, rank = int(tasks.container[row]), int(tasks.rank[row])
        other_rank = split.statement_rank if rank == split.own_rank else split.own_rank
        members[container, other_rank] += 1
        timed[container, other_rank] += is_timed[row]
        for cells, whole, own in (
            (usage[container], float(used[row]), split.own_cores),
            (wait[container], float(waited[row]), split.own_wait_cores),
        ):
            moved = max(whole - own, 0.0) if rank == split.own_rank else min(own, whole)
            cells[rank] = max(cells[rank] - moved, 0.0)
            cells[other_rank] += moved
        worker_cores = min(split.worker_cores, unclaimed[container])
        usage[container, split.statement_rank] += worker_cores
        unclaimed[container] -= worker_cores
    own_rank = np.array([snapshot.pods[each.pod].work_class.rank for each in containers], np.int64)
    usage[np.arange(len(containers)), own_rank] += unclaimed
    return Attribution(members, timed, usage, wait)


def _splits(snapshot: Snapshot) -> Iterator[tuple[int, Split]]:
    for pod in snapshot.pods:
        if pod.statements and (splits := pod.statements.splits):
            rows = snapshot.tasks.rows(splits).tolist()
            yield from (each for each in zip(rows, splits.values(), strict=True) if each[0] >= 0)
