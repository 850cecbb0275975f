"""The best size-aware heuristic that we could write: what a model first imitates, and a baseline.

It answers as a model does, from the same features, so a model can learn all that it knows.
`bench/twin/tune_teacher.py` searched its constants.
"""

from typing import NamedTuple

import numpy as np

from dbsched_api.classes import CLASSES, WorkClass
from dbsched_control.model.answer import (
    CAP,
    GROUP_ACTIONS,
    LIFT,
    MOVES,
    SHARE,
    SHARE_RANGE,
    WEIGHTS,
    Answer,
)
from dbsched_control.model.observation import Observation
from dbsched_control.ordering import STATEMENT_FEATURES
from dbsched_control.signals.groups import LATENCY_BOUND
from dbsched_control.snapshot import Floats

_LOG_MOVES = np.log(MOVES)
_LATENCY_BOUND = np.array(LATENCY_BOUND)
_LONG_QUEUE = 0.6
"""The feature `wait` of a group whose queue alone would fill half of the node."""


class Constants(NamedTuple):
    # The logarithm of a group's claim on the CPU, over its entitlement.
    oltp: float = 1.84
    vector: float = 1.49
    background: float = -2.17
    no_slo: float = -0.3
    shares_weight: float = -0.08
    # What adds to that for latency-bound work, and for the rest.
    urgent_load: float = 0.37
    urgent_entitlement: float = 0.13
    urgent_slo_ratio: float = 0.97
    urgent_queue: float = -0.66
    urgent_violations: float = 0.05
    slow_load: float = 0.4
    slow_entitlement: float = -0.37
    slow_slo_ratio: float = 0.19
    slow_queue: float = 0.36
    slow_violations: float = -0.04
    # How tightly a rival is capped.
    cap: float = -1.22
    squeeze: float = 1.62
    # How far the first statements are lifted, and threads with no known statement.
    lift: float = 1.04
    lift_alone: float = -0.05
    lift_urgent_slo_ratio: float = 0.21
    lift_over_others: float = 0.42
    vector_lift: float = 0.05
    olap_lift: float = 0.55
    background_lift: float = 0.02
    lift_slo_ratio: float = 0.02
    # The weights of `STATEMENT_FEATURES`.
    size: float = -0.67
    need: float = -0.12
    age: float = 0.49
    urgency: float = 0.3
    risk: float = -1.15
    late: float = -1.2
    cpu: float = 0.48
    new: float = 0.07
    waiters: float = 0.24


class Teacher:
    def __init__(self, constants: Constants | None = None) -> None:
        self._constants = constants = constants or Constants()
        weights = np.array([getattr(constants, name) for name in STATEMENT_FEATURES])
        self._weights = weights / max(np.abs(weights).max(), 1.0)

    def act(self, observation: Observation) -> Answer:
        k, rank = self._constants, observation.group_rank
        seen = observation.group_columns
        claims = self._log_claims(observation)
        gains = _by_class(observation, claims)
        misses = np.square(_LOG_MOVES - _aim(observation, gains)).sum(axis=1)
        move = int(np.where(observation.move_mask, misses, np.inf).argmin())

        room = k.lift_urgent_slo_ratio * seen["urgent_slo_ratio"]
        room += k.lift_over_others * seen["less_urgent_usage"]
        actions = np.empty((len(rank), len(GROUP_ACTIONS)), np.float32)
        actions[:, SHARE] = (claims - gains[rank]) / np.log(SHARE_RANGE)
        actions[:, CAP] = k.cap + k.squeeze * seen["squeeze"]
        actions[:, LIFT] = k.lift + k.lift_alone * (1 - seen["shares_weight"]) + room
        actions[:, WEIGHTS:] = self._weights
        lifts = np.array([0.0, k.vector_lift, k.olap_lift, k.background_lift], np.float32)[rank]
        lifts += room + k.lift_slo_ratio * np.minimum(seen["slo_ratio"], 1)
        return Answer(move, actions.clip(-1, 1), lifts[observation.node_group].clip(-1, 1))

    def log_gains(self, observation: Observation) -> Floats:
        """By class: what the move should come as near to as it can."""
        return _aim(observation, _by_class(observation, self._log_claims(observation)))

    def _log_claims(self, observation: Observation) -> Floats:
        k, rank = self._constants, observation.group_rank
        seen = observation.group_columns
        symptoms = [
            2 * seen["log_load"],
            2 * seen["log_entitlement"] + 1.5,
            3 * np.minimum(seen["slo_ratio"], 1),
            3 * np.maximum(seen["wait"] - _LONG_QUEUE, 0),
            3 * seen["violation_rate"],
        ]
        urgent = [k.urgent_load, k.urgent_entitlement, k.urgent_slo_ratio, k.urgent_queue]
        slow = [k.slow_load, k.slow_entitlement, k.slow_slo_ratio, k.slow_queue]
        weights = np.array([[*urgent, k.urgent_violations], [*slow, k.slow_violations]])
        if_urgent, if_slow = weights @ np.array(symptoms)
        claims: Floats = np.where(_LATENCY_BOUND[rank], if_urgent, if_slow)
        claims += np.array([k.oltp, k.vector, 0.0, k.background])[rank]
        claims += k.no_slo * (1 - seen["has_slo"]) + k.shares_weight * seen["shares_weight"]
        return claims


def _by_class(observation: Observation, log_claims: Floats) -> Floats:
    """The logarithm of each class's claims over its entitlements; 0 for one that is absent."""
    entitled = observation.group_columns["entitlement"] + 1e-9
    claimed, total = (
        np.bincount(observation.group_rank, each, len(CLASSES)) + 1e-15
        for each in (entitled * np.exp(log_claims), entitled)
    )
    return np.log(claimed / total).astype(np.float32)


def _aim(observation: Observation, log_gains: Floats) -> Floats:
    present = np.bincount(observation.group_rank, minlength=len(CLASSES)) > 0
    relative: Floats = present * (log_gains - log_gains[WorkClass.OLAP.rank])
    return relative.clip(_LOG_MOVES.min(axis=0), _LOG_MOVES.max(axis=0))
