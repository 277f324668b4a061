"""Learning curves, read from a run's log."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playout.runs.job import Row

# What shows best whether a run is learning, with 1 where more is better.
LEADING = {
    "exploitability": -1, "elo": 1, "return": 1, "reward": 1, "against_random": 1,
    "held_out_loss": -1, "loss": -1,
}  # fmt: skip


class Series(NamedTuple):
    """One seed's measure, at the rounds that have it."""

    steps: np.ndarray
    values: np.ndarray
    weights: np.ndarray  # a mean return counts for as many episodes as it has

    def mean(self, start: float = 0, end: float = 1) -> float:
        """Over that share of its points, or at least one."""
        first = min(int(start * len(self.steps)), len(self.steps) - 1)
        span = slice(first, max(int(end * len(self.steps)), first + 1))
        return float(np.average(self.values[span], weights=self.weights[span]))

    def binned(self, edges: np.ndarray) -> np.ndarray:
        """Its mean up to each edge from the one before: carried over gaps, and NaN outside it."""
        bins = edges.searchsorted(self.steps).clip(0, len(edges) - 1)
        sums, counts = (
            np.bincount(bins, x, len(edges)) for x in (self.weights * self.values, self.weights)
        )
        known = np.flatnonzero(counts)
        return np.interp(edges, edges[known], sums[known] / counts[known], np.nan, np.nan)


def leading(rows: Sequence[Row]) -> str | None:
    return next((name for name in LEADING if any(r.get(name) is not None for r in rows)), None)


def series(rows: Sequence[Row], name: str) -> list[Series]:
    """One for each seed that has it. The log holds only returns seed by seed."""
    rows = [row for row in rows if isinstance(row.get(name), (int, float))]
    steps = np.array([row["step"] for row in rows], float)
    if name == "return":
        values = np.array([row.get("seed_returns") or [row[name]] for row in rows], float)
        weights = np.array([row.get("episodes") or 1 for row in rows], float)
    else:
        values, weights = np.array([row[name] for row in rows], float)[:, None], np.ones(len(rows))
    each = ((column, np.isfinite(column)) for column in values.T)
    return [Series(steps[known], x[known], weights[known]) for x, known in each if known.any()]
