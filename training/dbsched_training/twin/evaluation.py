"""Score a scheduler on families of scenarios."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from dbsched_api.classes import WorkClass
from dbsched_training.twin.families import Family
from dbsched_training.twin.outcomes import Outcomes
from dbsched_training.twin.scenario import Scenario

DRAWS = 3
"""The scenarios drawn from each family for one seed."""


@dataclass(frozen=True)
class Score:
    """Means over scenarios, each of which counts the same however large its node."""

    runs: tuple[Outcomes, ...]

    @property
    def weighted_violation_rate(self) -> float:
        return fmean(run.weighted_violation_rate for run in self.runs)

    @property
    def violation_rates(self) -> dict[WorkClass, float]:
        """For each class, over the scenarios in which it has an SLO."""
        rates: dict[WorkClass, list[float]] = {work_class: [] for work_class in WorkClass}
        for run in self.runs:
            for work_class, served in run.classes.items():
                if served.violation_rate is not None:
                    rates[work_class].append(served.violation_rate)
        return {work_class: fmean(each) for work_class, each in rates.items() if each}

    @property
    def utilisation(self) -> float:
        return fmean(run.utilisation for run in self.runs)

    @property
    def fairness(self) -> float:
        return fmean(run.fairness for run in self.runs)


@dataclass(frozen=True)
class Evaluation:
    families: Mapping[str, Score]

    @property
    def overall(self) -> Score:
        return Score(tuple(run for score in self.families.values() for run in score.runs))


def evaluate(play: Callable[[Scenario], Outcomes], pool: Sequence[Family], seed: int) -> Evaluation:
    """Play the scenarios of one seed. No two seeds share one."""
    seeds = range(seed * DRAWS, (seed + 1) * DRAWS)
    drawn = {family.name: [family.draw(each) for each in seeds] for family in pool}
    return Evaluation(
        {name.rpartition("/")[2]: Score(tuple(map(play, each))) for name, each in drawn.items()}
    )
