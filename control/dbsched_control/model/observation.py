"""What a model is given, and what it may answer.

A model never names a setting. It corrects what `rules` would do, within bounds, and an answer of
all zeros is `rules` exactly.
"""

import hashlib
from dataclasses import asdict, dataclass
from itertools import permutations
from typing import Protocol, Self

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.snapshot import Bools, Floats, Ints

# Bundles store these names, so they stay: `strain` is the SLO ratio, `relief` the floor boost,
# `rung` the priority level, and a group `rides` if it shares its pod's weight.
CLASS_FEATURES = (
    "present",
    "usage",
    "usage_rate",
    "usage_z",
    "usage_spread",
    "wait",
    "wait_z",
    "wait_ratio",
    "blocked",
    "latency_known",
    "p99_over_slo",
    "mean_over_slo",
    "violation_rate",
    "operations",
    "strain",
    "memory",
    "io",
    "protection",
    "relief",
    "entitlement",
    "rules_budget",
    "last_budget",
)
NODE_WIDE_FEATURES = ("busy", "managed", "cores", "squeeze", "overloaded")
STATE_FEATURES = (
    *(f"{work_class}.{name}" for work_class in CLASSES for name in CLASS_FEATURES),
    *NODE_WIDE_FEATURES,
)
GROUP_FEATURES = (
    "usage",
    "usage_rate",
    "wait",
    "wait_ratio",
    "blocked",
    "latency_known",
    "p99_over_slo",
    "mean_over_slo",
    "violation_rate",
    "has_slo",
    "operations_part",
    "usage_over_entitlement",
    "oldest_over_slo",
    "strain",
    "entitlement",
    "rules_share",
    "last_pod_share",
    "guaranteed",
    "best_effort",
    "keeps_baseline",
    "rides",
    "yielding",
    "limit_use",
    "throttled",
    "capped",
)
NODE_FEATURES = (
    "usage",
    "wait",
    "usage_0.9",
    "wait_0.9",
    "usage_0.99",
    "wait_0.99",
    "usage_0.999",
    "wait_0.999",
    "wakeups",
    "statement_age",
    "memory",
    "io",
    "wakeups_known",
    "statement_age_known",
    "memory_known",
    "io_known",
    "activity_known",
    "active",
    "io_wait",
    "lock_wait",
    "latch_wait",
    "writer",
    "reader",
    *CLASSES,
    "age_over_slo",
    "rung",
    "waiters",
    "tasks",
)
EDGE_FEATURES = ("communication", "contention", "workflow", "persistence")


def _moves() -> Floats:
    one = np.eye(len(CLASSES), dtype=np.float32)
    shifts = [
        size * (one[taker] - one[giver])
        for size in (0.05, 0.1, 0.2)
        for giver, taker in permutations(range(len(CLASSES)), 2)
    ]
    return np.array([0 * one[0], *shifts], np.float32)


MOVES = _moves()
"""The meta-controller's actions: shifts of budget from one class to another. Move 0 is none."""

SHARE_RANGE = 4.0
"""A share correction of ±1 multiplies or divides a group's part of its class's budget by this."""
CAP_RANGE = 2.0
"""Likewise for a cap. A model can loosen or tighten one, but cannot start one."""
PRIORITY_RANGE = 5
"""A priority correction p moves a vertex's tasks by this times p|p| levels, rounded to the nearest.
The square keeps a model that means "no change" from moving anything."""

SCHEMA = hashlib.sha256(
    repr((STATE_FEATURES, GROUP_FEATURES, tuple(map(str, NODE_FEATURES)), EDGE_FEATURES)).encode()
    + repr((SHARE_RANGE, CAP_RANGE, PRIORITY_RANGE)).encode()
    + MOVES.tobytes()
).hexdigest()[:16]
"""Names these features and actions. A model that was trained on others is refused."""


@dataclass(frozen=True, slots=True)
class Observation:
    """One tick as a model sees it: G groups, N vertices, E edges and C candidate pairs.

    Every feature is finite and within [-4, 4]. Any of the four sizes may be zero. The fields
    are a bundle's inputs, in which a vertex is called a node.
    """

    state: Floats
    """[STATE_FEATURES]"""
    groups: Floats
    """[G, GROUP_FEATURES]"""
    group_rank: Ints
    """[G]"""
    nodes: Floats
    """[N, NODE_FEATURES]"""
    node_rank: Ints
    """[N]"""
    node_group: Ints
    """[N], an index into `groups`."""
    node_movable: Bools
    """[N]: where a priority correction can have an effect."""
    edge_index: Ints
    """[2, E]: sources, then targets. Every vertex has an edge to itself."""
    edges: Floats
    """[E, EDGE_FEATURES]"""
    candidates: Ints
    """[2, C]: pairs among which a model may learn edges. Column i + C/2 is column i reversed."""
    budgets: Floats
    """[MOVES, CLASSES]: the budgets that each move leads to."""
    move_mask: Bools
    """[MOVES]: the moves that respect the floors and the step limit. Move 0 always does."""
    move: int
    """The move in force."""
    meta_due: bool
    """Whether the meta-controller chooses a move now. If not, `move` stays."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observation) and all(
            np.array_equal(value, getattr(other, name)) for name, value in asdict(self).items()
        )


@dataclass(frozen=True, slots=True)
class Correction:
    """A model's answer. The arrays' values are within [-1, 1]; the guard clips what is not."""

    move: int
    share: Floats
    """[G]"""
    cap: Floats
    """[G]"""
    priority: Floats
    """[N]"""
    uncertain: bool = False

    @classmethod
    def zero(cls, groups: int, nodes: int) -> Self:
        """No correction at all: what `rules` does."""
        share, cap, priority = (np.zeros(size, np.float32) for size in (groups, groups, nodes))
        return cls(0, share, cap, priority)


@dataclass(frozen=True, slots=True)
class NoAnswer(Correction):
    """What a model that fails gives: no correction, and why."""

    cause: str = ""

    @classmethod
    def because(cls, cause: str) -> Self:
        empty = np.empty(0, np.float32)
        return cls(-1, empty, empty, empty, cause=cause)


class Model(Protocol):
    """Anything that answers observations."""

    def act(self, observation: Observation) -> Correction: ...
