"""Evolution strategies for a policy's constants, on paired scenarios of the training families.

One scenario says next to nothing, so each is played twice, with the constants pushed opposite ways.
The objective is the geometric mean of the families' violation rates.
"""

import multiprocessing
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench.intervals import Samples
from dbsched_training.twin.families import families
from dbsched_training.twin.scenario import Scenario

Play = Callable[[Samples, Scenario], float]
"""Gives the weighted violation rate under these constants."""

FIRST_SEED = 10_000
DRAWS = 7
"""Of each family, in a generation."""
_MOST_CORES = 4
"""A larger node costs more to simulate, and counts no more."""
_FEW_VIOLATIONS = 0.002
_STEP = 0.2
"""In pushes, for each standard error by which a slope differs from none."""


def evolve(play: Play, start: Samples, pushes: Samples, generations: int) -> Iterator[Samples]:
    """The constants after each generation. `pushes` has the deviation of each one's noise."""
    pool, random, constants = families("training"), np.random.default_rng(0), start
    totals = np.zeros(len(pool))
    with multiprocessing.Pool() as workers:
        for generation in range(generations):
            first = FIRST_SEED + generation * DRAWS
            drawn = [each.draw(first + draw) for draw in range(DRAWS) for each in pool]
            kept = np.flatnonzero([each.cores <= _MOST_CORES for each in drawn])
            noise = random.standard_normal((len(kept), len(start)))
            jobs = [(push, drawn[at]) for push, at in zip(noise * pushes, kept, strict=True)]
            ups, downs = np.transpose(workers.starmap(partial(_pair, play, constants), jobs, 2))
            family, rates = kept % len(pool), (ups + downs) / 2
            totals += np.bincount(family, rates, len(pool)) / DRAWS
            # Between the family's scale, which is the objective's, and the scenario's own, on
            # which one disaster does not drown all the rest.
            scales = totals[family] / (generation + 1) + rates / 2 + _FEW_VIOLATIONS
            slopes = (ups - downs) / scales
            step = _STEP * (1 - 0.7 * generation / generations)
            constants = constants - step * pushes * (slopes @ noise) / np.linalg.norm(slopes)
            yield constants


def _pair(play: Play, constants: Samples, push: Samples, scenario: Scenario) -> list[float]:
    return [play(constants + sign * push, scenario) for sign in (1, -1)]
