"""The process graph, coarsened so that its size does not grow with the number of tasks.

Blockers, waiters and heavy tasks are nodes of their own. All others of one group and standing
become one super-node.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dbsched_control.groups import RANKS, Census
from dbsched_control.memory import carry
from dbsched_control.snapshot import Floats, Ints, Snapshot, Standing

MAX_CHAINED = 32
MAX_HEAVY = 32
MAX_SUPER_NODES = 160
MAX_NODES = MAX_CHAINED + MAX_HEAVY + MAX_SUPER_NODES + len(RANKS) * len(Standing)
HEAVY_CORES = 0.2
NEIGHBOURS = 10
"""The most edges into one node, its own apart; the strongest are kept."""
RUN_QUEUE_RIVALS = 3
CANDIDATE_NODES = 8
PERSISTENCE = 0.9

_FIRST_SUPER_KEY = 1 << 24
"""Above every tid, so that tids and super-nodes share one space of keys."""
_COMMUNICATION, _CONTENTION, _WORKFLOW, _PERSISTENCE = range(4)
_PAIRS = [np.array(np.triu_indices(size, 1)) for size in range(CANDIDATE_NODES + 1)]


class _Links(NamedTuple):
    """Edges of one kind, and the value that they give one of the edge features."""

    sources: Ints
    targets: Ints
    feature: int
    values: Floats | float


@dataclass(frozen=True, slots=True)
class Graph:
    task_node: Ints
    """For each task, its node."""
    keys: Ints
    """For each node, in ascending order: a number that names it from tick to tick."""
    first_task: Ints
    """For each node, the row of one of its tasks."""
    edge_index: Ints
    edges: Floats
    edge_keys: Ints
    candidates: Ints


def build_graph(census: Census, last: Graph | None) -> Graph:
    tasks = census.snapshot.tasks
    usage, wait = np.fmax(tasks.usage_cores, 0), np.fmax(tasks.wait_cores, 0)
    keys, first_task, task_node = np.unique(
        _node_keys(census, usage + wait), return_index=True, return_inverse=True
    )
    usage_cores, wait_cores, wakeups = (
        np.bincount(task_node, column, len(keys)).astype(np.float32)
        for column in (usage, wait, np.fmax(tasks.wakeups_per_s, 0))
    )
    heaviest = (-usage_cores).argsort(kind="stable")[:CANDIDATE_NODES]
    heaviest = heaviest[usage_cores[heaviest] > 0]
    links = [
        *_kinship(census.snapshot, task_node, wakeups),
        *_contention(census.snapshot, task_node, heaviest, usage_cores, wait_cores),
    ]
    edge_index, edges = _merge(links, len(keys))

    edge_keys = keys[edge_index[0]] << 32 | keys[edge_index[1]]
    age = np.zeros(len(edges), np.float32)
    if last:
        age = carry(last.edge_keys, last.edges[:, _PERSISTENCE], edge_keys, age)
    edges[:, _PERSISTENCE] = PERSISTENCE * age + (1 - PERSISTENCE)

    pairs = heaviest[_PAIRS[len(heaviest)]]
    candidates = np.concatenate([pairs, pairs[::-1]], axis=1)
    return Graph(task_node, keys, first_task, edge_index, edges, edge_keys, candidates)


def _node_keys(census: Census, demand_cores: Floats) -> Ints:
    snapshot, tasks = census.snapshot, census.snapshot.tasks
    serials = np.array([group.serial for group in census.groups], np.int64)
    cluster = (serials[census.task_group] + len(RANKS)) * len(Standing) + tasks.standing
    if len(census.groups) * len(Standing) > MAX_SUPER_NODES:
        # On a crowded node the quietest super-nodes merge again, by class and standing.
        demand = np.bincount(cluster, demand_cores + 1e-6)
        quiet = np.ones(len(demand), np.bool_)
        quiet[(-demand).argsort(kind="stable")[:MAX_SUPER_NODES]] = False
        cluster = np.where(quiet[cluster], tasks.rank * len(Standing) + tasks.standing, cluster)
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


def _kinship(snapshot: Snapshot, task_node: Ints, wakeups: Floats) -> Iterator[_Links]:
    """Workflow edges join a parallel query; communication edges join tasks that share memory."""
    tasks = snapshot.tasks
    if len(workers := (tasks.leader >= 0).nonzero()[0]):
        worker, leader = task_node[workers], task_node[tasks.leader[workers]]
        yield _Links(worker, leader, _WORKFLOW, 1.0)
        yield _Links(leader, worker, _WORKFLOW, 1.0)
    if len(children := (tasks.parent >= 0).nonzero()[0]):
        parent_of = np.full(len(wakeups), -1)
        parent_of[task_node[children]] = task_node[tasks.parent[children]]
        child = (parent_of >= 0).nonzero()[0]
        # Traffic through shared memory cannot be seen, but the wake-ups that it causes can.
        intensity = wakeups[child] / max(wakeups.max(), 1.0)
        yield _Links(child, parent_of[child], _COMMUNICATION, intensity)
        yield _Links(parent_of[child], child, _COMMUNICATION, intensity)


def _contention(
    snapshot: Snapshot, task_node: Ints, heaviest: Ints, usage_cores: Floats, wait_cores: Floats
) -> Iterator[_Links]:
    """Temporal edges carry a node's own wait; the others join it to those it waits for."""
    nodes = np.arange(len(wait_cores))
    yield _Links(nodes, nodes, _CONTENTION, _severity(wait_cores))
    rivals, waiting = heaviest[:RUN_QUEUE_RIVALS], (wait_cores > 0.01).nonzero()[0]
    if len(rivals) and len(waiting):
        blame = np.outer(usage_cores[rivals] / usage_cores.sum(), wait_cores[waiting]).ravel()
        sources, targets = rivals.repeat(len(waiting)), np.concatenate([waiting] * len(rivals))
        yield _Links(sources, targets, _CONTENTION, _severity(blame))
    if len(snapshot.blocks):
        waiter, blocker = task_node[snapshot.blocks].T
        yield _Links(waiter, blocker, _CONTENTION, 1.0)
        yield _Links(waiter, blocker, _WORKFLOW, 1.0)
        yield _Links(blocker, waiter, _CONTENTION, 1.0)


def _severity(wait_cores: Floats) -> Floats:
    """On a logarithmic scale, on which 1 is a task that waits all the time."""
    severity: Floats = np.minimum(np.log1p(100 * wait_cores) / np.float32(np.log(101)), 2)
    return severity


def _merge(links: list[_Links], nodes: int) -> tuple[Ints, Floats]:
    """One edge for each ordered pair, in ascending order, and only the strongest into a node."""
    codes = [link.sources * nodes + link.targets for link in links]
    pairs = np.unique(np.concatenate(codes))
    edges = np.zeros((len(pairs), 4), np.float32)
    for link, code in zip(links, codes, strict=True):
        rows = pairs.searchsorted(code)
        edges[rows, link.feature] = np.maximum(edges[rows, link.feature], link.values)
    edge_index = np.array(np.divmod(pairs, max(nodes, 1)))
    sources, targets = edge_index
    if np.bincount(targets).max(initial=0) <= NEIGHBOURS + 1:
        return edge_index, edges
    order = np.lexsort((-edges.sum(axis=1), sources != targets, targets))
    place = np.arange(len(order)) - targets[order].searchsorted(targets[order])
    kept = np.sort(order[place <= NEIGHBOURS])
    return edge_index[:, kept], edges[kept]
