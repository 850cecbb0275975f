"""A seeded fleet whose load bursts and drifts, and the windows that its agents would report.

Nothing here is shaped to the analysis: rates are heavy-tailed and correlated over every time
scale and between nodes, nodes are unlike, slow operations come in clumps, and the effect of one
revision lingers into the next one's turn.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from dbsched_api.classes import WorkClass
from dbsched_api.schedule_status import Arm, ClassCounts, DatabaseCounts, Window

Floats = NDArray[np.float64]

WINDOW_S = 20
STEP_S = 4
_STEPS = WINDOW_S // STEP_S
_LINGER_S = 3.0
_CLUMP = 2.0
"""The mean number of slow operations that one stall causes."""


def _drift(
    rng: np.random.Generator, shape: tuple[int, int], spread: float, memory_s: float
) -> Floats:
    """A stationary Ornstein-Uhlenbeck process."""
    keep = math.exp(-STEP_S / memory_s)
    shocks = rng.normal(0, spread, shape)
    shocks[:, 1:] *= math.sqrt(1 - keep**2)
    return np.asarray(lfilter([1], [1, -keep], shocks))


def _bursts(rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """The log of a load that is 1.5 to 3 times as high, for about 30 s in every ten minutes."""
    lift = np.zeros(shape)
    for row in lift:
        for start in rng.integers(shape[1], size=rng.poisson(shape[1] * STEP_S / 600)):
            span = row[start : start + math.ceil(rng.exponential(30) / STEP_S)]
            np.maximum(span, math.log(rng.uniform(1.5, 3)), out=span)
    return lift


class Fleet:
    """Each node runs one database. Under the candidate it has `harm` times as many violations."""

    def __init__(self, rng: np.random.Generator, nodes: int, windows: int, harm: float) -> None:
        self._rng, self._harm = rng, harm
        shared, own = (1, windows * _STEPS), (nodes, windows * _STEPS)
        time_s = np.arange(windows * _STEPS) * STEP_S
        phase = 2 * math.pi * (time_s / rng.uniform(3600, 4 * 3600) + rng.random())
        # A scheduled job, whose period can be a whole number of a switchback's pairs.
        job = (time_s + rng.integers(300)) % rng.choice([40, 60, 120, 300]) < 8
        self._load = np.exp(
            0.3 * np.sin(phase)
            + 0.25 * job
            + _drift(rng, shared, 0.15, 1200)
            + _drift(rng, own, 0.1, 600)
            + _drift(rng, own, 0.1, 60)
            + np.maximum(_bursts(rng, shared), _bursts(rng, own))
        )
        unlike = rng.normal(0, 0.4, (nodes, 1))
        risk = self._load**2 * np.exp(unlike + _drift(rng, own, 0.3, 8))
        self._load /= self._load.mean()
        base_rate = rng.uniform(0.01, 0.05)
        self._risk = risk * base_rate / np.average(risk, weights=self._load)
        # From a sampled PostgreSQL with a few sessions to a histogram of every operation.
        self._seen_per_s = math.exp(rng.uniform(math.log(3), math.log(1000)))
        self._dose = np.zeros(nodes)
        self._was_on = np.zeros(nodes, bool)
        self._base_rate = base_rate

    def steady(self, seen_per_s: float) -> None:
        """Take the bursts and the drift away, which leaves the noise of counting."""
        self._load[:], self._risk[:], self._seen_per_s = 1, self._base_rate, seen_per_s

    def windows(self, index: int, on: NDArray[np.bool_], revision: str) -> list[Window]:
        """The next window of each of the first `len(on)` nodes. `on` marks the candidate's."""
        rng, count = self._rng, len(on)
        span = np.s_[:count, index * _STEPS : (index + 1) * _STEPS]
        fade = np.exp(-(np.arange(_STEPS) + 0.5) * STEP_S / _LINGER_S)
        dose = on[:, None] + (self._dose[:count] - on)[:, None] * fade
        counted = np.ones((count, _STEPS))
        counted[on != self._was_on[:count], 0] = 0
        self._dose[:count], self._was_on[:count] = dose[:, -1], on

        load = self._load[span] * counted
        risk = np.minimum(self._risk[span] * (1 + (self._harm - 1) * dose), 1)
        seen = load * self._seen_per_s * STEP_S
        stalls = rng.poisson((seen * risk).sum(1) / _CLUMP)
        slow = stalls + rng.poisson(stalls * (_CLUMP - 1))
        operations = slow + rng.poisson((seen * (1 - risk)).sum(1))
        cpu_s = 0.5 * STEP_S * load.sum(1)
        # The harm shows in the violations alone, so no other measure can help to find it.
        wait_s = 2.0 * STEP_S * (load * self._risk[span]).sum(1)
        lag_s = rng.exponential(0.2 * self._load[span].max(1) ** 2)
        length_s = STEP_S * counted.sum(1)
        table = np.column_stack([on, length_s, operations, slow, cpu_s, wait_s, lag_s])
        return [_window(index * WINDOW_S, revision, *row) for row in table.tolist()]


def _window(start_s: int, revision: str, *row: float) -> Window:
    on, length_s, operations, slow, cpu_s, wait_s, lag_s = row
    work = ClassCounts(
        work_class=WorkClass.OLTP, operations=operations, over_slo=slow, cpu_s=cpu_s, wait_s=wait_s
    )
    return Window(
        start_s=start_s,
        length_s=length_s,
        arm=Arm.CANDIDATE if on else Arm.STABLE,
        revision=revision if on else "stable",
        databases=(DatabaseCounts(database="orders", classes=(work,), replication_lag_s=lag_s),),
    )
