"""Compares the times when dbsched was in force with those when it only watched."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from scipy.special import stdtrit

from dbsched_api.classes import WorkClass
from dbsched_cli.report.advice import Time, share_of_time
from dbsched_cli.report.history import Amount, Bin, total

_BLOCKS = 8
"""Neighbouring bins are alike, so the interval rests on the means of a few long blocks."""
_MIN_BLOCKS = 4


@dataclass(frozen=True, slots=True)
class Effect:
    measure: str
    watched: float
    enforced: float
    low: float
    """With `high`, Welch's 95% interval for `enforced - watched`."""
    high: float


def violation_share(bins: Collection[Bin], classes: Collection[WorkClass]) -> float | None:
    """Only over classes that have an SLO."""
    judged = [kind for kind in classes if total(bins, Amount.VIOLATIONS, [kind]) is not None]
    operations = total(bins, Amount.OPERATIONS, judged)
    return (
        min((total(bins, Amount.VIOLATIONS, judged) or 0.0) / operations, 1) if operations else None
    )


def wait_share(bins: Collection[Bin], classes: Collection[WorkClass]) -> float | None:
    time = Time.of(bins, classes)
    return time.share(time.cpu_wait_s) if time.cpu_wait_s is not None and time.all_s else None


def effects(bins: Sequence[Bin], classes: Collection[WorkClass]) -> list[Effect]:
    """`bins` are in order of time. Those that are part enforced and part not are left out."""
    watched = _blocks([each for each in bins if share_of_time([each], Amount.ENFORCED) <= 0.1])
    enforced = _blocks([each for each in bins if share_of_time([each], Amount.ENFORCED) >= 0.9])
    found = []
    for measure, level in (
        ("Operations over the SLO", violation_share),
        ("Time spent waiting for a CPU", wait_share),
    ):
        before, after = (
            [value for block in blocks if (value := level(block, classes)) is not None]
            for blocks in (watched, enforced)
        )
        if min(len(before), len(after)) >= _MIN_BLOCKS:
            change, reach = fmean(after) - fmean(before), _reach(before, after)
            found.append(
                Effect(measure, fmean(before), fmean(after), change - reach, change + reach)
            )
    return found


def _blocks(bins: list[Bin]) -> list[list[Bin]]:
    count = min(_BLOCKS, len(bins))
    return [bins[i * len(bins) // count : (i + 1) * len(bins) // count] for i in range(count)]


def _reach(*sides: list[float]) -> float:
    squares = [(variance(side) / len(side), len(side) - 1) for side in sides]
    if not (square := sum(part for part, _ in squares)):
        return 0.0
    freedom = square**2 / sum(part**2 / degrees for part, degrees in squares)
    return float(stdtrit(freedom, 0.975)) * math.sqrt(square)
