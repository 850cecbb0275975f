"""What a model is given. Bundles store the names of the features."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Protocol

import numpy as np

from dbsched_api.classes import CLASSES
from dbsched_control.model import answer
from dbsched_control.snapshot import Bools, Floats, Ints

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
    "slo_ratio",
    "memory",
    "io",
    "protection",
    "floor_boost",
    "entitlement",
    "log_load",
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
    "slo_ratio",
    "entitlement",
    "log_entitlement",
    "log_load",
    "last_pod_share",
    "guaranteed",
    "best_effort",
    "keeps_baseline",
    "shares_weight",
    "urgent_slo_ratio",
    "less_urgent_usage",
    "may_lift",
    "may_order",
    "statements",
    "backlog",
    "limit_use",
    "throttled",
    "capped",
    "squeeze",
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
    "lwlock_wait",
    "writer",
    "reader",
    *CLASSES,
    "age_over_slo",
    "level",
    "waiters",
    "tasks",
)
EDGE_FEATURES = ("communication", "contention", "workflow", "persistence")


SCHEMA = hashlib.sha256(
    repr((STATE_FEATURES, GROUP_FEATURES, tuple(map(str, NODE_FEATURES)), EDGE_FEATURES)).encode()
    + repr((answer.GROUP_ACTIONS, answer.SHARE_RANGE, answer.MOST_LIFT)).encode()
    + answer.MOVES.tobytes()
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
    """[N]: where a lift can have an effect."""
    edge_index: Ints
    """[2, E]: sources, then targets. Every vertex has an edge to itself."""
    edges: Floats
    """[E, EDGE_FEATURES]"""
    candidates: Ints
    """[2, C]: pairs among which a model may learn edges. Column i + C/2 is column i reversed."""
    move_mask: Bools
    """[MOVES]: the moves that leave alone each class that is absent. Move 0 always does."""
    move: int
    """The meta-controller's move in force."""
    meta_due: bool
    """Whether the meta-controller chooses a move now. If not, `move` stays."""

    @property
    def group_columns(self) -> dict[str, Floats]:
        """`groups`, by the name of each feature."""
        return dict(zip(GROUP_FEATURES, self.groups.T, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observation) and all(
            np.array_equal(value, getattr(other, name)) for name, value in asdict(self).items()
        )


class Model(Protocol):
    """Anything that answers observations."""

    def act(self, observation: Observation) -> answer.Answer: ...
