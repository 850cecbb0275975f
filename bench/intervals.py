"""95% intervals over seeds or rounds."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Samples = NDArray[np.float64]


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
