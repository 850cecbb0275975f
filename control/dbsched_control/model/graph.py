"""The process graph, coarsened so that its size does not grow with the number of tasks.

Blockers, waiters and heavy tasks are vertices of their own. All others of one group and
demotion limit become one super-vertex.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dbsched_control.signals.groups import RANKS, GroupStats
from dbsched_control.snapshot import DemotionLimit, Floats, Ints, Snapshot, align

MAX_CHAINED = 32
MAX_HEAVY = 32
MAX_SUPER_VERTICES = 160
MAX_VERTICES = MAX_CHAINED + MAX_HEAVY + MAX_SUPER_VERTICES + len(RANKS) * len(DemotionLimit)
HEAVY_CORES = 0.2
NEIGHBOURS = 10
"""The most edges into one vertex, its own apart; the strongest are kept."""
RUN_QUEUE_RIVALS = 3
CANDIDATE_VERTICES = 8
PERSISTENCE = 0.9

_FIRST_SUPER_KEY = 1 << 24
"""Above every tid, so that tids and super-vertices share one space of keys."""
_COMMUNICATION, _CONTENTION, _WORKFLOW, _PERSISTENCE = range(4)
_PAIRS = [np.array(np.triu_indices(size, 1)) for size in range(CANDIDATE_VERTICES + 1)]


class _Links(NamedTuple):
    """Edges of one kind, and the value that they give one of the edge features."""

    sources: Ints
    targets: Ints
    feature: int
    values: Floats | float


@dataclass(frozen=True, slots=True)
class Graph:
    task_vertex: Ints
    """For each task, its vertex."""
    keys: Ints
    """For each vertex, in ascending order: a number that names it from tick to tick."""
    first_task: Ints
    """For each vertex, the row of one of its tasks."""
    edge_index: Ints
    edges: Floats
    edge_keys: Ints
    candidates: Ints


def build_graph(stats: GroupStats, last: Graph | None) -> Graph:
    tasks = stats.snapshot.tasks
    usage, wait = np.fmax(tasks.usage_cores, 0), np.fmax(tasks.wait_cores, 0)
    keys, first_task, task_vertex = np.unique(
        _vertex_keys(stats, usage + wait), return_index=True, return_inverse=True
    )
    usage_cores, wait_cores, wakeups = (
        np.bincount(task_vertex, column, len(keys)).astype(np.float32)
        for column in (usage, wait, np.fmax(tasks.wakeups_per_s, 0))
    )
    heaviest = (-usage_cores).argsort(kind="stable")[:CANDIDATE_VERTICES]
    heaviest = heaviest[usage_cores[heaviest] > 0]
    links = [
        *_kinship(stats.snapshot, task_vertex, wakeups),
        *_contention(stats.snapshot, task_vertex, heaviest, usage_cores, wait_cores),
    ]
    edge_index, edges = _merge(links, len(keys))

    edge_keys = keys[edge_index[0]] << 32 | keys[edge_index[1]]
    age = np.zeros(len(edges), np.float32)
    if last:
        age = align(last.edge_keys, last.edges[:, _PERSISTENCE], edge_keys, age)
    edges[:, _PERSISTENCE] = PERSISTENCE * age + (1 - PERSISTENCE)

    pairs = heaviest[_PAIRS[len(heaviest)]]
    candidates = np.concatenate([pairs, pairs[::-1]], axis=1)
    return Graph(task_vertex, keys, first_task, edge_index, edges, edge_keys, candidates)


def _vertex_keys(stats: GroupStats, demand_cores: Floats) -> Ints:
    snapshot, tasks = stats.snapshot, stats.snapshot.tasks
    serials = np.array([group.serial for group in stats.groups], np.int64)
    cluster = (serials[stats.task_group] + len(RANKS)) * len(DemotionLimit) + tasks.demotion_limit
    if len(stats.groups) * len(DemotionLimit) > MAX_SUPER_VERTICES:
        # On a crowded node the quietest super-vertices merge again, by class and demotion limit.
        demand = np.bincount(cluster, demand_cores + 1e-6)
        quiet = np.ones(len(demand), np.bool_)
        quiet[(-demand).argsort(kind="stable")[:MAX_SUPER_VERTICES]] = False
        cluster = np.where(
            quiet[cluster], tasks.rank * len(DemotionLimit) + tasks.demotion_limit, cluster
        )
    keys: Ints = cluster + _FIRST_SUPER_KEY

    heavy = (demand_cores > HEAVY_CORES).nonzero()[0]
    if len(heavy) > MAX_HEAVY:
        heavy = heavy[(-demand_cores[heavy]).argpartition(MAX_HEAVY)[:MAX_HEAVY]]
    keys[heavy] = tasks.tid[heavy]
    if len(snapshot.blocks):
        blockers_first = snapshot.blocks[:, ::-1].T.ravel().tolist()
        chained = list(dict.fromkeys(blockers_first))[:MAX_CHAINED]
        keys[chained] = tasks.tid[chained]
    return keys


def _kinship(snapshot: Snapshot, task_vertex: Ints, wakeups: Floats) -> Iterator[_Links]:
    """Workflow edges join a parallel query; communication edges join tasks that share memory."""
    tasks = snapshot.tasks
    if len(workers := (tasks.leader >= 0).nonzero()[0]):
        worker, leader = task_vertex[workers], task_vertex[tasks.leader[workers]]
        yield _Links(worker, leader, _WORKFLOW, 1.0)
        yield _Links(leader, worker, _WORKFLOW, 1.0)
    if len(children := (tasks.parent >= 0).nonzero()[0]):
        parent_of = np.full(len(wakeups), -1)
        parent_of[task_vertex[children]] = task_vertex[tasks.parent[children]]
        child = (parent_of >= 0).nonzero()[0]
        # Traffic through shared memory cannot be seen, but the wake-ups that it causes can.
        intensity = wakeups[child] / max(wakeups.max(), 1.0)
        yield _Links(child, parent_of[child], _COMMUNICATION, intensity)
        yield _Links(parent_of[child], child, _COMMUNICATION, intensity)


def _contention(
    snapshot: Snapshot, task_vertex: Ints, heaviest: Ints, usage_cores: Floats, wait_cores: Floats
) -> Iterator[_Links]:
    """Temporal edges carry a vertex's own wait; the others join it to those it waits for."""
    vertices = np.arange(len(wait_cores))
    yield _Links(vertices, vertices, _CONTENTION, _severity(wait_cores))
    rivals, waiting = heaviest[:RUN_QUEUE_RIVALS], (wait_cores > 0.01).nonzero()[0]
    if len(rivals) and len(waiting):
        blame = np.outer(usage_cores[rivals] / usage_cores.sum(), wait_cores[waiting]).ravel()
        sources, targets = rivals.repeat(len(waiting)), np.concatenate([waiting] * len(rivals))
        yield _Links(sources, targets, _CONTENTION, _severity(blame))
    if len(snapshot.blocks):
        waiter, blocker = task_vertex[snapshot.blocks].T
        yield _Links(waiter, blocker, _CONTENTION, 1.0)
        yield _Links(waiter, blocker, _WORKFLOW, 1.0)
        yield _Links(blocker, waiter, _CONTENTION, 1.0)


def _severity(wait_cores: Floats) -> Floats:
    """On a logarithmic scale, on which 1 is a task that waits all the time."""
    severity: Floats = np.minimum(np.log1p(100 * wait_cores) / np.float32(np.log(101)), 2)
    return severity


def _merge(links: list[_Links], vertices: int) -> tuple[Ints, Floats]:
    """One edge for each ordered pair, in ascending order, and only the strongest into a vertex."""
    codes = [link.sources * vertices + link.targets for link in links]
    pairs = np.unique(np.concatenate(codes))
    edges = np.zeros((len(pairs), 4), np.float32)
    for link, code in zip(links, codes, strict=True):
        rows = pairs.searchsorted(code)
        edges[rows, link.feature] = np.maximum(edges[rows, link.feature], link.values)
    edge_index = np.array(np.divmod(pairs, max(vertices, 1)))
    sources, targets = edge_index
    if np.bincount(targets).max(initial=0) <= NEIGHBOURS + 1:
        return edge_index, edges
    order = np.lexsort((-edges.sum(axis=1), sources != targets, targets))
    place = np.arange(len(order)) - targets[order].searchsorted(targets[order])
    kept = np.sort(order[place <= NEIGHBOURS])
    return edge_index[:, kept], edges[kept]
