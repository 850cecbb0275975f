"""Arms side by side. Only runs of the same scenario and round are compared."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, geometric_mean

import numpy as np

from bench.intervals import Ratio, pooled_ratio
from bench.suite.arms import ARMS, PEER, RELEASED
from bench.suite.figures import Figures
from bench.suite.results import Results, Stage
from bench.suite.scenarios import SCENARIOS
from dbsched_api.classes import WorkClass

Measure = Callable[[Sequence[Figures]], float]
"""One figure from all of an arm's rounds."""
BEST = "best peer"
"""Whichever of the tuned peer and the released version did better in a scenario's rounds."""
FEWEST_LATE = 1e-4
"""Added to each rate, so that it has a logarithm. It is under one operation in all the rounds."""
WITHIN_SLO = 0.01


def p99_s(runs: Sequence[Figures]) -> float:
    return geometric_mean(run.main.p99_s for run in runs)


def violations(runs: Sequence[Figures]) -> float:
    return fmean(run.violation_rate for run in runs) + FEWEST_LATE


def late_jobs(runs: Sequence[Figures]) -> float:
    return fmean(run.late_share(WorkClass.BACKGROUND) or 0 for run in runs) + FEWEST_LATE


def other_cores(runs: Sequence[Figures]) -> float:
    return fmean(run.other_cores for run in runs)


def badness(runs: Sequence[Figures]) -> float:
    """What a peer is chosen by. In one short run a late operation or two are chance."""
    return p99_s(runs) * (violations(runs) + 20 * FEWEST_LATE)


def capacity_cores(ladders: Sequence[Sequence[Figures]]) -> float:
    """The other work at which over 1% of the main stream is first late, between two steps."""
    done_cores, late = 0.0, 0.0
    for step in zip(*ladders, strict=True):
        next_cores = other_cores(step)
        next_late = sum(run.main.late for run in step) / sum(run.main.judged for run in step)
        if next_late > WITHIN_SLO:
            return float(np.interp(WITHIN_SLO, (late, next_late), (done_cores, next_cores)))
        done_cores, late = next_cores, next_late
    return done_cores


class Comparison:
    def __init__(self, results: Results) -> None:
        self._played = results.played
        keys = [each.key for each in results.played if each.key.stage == "rounds"]
        self.arms = [arm for arm in ARMS if any(key.arm == arm for key in keys)]
        self.scenarios = [name for name in SCENARIOS if any(key.scenario == name for key in keys)]
        self.contended = [name for name in self.scenarios if SCENARIOS[name].contended]
        self.laddered = [name for name in self.scenarios if self.rounds(BEST, name, "ladder")]
        self.peers = {key.scenario: key.peer for key in keys if key.arm == PEER}

    def best(self, scenario: str) -> str:
        rivals = {arm: runs for arm in (PEER, RELEASED) if (runs := self.runs(arm, scenario))}
        return min(rivals, key=lambda arm: badness(rivals[arm]), default=PEER)

    def rounds(self, arm: str, scenario: str, stage: Stage) -> dict[int, list[Figures]]:
        wanted = (scenario, stage, self.best(scenario) if arm == BEST else arm)
        return {
            each.key.round: each.runs
            for each in self._played
            if (each.key.scenario, each.key.stage, each.key.arm) == wanted
        }

    def runs(self, arm: str, scenario: str, stage: Stage = "rounds") -> list[Figures]:
        return [run for runs in self.rounds(arm, scenario, stage).values() for run in runs]

    def ratio(self, measure: Measure, arm: str, other: str, scenarios: Iterable[str]) -> Ratio:
        strata = (self._pairs(arm, other, name, "rounds") for name in scenarios)
        return pooled_ratio(strata, lambda rounds: measure([run for [run] in rounds]))

    def capacity_ratio(self, arm: str, other: str, scenarios: Iterable[str]) -> Ratio:
        strata = (self._pairs(arm, other, name, "ladder") for name in scenarios)
        return pooled_ratio(strata, capacity_cores)

    def _pairs(
        self, arm: str, other: str, scenario: str, stage: Stage
    ) -> list[tuple[list[Figures], list[Figures]]]:
        ours, theirs = (self.rounds(each, scenario, stage) for each in (arm, other))
        return [(ours[number], theirs[number]) for number in ours if number in theirs]
