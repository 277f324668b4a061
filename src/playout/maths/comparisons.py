"""Comparing runs by their seeds' scores (Agarwal et al. 2021)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from playout.maths.intervals import Interval, share_interval

RESAMPLES = 2000
FEWEST_SEEDS = 3  # from which resampling says anything


def interquartile_mean(scores: ArrayLike) -> Interval:
    """The mean of the middle half, which one lucky or failed seed does not move."""
    values = np.asarray(scores, float)
    count, cut = len(values), len(values) // 4
    samples = np.vstack([values, np.random.default_rng(0).choice(values, (RESAMPLES, count))])
    found, *drawn = np.sort(samples, axis=1)[:, cut : count - cut].mean(axis=1).tolist()
    if count < FEWEST_SEEDS:
        return Interval(found, -math.inf, math.inf)
    return Interval(found, *np.quantile(drawn, [0.025, 0.975]).tolist())


def probability_of_improvement(ours: ArrayLike, theirs: ArrayLike) -> Interval:
    """That a seed of ours scores above one of theirs. A tie counts half.

    It varies no more than a share of as many trials as the smaller side has seeds. A bootstrap
    would be certain after a clean sweep of three.
    """
    x, y = np.asarray(ours, float), np.sort(np.asarray(theirs, float))
    share = (y.searchsorted(x) + y.searchsorted(x, "right")).mean() / (2 * len(y))
    return share_interval(np.full(min(len(x), len(y)), share))
