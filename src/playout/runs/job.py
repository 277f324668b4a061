"""The contract between the one loop and anything that trains."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from playout.runs.text import shown

Row = dict[str, Any]
Arrays = Mapping[str, np.ndarray]
Stop = Callable[[], bool]


class Stopped(Exception):  # noqa: N818
    """Raised by a Job that gave up unfinished work because `stop()` became true."""


@dataclass(frozen=True)
class Exact:
    """Discounted values from the start, computed from a known model. NaN where they diverge."""

    gamma: float
    value: float  # the mean over seeds, without those that loop
    optimum: float
    gap: float
    loops: int  # seeds whose policy never ends, and so has no undiscounted value
    prediction_error: float | None  # the largest over states, where values were being predicted

    def __str__(self) -> str:
        text = f"Exact value at gamma {self.gamma:g}: {self.value:z,.6g}, "
        text += f"which is {round(self.gap, 6):,.3g} below the optimum of {self.optimum:z,.6g}."
        if self.loops:
            looping = f"In {self.loops} seed(s) the policy loops for ever, and has no exact value."
            text = looping if math.isnan(self.value) else f"{text}\n{looping}"
        if self.prediction_error is not None:
            text += f"\nThe predicted values are within {self.prediction_error:.3g} of the truth."
        return text


@dataclass(frozen=True)
class Score:
    """A mean return with its 95% interval: across seeds if there are several, else episodes."""

    mean: float
    low: float
    high: float
    episodes: int  # for each seed
    seeds: tuple[float, ...]  # each seed's mean
    unfinished: int = 0  # episodes that were cut off because they did not end
    exact: Exact | None = None
    measures: dict[str, Any] = field(default_factory=dict)  # means of cost, success and the like
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # theirs, over episodes

    def __str__(self) -> str:
        over = f"{self.episodes} episodes"
        if len(self.seeds) > 1:
            over = f"{len(self.seeds)} seeds of {over}"
        text = f"{self.mean:,.2f} (95% interval {self.low:,.2f} to {self.high:,.2f}, {over})"
        if self.unfinished:
            text += f"; {self.unfinished} did not end and count as far as they got (see max_steps)"
        for name, (low, high) in self.intervals.items():
            text += f"\n{shown(name)}: {self.measures[name]:z,.4g} ({low:z,.4g} to {high:z,.4g})"
        return f"{text}\n{self.exact}" if self.exact else text

    def report(self) -> str:
        """As a command prints it."""
        return f"Return: {self}"


@dataclass(frozen=True)
class Verdict:
    score: Score
    holds: bool  # whether the score that was asked for is held on fresh episodes
    cost: int  # the training steps that take about as long as this evaluation did


class Job(Protocol):
    """Training that moves in rounds and, given a step and a checkpoint, can go on from there.

    Progress draws the returns in its rows, or the measure that it names as `follow`. If it has a
    `snapshot`, which is the part of `save` that loading needs, some earlier ones are kept too.
    """

    round_steps: int

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        """Trains a round for each schedule position (0 to 1) and returns a row for each.

        It may finish fewer rounds than offered. The result must not depend on how many.
        """

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        """Scores the policy that `save` would keep."""

    def save(self) -> Arrays: ...

    def restore(self, step: int, arrays: Arrays | None) -> None:
        """Gets ready to advance, from what `save` gave or, given None, from the beginning."""
