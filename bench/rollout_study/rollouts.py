"""Runs one canary step on a simulated fleet, through the operator's own analysis."""

from typing import NamedTuple

import numpy as np

from bench.rollout_study.fleet import WINDOW_S, Fleet
from dbsched_api.analysis import Design, Verdict
from dbsched_api.schedule import Switchback
from dbsched_api.schedule_status import MAX_WINDOWS, Arm, Window
from dbsched_operator.analysis import Trial, judge

STEP_S = 1800
HORIZON_S = 7200
"""A rollout that is still held by then counts as neither promoted nor rolled back."""
_REPORT_DELAY_S = 8


class Ending(NamedTuple):
    verdict: Verdict
    after_s: float
    design: Design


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
    held: dict[str, list[Window]] = {f"node-{number}": [] for number in range(nodes)}
    names = list(held)
    trial = Trial(
        candidate="candidate",
        started_at_s=MAX_WINDOWS * WINDOW_S,
        duration_s=step_s,
        canary={name: held[name] for name in names[:canaries]},
        controls={name: held[name] for name in names[canaries:]},
    )
    status = None
    for number in range(last):
        # A switchback never reads the controls, so they need not be simulated.
        switching = status is not None and status.design is Design.SWITCHBACK
        on = np.zeros(canaries if switching else nodes, bool)
        if status:
            on[:canaries] = not switching or schedule.arm_at(number * WINDOW_S) is Arm.CANDIDATE
        for name, window in zip(names, fleet.windows(number, on, trial.candidate), strict=False):
            held[name].append(window)
            del held[name][:-MAX_WINDOWS]
        end_s = (number + 1) * WINDOW_S
        if end_s >= trial.started_at_s:
            status = judge(status, trial, {}, end_s + (_REPORT_DELAY_S if status else 0))
            if status.verdict is not Verdict.INCONCLUSIVE:
                break
    assert status
    return Ending(status.verdict, end_s - trial.started_at_s, status.design)
