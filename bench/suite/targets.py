"""What dbsched has to show. A target is met only if the worse end of its interval meets it."""

from collections.abc import Iterator
from math import isnan
from typing import NamedTuple

from bench.intervals import Ratio
from bench.suite.arms import KERNEL, OURS, RELEASED, RULES
from bench.suite.comparison import BEST, Comparison, late_jobs, other_cores, p99_s, violations


class Target(NamedTuple):
    about: str
    reached: str
    met: bool | None
    """None where the runs cannot tell."""


def targets(runs: Comparison) -> Iterator[Target]:
    for about, measure, other, most in (
        ("p99", p99_s, BEST, 0.5),
        ("Weighted violations", violations, KERNEL, 0.1),
        ("Weighted violations", violations, BEST, 0.4),
    ):
        found = runs.ratio(measure, OURS, other, runs.contended)
        yield _target(f"{about} at most {most} of the {other}'s", found, found.high <= most)
    found = runs.ratio(other_cores, OURS, BEST, runs.contended)
    yield _target(
        "Report and batch work at least 0.95 of the best peer's", found, found.low >= 0.95
    )
    found = runs.capacity_ratio(OURS, BEST, runs.laddered)
    yield _target("Other work within the SLO at least twice the best peer's", found, found.low >= 2)
    found = runs.ratio(late_jobs, OURS, KERNEL, ["overload"])
    yield _target("In overload, no more late batch jobs than the kernel", found, found.low <= 1)
    for other in (KERNEL, RELEASED, RULES):
        yield _no_worse(runs, other)


def _no_worse(runs: Comparison, other: str) -> Target:
    least = {
        f"{name} ({about})": runs.ratio(measure, OURS, other, [name]).low
        for name in runs.scenarios
        for about, measure in (("p99", p99_s), ("violations", violations))
    }
    about = f"In no scenario worse than {other}, beyond the interval"
    if all(map(isnan, least.values())):
        return Target(about, "too few rounds", None)
    worse = [name for name, low in least.items() if low > 1]
    return Target(about, ", ".join(worse) or "none is", not worse)


def _target(about: str, found: Ratio, met: bool) -> Target:
    return Target(about, str(found) or "not run", None if isnan(found.low) else met)
