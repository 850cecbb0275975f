"""The constants of `rules` that are a matter of taste, not of safety.

The values are the best that searches in the twin have found (`bench/twin/tune_rules.py`), but for
the priority of `olap`. The twin cannot tell 7 from 12, and at 7 reports sink to the same floor as
batch work.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tuning:
    """An SLO ratio is how near a group is to its SLO, where 1 is a breach."""

    priority: tuple[float, float, float, float] = (100.0, 59.0, 12.0, 1.0)
    """By class: what its entitlement is multiplied by at full protection."""
    protect_above: float = 0.37
    """The SLO ratio at which a class's protection rises."""
    relax_below: float = 0.075
    """The SLO ratio under which it falls."""
    protect_per_s: float = 0.78
    relax_per_s: float = 0.0052
    blind_wait_ratio: float = 0.98
    """Run-queue wait over run time that counts as an SLO ratio of 1, where latency is unknown."""
    sighted_wait_ratio: float = 6.6
    """The same for latency-bound work whose latency is known: the wait warns earlier."""
    fairness: float = 0.19
    """How hard a tenant that uses more than its part of its class is held back."""
    cap_above: float = 1.5
    """The p99, as a share of its SLO, at which rivals that no weight can rank are capped."""
    squeeze_per_s: float = 0.027
    release_per_s: float = 0.066
    lift: int = 3
    """The priority levels between the oldest statements and the last."""
