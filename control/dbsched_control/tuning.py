"""The constants of `rules` that are a matter of taste, not of safety.

The values are those that `bench/twin/tune_rules.py` found best in the twin, but for the priority
of `olap`. The twin cannot tell 7 from 12, and at 7 reports sink to the same floor as batch work.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tuning:
    """An SLO ratio is how near a group is to its SLO, where 1 is a breach."""

    priority: tuple[float, float, float, float] = (44.0, 28.0, 8.3, 1.0)
    """By class: what its entitlement is multiplied by at full protection."""
    protect_above: float = 0.37
    """The SLO ratio at which a class's protection rises."""
    relax_below: float = 0.087
    """The SLO ratio under which it falls."""
    protect_per_s: float = 0.88
    relax_per_s: float = 0.0079
    blind_wait_ratio: float = 0.82
    """Run-queue wait over run time that counts as an SLO ratio of 1, where latency is unknown."""
    sighted_wait_ratio: float = 7.2
    """The same for latency-bound work whose latency is known: the wait warns earlier."""
    fairness: float = 0.18
    """How hard a tenant that uses more than its part of its class is held back."""
    cap_above: float = 1.2
    """The p99, as a share of its SLO, at which rivals that no weight can rank are capped."""
    squeeze_per_s: float = 0.025
    release_per_s: float = 0.071
    lift: int = 3
    """The priority levels between the oldest statements and the last."""
