"""Two estimators of a candidate's effect. Each keeps sums of a fixed size, however long it runs.

Neither assumes that windows are independent. A switchback gets independent differences from its
random order, and controls get them from separate nodes.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dbsched_operator.analysis.measures import Ratio


class Estimate(NamedTuple):
    stable: float
    effect: float
    error: float
    """The effect's standard error, from the spread that was seen."""
    freedom: float
    """The degrees of freedom of that error."""
    exposures: tuple[float, float]
    """How much exposure the stable and the candidate level each rest on, after weighting."""


@dataclass(slots=True)
class Pairs:
    """The weighted mean difference within pairs of adjacent periods."""

    weight: float = 0.0
    stable: float = 0.0
    candidate: float = 0.0
    squares: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Sums of w^2, w^2 d and w^2 d^2, for weights w and differences d."""
    dilution: tuple[float, float] = (0.0, 0.0)
    """Sums of w^2 over each arm's exposure."""

    def add(self, stable: Ratio, candidate: Ratio, enough: float) -> None:
        if not (stable.exposure and candidate.exposure):
            return
        # A thin pair counts for less, but a busy one for no more: else one burst would decide.
        weight = 1 / (1 + enough / min(stable.exposure, candidate.exposure))
        square, difference = weight**2, candidate.level - stable.level
        self.weight += weight
        self.stable += weight * stable.level
        self.candidate += weight * candidate.level
        self.squares = (
            self.squares[0] + square,
            self.squares[1] + square * difference,
            self.squares[2] + square * difference**2,
        )
        self.dilution = (
            self.dilution[0] + square / stable.exposure,
            self.dilution[1] + square / candidate.exposure,
        )

    def estimate(self) -> Estimate | None:
        plain, first, second = self.squares
        pairs = self.weight**2 / plain if plain else 0.0
        if pairs < 1.5:
            return None
        effect = (self.candidate - self.stable) / self.weight
        spread = max(second - 2 * effect * first + effect**2 * plain, 0.0)
        error = math.sqrt(spread * pairs / (pairs - 1)) / self.weight
        exposures = (self.weight**2 / self.dilution[0], self.weight**2 / self.dilution[1])
        return Estimate(self.stable / self.weight, effect, error, pairs - 1, exposures)


class Group(NamedTuple):
    """Some nodes of one side, before and during the trial."""

    before: Ratio = Ratio()
    during: Ratio = Ratio()

    def plus(self, other: "Group") -> "Group":
        return Group(self.before.plus(other.before), self.during.plus(other.during))


@dataclass(slots=True)
class Groups:
    """The canaries' change since their own past, against the controls' change since theirs.

    The error is a jackknife over groups of nodes, so it holds whatever a node does over time.
    """

    canary: dict[int, Group] = field(default_factory=dict)
    controls: dict[int, Group] = field(default_factory=dict)

    def estimate(self, tolerance: float) -> Estimate | None:
        canary, controls = _complete(self.canary), _complete(self.controls)
        if min(len(canary), len(controls)) < 3:
            return None

        def expected(treated: Group, untreated: Group) -> float:
            # Load multiplies a level, but near zero a ratio is all noise: hence the offset.
            offset = max(tolerance, 1e-3)
            growth = (untreated.during.level + offset) / (untreated.before.level + offset)
            return max((treated.before.level + offset) * growth - offset, 0.0)

        def effect(treated: Group, untreated: Group) -> float:
            return treated.during.level - expected(treated, untreated)

        treated, untreated = _total(canary), _total(controls)
        variance = _jackknife([effect(rest, untreated) for rest in _all_but_one(canary)])
        variance += _jackknife([effect(treated, rest) for rest in _all_but_one(controls)])
        return Estimate(
            expected(treated, untreated),
            effect(treated, untreated),
            math.sqrt(variance),
            min(len(canary), len(controls)) - 1,
            (untreated.during.exposure, treated.during.exposure),
        )


def _complete(groups: dict[int, Group]) -> list[Group]:
    return [group for group in groups.values() if group.before.exposure and group.during.exposure]


def _total(groups: list[Group]) -> Group:
    total = Group()
    for group in groups:
        total = total.plus(group)
    return total


def _all_but_one(groups: list[Group]) -> list[Group]:
    total = _total(groups)
    return [
        total.plus(Group(*(Ratio(-amount, -exposure) for amount, exposure in group)))
        for group in groups
    ]


def _jackknife(values: list[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values) * (len(values) - 1) / len(values)
