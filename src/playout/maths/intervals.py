"""Confidence intervals."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_interval(samples: ArrayLike, confidence: float = 0.95) -> Interval:
    """Student's t interval for the mean of independent samples. One sample bounds nothing."""
    from scipy.special import stdtrit  # slow to import

    values = np.asarray(samples, np.float64)
    mean, count = float(values.mean()), values.size
    if count < 2:
        return Interval(mean, -math.inf, math.inf)
    error = values.std(ddof=1) / math.sqrt(count)
    margin = float(stdtrit(count - 1, (1 + confidence) / 2) * error)
    return Interval(mean, mean - margin, mean + margin)


def share_interval(hits: ArrayLike, confidence: float = 0.95) -> Interval:
    """Wilson's interval for the mean of zeros and ones. It has a width even if all agree."""
    values = np.asarray(hits, np.float64)
    share, count = float(values.mean()), values.size
    spread = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / count
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + side * margin) / (1 + spread) for side in (-1, 1))
    return Interval(share, max(low, 0.0), min(high, 1.0))
