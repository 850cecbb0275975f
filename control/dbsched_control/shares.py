"""Arithmetic on shares of a whole."""

from collections.abc import Sequence


def normalised(parts: Sequence[float]) -> list[float]:
    """Scale to a sum of 1, or leave all zeros as they are."""
    total = sum(parts) or 1.0
    return [part / total for part in parts]


def transfer(spare: Sequence[float], short: Sequence[float]) -> list[float]:
    """What each gains or loses if as much as possible moves, in proportion on both sides."""
    moved = min(sum(spare), sum(short))
    pairs = zip(normalised(spare), normalised(short), strict=True)
    return [moved * (taken - given) for given, taken in pairs]


def apportion(total: float, claims: Sequence[float], least: Sequence[float]) -> list[float]:
    """Divide `total` in proportion to `claims`, but give each at least its `least`.

    The result adds up to `total` if `least` does not exceed it and some claim is positive.
    """
    parts = list(least)
    left, claimed = total, sum(claims)
    # Those whose minimum is largest for their claim hit it first, and leave less for the rest.
    for index in sorted(range(len(parts)), key=lambda i: claims[i] / (least[i] or 1e-300)):
        fair = left * claims[index] / claimed if claimed > 0 else 0.0
        parts[index] = max(least[index], min(fair, left))
        left, claimed = left - parts[index], claimed - claims[index]
    return parts
