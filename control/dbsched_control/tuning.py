"""The constants of `rules` that are a matter of taste, not of safety."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tuning:
    """Strain is how near a group is to its SLO, where 1 is a breach; see `pressure.strain`."""

    priority: tuple[float, float, float, float] = (60.0, 30.0, 4.0, 1.0)
    """By class: what its entitlement is multiplied by at full protection."""
    protect_above: float = 0.5
    """The strain at which a class's protection rises."""
    relax_below: float = 0.25
    """The strain under which it falls."""
    protect_per_s: float = 0.5
    relax_per_s: float = 0.01
    blind_wait_ratio: float = 0.5
    """Run-queue wait over run time that counts as a strain of 1, where latency is unknown."""
    sighted_wait_ratio: float = 2.0
    """The same for latency-bound work whose latency is known: the wait warns earlier."""
    fairness: float = 0.5
    """How hard a tenant that uses more than its part of its class is held back."""
    cap_above: float = 0.8
    """The p99, as a share of its SLO, at which rivals that no weight can rank are capped."""
    squeeze_per_s: float = 0.25
    release_per_s: float = 0.02
