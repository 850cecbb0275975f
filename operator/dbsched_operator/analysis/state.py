"""Running sums over windows that NodeSchedules no longer hold, stored in `status.analysis.ledger`.

Field names are the stored format. The size depends on the policy's databases, and not on the
number of nodes or the step's length.
"""

import base64
import math
import zlib
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from pydantic import TypeAdapter

from dbsched_api.analysis import Design, Finding
from dbsched_api.measures import Key, Ratio
from dbsched_operator.analysis.traffic import Work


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
    """The weighted mean difference within paired windows, for a paired t-test.

    Windows need not be independent: the random order within each pair makes the differences so.
    """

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


@dataclass(slots=True)
class Series:
    """The evidence on one measure."""

    key: Key
    past: Ratio = field(default_factory=Ratio)
    """On the canary nodes, before the trial."""
    pairs: Pairs = field(default_factory=Pairs)
    units: int = 0
    """How many pairs it was measured in."""
    exposure: float = 0.0
    """Summed over those pairs, of whichever arm had less."""
    seen_at_s: int = 0
    looks: int = 0
    """How many interim analyses the sequential test has spent alpha on."""
    units_at_look: int = 0
    passed: Finding | None = None
    """What the interim analysis that passed it saw."""


@dataclass(slots=True)
class Incidents:
    """Restarts or failed probes."""

    key: Key
    candidate: int = 0
    expected: float = 0.0
    """As many as the stable revision had."""


@dataclass(slots=True)
class Strikes:
    """One PromQL check's recent results."""

    out_of_bounds: int = 0
    within_since: int = 0


class Coverage(StrEnum):
    WAITING = auto()
    """Its traffic is on other nodes than the canaries."""
    ON_TRIAL = auto()
    JUDGED = auto()


@dataclass(slots=True)
class Target:
    """Work that the step has to judge."""

    work: Work
    coverage: Coverage
    seen_at_s: int
    """When it last had traffic."""


@dataclass(slots=True)
class AnalysisState:
    through_s: int
    """Every window that starts before this has been counted."""
    series: list[Series] = field(default_factory=list)
    incidents: list[Incidents] = field(default_factory=list)
    strikes: dict[str, Strikes] = field(default_factory=dict)
    missing: dict[str, int] = field(default_factory=dict)
    """By what lacks data: rises with each interval without it, and falls with each with it."""
    targets: list[Target] = field(default_factory=list)
    round_started_at_s: float = 0.0
    """When the canaries were last free to move on to other work."""
    design: Design | None = None
    """Only the first release stored this."""

    def work(self, coverage: Coverage) -> list[Work]:
        return [target.work for target in self.targets if target.coverage is coverage]

    def pack(self) -> str:
        text = _JSON.dump_json(self, exclude_defaults=True)
        return f"{_PREFIX}{base64.b64encode(zlib.compress(text, 1)).decode()}"

    @staticmethod
    def unpack(packed: str) -> "AnalysisState | None":
        """None if it is damaged or of another version."""
        if not packed.startswith(_PREFIX):
            return None
        try:
            text = zlib.decompress(base64.b64decode(packed.removeprefix(_PREFIX)))
            return _JSON.validate_json(text)
        except (ValueError, zlib.error):
            return None


_PREFIX = "v1:"
_JSON = TypeAdapter(AnalysisState)
