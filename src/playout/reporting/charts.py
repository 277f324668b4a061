"""Charts as plain numbers, in per cent of their frame, which the page's template draws."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playout.maths.intervals import Interval, mean_interval
from playout.runs.curves import Series

POINTS = 120


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def over(cls, low: float, high: float, count: int = 5) -> "Axis":
        """With round ticks, at most about `count`."""
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
        unit = 10 ** math.floor(math.log10((high - low) / count))
        step = next(n * unit for n in (1, 2, 5, 10, 20) if (high - low) / (n * unit) <= count)
        numbers = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        return cls(low, high, [number * step for number in numbers])

    def place(self, value: float) -> float:
        return round(float(np.clip(100 * (value - self.low) / (self.high - self.low), -9, 109)), 2)


class Line(NamedTuple):
    label: str
    colour: int
    steps: np.ndarray
    means: list[Interval]

    @classmethod
    def of(cls, label: str, colour: int, each: Sequence[Series]) -> "Line":
        """The mean over seeds and its 95% interval, where all of them have got to."""
        steps = np.unique(np.concatenate([one.steps for one in each]))
        edges = steps if len(steps) <= POINTS else np.linspace(steps[0], steps[-1], POINTS)
        table = np.array([one.binned(edges) for one in each]).T  # [points, seeds]
        known = (~np.isnan(table)).sum(axis=1)
        kept = known == known.max()
        means = [mean_interval(x[~np.isnan(x)]) for x in table[kept]]
        if known.max() > 1:  # no wider than all that any seed ever scored
            means = [Interval(*x) for x in np.clip(means, np.nanmin(table), np.nanmax(table))]
        return cls(label, colour, edges[kept], means)


class Chart:
    def __init__(self, title: str, lines: Sequence[Line], across: str = "steps", ticks: int = 5):
        self.title, self.lines, self.across = (
            re.sub(r"^kl\b", "KL", title.replace("_", " ")),
            lines,
            across,
        )
        means, lows, highs = np.concatenate([line.means for line in lines]).T
        # A wide interval from few seeds must not flatten the curves.
        room = 0.25 * np.ptp(means)
        low = max(np.min(lows, where=np.isfinite(lows), initial=means.min()), means.min() - room)
        high = min(np.max(highs, where=np.isfinite(highs), initial=means.max()), means.max() + room)
        self.y = Axis.over(low - 0.04 * (high - low), high + 0.04 * (high - low), ticks)
        self.x = Axis.over(0, max(line.steps[-1] for line in lines), ticks)

    def path(self, line: Line, column: int = 0, backwards: bool = False) -> str:
        points = [
            f"{self.x.place(step)},{100 - self.y.place(found[column]):.2f}"
            for step, found in zip(line.steps, line.means, strict=True)
        ]
        return " ".join((points[::-1] if backwards else points) * (1 + (len(points) == 1)))

    def band(self, line: Line) -> str:
        known = math.isfinite(line.means[0].low)
        return f"{self.path(line, 1)} {self.path(line, 2, True)}" if known else ""
