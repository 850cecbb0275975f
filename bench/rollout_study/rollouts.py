"""Runs one canary step on a simulated fleet, through the operator's own analysis."""

from typing import NamedTuple

import numpy as np

from bench.rollout_study.fleet import WINDOW_S, Fleet
from dbsched_api.analysis import Verdict
from dbsched_api.rollout import Analysis
from dbsched_api.schedule import Switchback
from dbsched_api.schedule_status import MAX_WINDOWS, Arm, Window
from dbsched_operator.analysis import Trial, judge, survey

STEP_S = 1800
HORIZON_S = 7200
"""A rollout that is still held by then counts as neither promoted nor rolled back."""
_REPORT_DELAY_S = 8


class Ending(NamedTuple):
    verdict: Verdict
    after_s: float


def roll_out(
    seed: int,
    index: int,
    nodes: int,
    canaries: int,
    harm: float,
    step_s: int = STEP_S,
    steady_per_s: float | None = None,
) -> Ending:
    rng = np.random.default_rng([seed, index, nodes, canaries])
    last = MAX_WINDOWS + HORIZON_S // WINDOW_S
    fleet = Fleet(rng, nodes, last, harm)
    if steady_per_s:
        fleet.steady(steady_per_s)
    schedule = Switchback(period_s=WINDOW_S, seed=int(rng.integers(2**31)))
    held: dict[str, list[Window]] = {f"node-{number}": [] for number in range(canaries)}
    started_at_s, status = MAX_WINDOWS * WINDOW_S, None
    for number in range(last):
        on = status is not None and schedule.arm_at(number * WINDOW_S) is Arm.CANDIDATE
        # The past is drawn for every node, which the figures of a given seed depend on.
        windows = fleet.windows(number, np.full(canaries if status else nodes, on), "candidate")
        for name, window in zip(held, windows, strict=False):
            held[name].append(window)
            del held[name][:-MAX_WINDOWS]
        end_s = (number + 1) * WINDOW_S
        if end_s >= started_at_s:
            traffic = survey(held, ["orders"], ["orders"])
            trial = Trial("candidate", started_at_s, step_s, held, traffic, Analysis())
            status = judge(status, trial, {}, end_s + (_REPORT_DELAY_S if status else 0))
            if status.verdict is not Verdict.INCONCLUSIVE:
                break
    assert status
    return Ending(status.verdict, end_s - started_at_s)
