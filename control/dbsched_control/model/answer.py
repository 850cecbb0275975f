"""What a model answers, and the allocation that it stands for. It never names a setting."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from dbsched_control.allocation import Allocation, ByThread
from dbsched_control.constraints.orders import may_order
from dbsched_control.ordering import STATEMENT_FEATURES, Ranking
from dbsched_control.shares import apportion
from dbsched_control.signals import Signals
from dbsched_control.snapshot import Floats, Ints

GAINS = ((1, 0.4, 2.5, 6, 15, 40), (1, 0.4, 2.5, 6, 15, 40), (1,), (1, 0.06, 0.15, 0.4, 2.5))
"""By class: what its entitlement may be multiplied by. Only ratios count, so `olap` keeps 1."""
MOVES = np.array(list(product(*GAINS)), np.float32)
"""[moves, classes]: the meta-controller's actions. Move 0 gives the kubelet's shares."""

GROUP_ACTIONS = ("share", "cap", "lift", *STATEMENT_FEATURES)
"""Each is within [-1, 1]. The last are the weights of a `Ranking`."""
SHARE, CAP, LIFT, WEIGHTS = range(4)
SHARE_RANGE = 8.0
"""A share of ±1 multiplies or divides a group's entitlement within its class by this."""
MOST_LIFT = 5
"""The priority levels that a lift of 1 comes to. One of 0 or less is none."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The guard clips what is out of range."""

    move: int
    groups: Floats
    """[G, GROUP_ACTIONS]"""
    priority: Floats
    """[N]: the lift of each vertex's threads, if they yield and run no ordered statement."""
    uncertain: bool = False

    @classmethod
    def zero(cls, groups: int, nodes: int) -> Self:
        return cls(0, np.zeros((groups, len(GROUP_ACTIONS)), np.float32), np.zeros(nodes, "f"))


@dataclass(frozen=True, slots=True)
class NoAnswer(Answer):
    """What a model that fails gives."""

    cause: str = ""

    @classmethod
    def because(cls, cause: str) -> Self:
        return cls(-1, np.empty(0, np.float32), np.empty(0, np.float32), cause=cause)


def allocation_of(answer: Answer, signals: Signals, task_vertex: Ints) -> Allocation:
    stats, actions = signals.stats, answer.groups.clip(-1, 1).tolist()
    claims = (MOVES[answer.move] * stats.entitlements).tolist()
    lifts = np.rint(MOST_LIFT * answer.priority.clip(0, 1)).astype(np.int64)
    return Allocation(
        budgets=apportion(1.0, claims, signals.floors.by_class),
        shares=[
            group.entitlement * SHARE_RANGE ** own[SHARE]
            for group, own in zip(stats.groups, actions, strict=True)
        ],
        caps={
            uid: (1 + max(actions[row][CAP] for row in rival.groups)) / 2
            for uid, rival in signals.rivals.items()
        },
        rankings={
            row: Ranking(own[WEIGHTS:], round(MOST_LIFT * own[LIFT]))
            for row, (group, own) in enumerate(zip(stats.groups, actions, strict=True))
            if may_order(group, signals)
        },
        lifts=ByThread(signals.snapshot.tasks.tid, lifts[task_vertex]),
        clipped=any(np.abs(each).max(initial=0) > 1 for each in (answer.groups, answer.priority)),
    )
