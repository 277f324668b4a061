"""Reward that is earned on a closed path: from a state, back to that state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

NEAR = 0.15  # of the usual distance between two states
MOST_STARTS, MOST_WIDTH = 256, 512


class Loop(NamedTuple):
    start: int
    end: int
    reward: float
    laps: int  # 0 if it never left


def standardised(paths: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Paths [steps, width] in units of the usual distance, and without what only tells the time."""
    paths = [path[:, :: -(-path.shape[1] // MOST_WIDTH)].astype(np.float32) for path in paths]
    spread, ticks = np.vstack(paths).std(axis=0), np.vstack([np.diff(x, axis=0) for x in paths])
    clock = (ticks.std(axis=0) <= 0.01 * abs(ticks.mean(axis=0))) & (ticks != 0).all(axis=0)
    kept = (spread > 0) & ~clock
    return [path[:, kept] / (spread[kept] * np.sqrt(2 * kept.sum())) for path in paths]


def richest(path: np.ndarray, rewards: np.ndarray) -> Loop:
    """`path` has the state before each step, and then the last."""
    earned = np.append(0, rewards.cumsum(dtype=float))
    starts = np.arange(0, len(path), -(-len(path) // MOST_STARTS))
    distances = cdist(path[starts], path)
    closed = (distances < NEAR) & (starts[:, None] <= np.arange(len(path)))
    gains = np.where(closed, earned - earned[starts, None], -np.inf)
    row, end = np.unravel_index(gains.argmax(), gains.shape)
    along = distances[row, starts[row] : end + 1]
    away = (along > 2 * NEAR)[(along > 2 * NEAR) | (along < NEAR)]
    return Loop(
        int(starts[row]), int(end), float(gains[row, end]), int((away[:-1] & ~away[1:]).sum())
    )
