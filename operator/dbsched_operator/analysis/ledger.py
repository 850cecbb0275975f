"""What the analysis remembers of windows that NodeSchedules no longer hold.

Its size depends on the policy's databases, and not on the number of nodes or the step's length.
"""

import base64
import zlib
from dataclasses import dataclass, field
from enum import StrEnum, auto

from pydantic import TypeAdapter

from dbsched_api.analysis import Design, Finding
from dbsched_operator.analysis.estimates import Groups, Pairs
from dbsched_operator.analysis.measures import Key, Ratio
from dbsched_operator.analysis.traffic import Work


@dataclass(slots=True)
class Series:
    """The evidence on one measure."""

    key: Key
    past: Ratio = field(default_factory=Ratio)
    """On the canary nodes, before the trial."""
    pairs: Pairs = field(default_factory=Pairs)
    groups: Groups = field(default_factory=Groups)
    units: int = 0
    """How many pairs it was measured in; with controls, how many windows."""
    exposure: float = 0.0
    """Summed over those units, of whichever arm had less."""
    seen_at_s: int = 0
    looks: int = 0
    units_at_look: int = 0
    passed: Finding | None = None
    """What the look that passed it saw."""


@dataclass(slots=True)
class Incidents:
    """Restarts or failed probes."""

    key: Key
    candidate: int = 0
    expected: float = 0.0
    """As many as the stable revision had, for the same number of nodes."""


@dataclass(slots=True)
class Strikes:
    """One PromQL check's recent results."""

    out_of_bounds: int = 0
    within_since: int = 0


class Turn(StrEnum):
    WAITING = auto()
    """Its traffic is on other nodes than the canaries."""
    ON_TRIAL = auto()
    JUDGED = auto()


@dataclass(slots=True)
class Case:
    """Work that the step has to judge."""

    work: Work
    turn: Turn
    seen_at_s: int
    """When it last had traffic."""


@dataclass(slots=True)
class Ledger:
    design: Design
    through_s: int
    """Every window that starts before this has been counted."""
    series: list[Series] = field(default_factory=list)
    incidents: list[Incidents] = field(default_factory=list)
    strikes: dict[str, Strikes] = field(default_factory=dict)
    missing: dict[str, int] = field(default_factory=dict)
    """By what lacks data: rises with each interval without it, and falls with each with it."""
    cases: list[Case] = field(default_factory=list)
    turn_started_at_s: float = 0.0
    """When the canaries were last free to move on to other work."""

    def work(self, turn: Turn) -> list[Work]:
        return [case.work for case in self.cases if case.turn is turn]

    def pack(self) -> str:
        text = _LEDGER.dump_json(self, exclude_defaults=True)
        return f"{_PREFIX}{base64.b64encode(zlib.compress(text, 1)).decode()}"

    @staticmethod
    def unpack(packed: str) -> "Ledger | None":
        """None if it is damaged or of another version."""
        if not packed.startswith(_PREFIX):
            return None
        try:
            text = zlib.decompress(base64.b64decode(packed.removeprefix(_PREFIX)))
            return _LEDGER.validate_json(text)
        except (ValueError, zlib.error):
            return None


_PREFIX = "v1:"
_LEDGER = TypeAdapter(Ledger)
