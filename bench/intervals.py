"""95% intervals over seeds or rounds."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Samples = NDArray[np.float64]
T = TypeVar("T")


def interval(values: Samples) -> float:
    """Half the width of the interval of the mean. One value has none."""
    if len(values) < 2:
        return np.nan
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def change(ours: Samples, theirs: Samples) -> tuple[float, float]:
    """The ratio of two paired means, less 1, and its interval by the delta method."""
    if not theirs.any():
        return (np.inf if ours.any() else 0.0), 0.0
    ratio = ours.mean() / theirs.mean()
    return ratio - 1, interval(ours - ratio * theirs) / theirs.mean()


def geometric_change(ours: Samples, theirs: Samples) -> tuple[float, float, float]:
    """For [families, seeds]: the geometric mean of the ratios of the families' means, less 1, and
    the ends of its interval by the delta method."""
    our_means, their_means = ours.mean(axis=1, keepdims=True), theirs.mean(axis=1, keepdims=True)
    middle = np.log(our_means / their_means).mean()
    reach = interval((ours / our_means - theirs / their_means).mean(axis=0))
    mean, low, high = np.expm1([middle, middle - reach, middle + reach]).tolist()
    return mean, low, high


def paired_ratio(ours: Samples, theirs: Samples) -> tuple[float, float, float]:
    """The geometric mean of the pairs' ratios, which no one bad round can carry, and its bounds."""
    logs = np.log(ours / theirs)
    mean, half = logs.mean(), interval(logs)
    return float(np.exp(mean)), float(np.exp(mean - half)), float(np.exp(mean + half))


class Ratio(NamedTuple):
    mean: float
    low: float
    """Unknown, like the next, with fewer than two rounds."""
    high: float

    def __str__(self) -> str:
        if np.isnan(self.low):
            return "" if np.isnan(self.mean) else f"{self.mean:.2f}"
        return "{:.2f} ({:.2f} to {:.2f})".format(*self)


def pooled_ratio(
    strata: Iterable[Sequence[tuple[T, T]]], pool: Callable[[Sequence[T]], float]
) -> Ratio:
    """The geometric mean over strata of one arm's pooled rounds over the other's.

    Each stratum's variance is by the jackknife, which leaves out a pair at a time, and their
    degrees of freedom are combined as Welch's are.
    """

    def log_ratio(pairs: Sequence[tuple[T, T]]) -> float:
        ours, theirs = zip(*pairs, strict=True)
        return float(np.log(pool(ours) / pool(theirs)))

    if not (strata := [list(pairs) for pairs in strata if pairs]):
        return Ratio(np.nan, np.nan, np.nan)
    middle, freedom = np.mean(list(map(log_ratio, strata))), np.array([*map(len, strata)]) - 1
    if not freedom.all():
        return Ratio(float(np.exp(middle)), np.nan, np.nan)
    left_out = [[log_ratio(each[:n] + each[n + 1 :]) for n in range(len(each))] for each in strata]
    variances = freedom * np.array([np.var(each) for each in left_out]) + np.finfo(float).eps
    welch = variances.sum() ** 2 / (variances**2 / freedom).sum()
    half = stats.t.ppf(0.975, welch) * np.sqrt(variances.sum()) / len(strata)
    return Ratio(*np.exp([middle, middle - half, middle + half]).tolist())
