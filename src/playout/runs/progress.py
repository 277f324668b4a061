"""Progress on standard error: a live score curve on a terminal, plain lines anywhere else."""

import datetime
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from playout.runs.job import Row
from playout.runs.plan import Plan, Position

BLOCKS = " ▁▂▃▄▅▆▇█"
CURVE_HEIGHT, CURVE_WIDTH = 6, 60
PLAIN_EVERY = 1.5  # seconds
NO_EPISODE = (
    "No episode ended in training, so the policy has not seen how one ends. "
    "Train for more steps, or with a lower num_envs."
)


class Curve:
    """The mean return over a whole run in bounded memory: neighbours merge when it fills up."""

    def __init__(self, name: str = "return") -> None:
        """Rows that have no episodes are followed by another `name`, such as their loss."""
        self.points: list[np.ndarray] = []  # each [2, seeds]: the sum of returns, and their weight
        self.name, self.rows_per_point, self.rows = name, 1, 0

    def add(self, row: Row) -> None:
        if self.name != "return":
            row = {"episodes": row.get(self.name) is not None, "return": row.get(self.name)}
        if not row.get("episodes"):
            return
        returns = row.get("seed_returns") or [row["return"]]
        weights = [0 if mean is None else row["episodes"] for mean in returns]
        point = np.array([[mean or 0 for mean in returns], [1.0] * len(returns)]) * weights
        if self.rows % self.rows_per_point:
            self.points[-1] += point
        else:
            if len(self.points) == CURVE_WIDTH:
                self.points = list(map(np.add, self.points[::2], self.points[1::2]))
                self.rows_per_point *= 2
            self.points.append(point)
        self.rows += 1

    def means(self) -> list[float]:
        """Seeds count alike, however many episodes each ends; one that ended none is carried on."""
        means, latest = [], np.array(np.nan)
        for totals, weights in tuple(self.points):  # training adds to them meanwhile
            latest = np.where(weights > 0, totals / np.maximum(weights, 1), latest)
            means.append(float(np.nanmean(latest)))
        return means

    def draw(self) -> list[str]:
        means = np.array(self.means())
        if not means.size:
            return []
        low, high = means.min(), means.max()
        eighths = 1 + np.rint((means - low) / (high - low or 1) * (8 * CURVE_HEIGHT - 1))
        labels = {0: f"{low:,.5g}", CURVE_HEIGHT - 1: f"{high:,.5g}"}
        return [
            f"{labels.get(level, ''):>10} │"
            + "".join(BLOCKS[int(fill)] for fill in np.clip(eighths - 8 * level, 0, 8))
            for level in reversed(range(CURVE_HEIGHT))
        ]


class Voice:
    """Speaks from a thread of its own, so that slow work never leaves the screen still.

    Of several, only the innermost does.
    """

    speaking: ClassVar[list["Voice"]] = []
    last_said = time.monotonic()

    def __init__(self, line: Callable[[], str], quiet: bool) -> None:
        self.line, self.quiet, self.finished = line, quiet, threading.Event()
        self.thread = threading.Thread(target=self.show, daemon=True)

    def __enter__(self) -> Self:
        if not self.quiet:
            Voice.last_said = Voice.last_said if self.speaking else time.monotonic()
            self.speaking.append(self)
            self.thread.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self.finished.set()
        if not self.quiet:
            self.thread.join()
            self.speaking.remove(self)

    def show(self) -> None:
        ending = "  \r" if "ipykernel" in sys.modules else "\n"  # a notebook keeps one line
        while not self.finished.wait(0.1):
            if self.speaking[-1] is self and time.monotonic() > Voice.last_said + PLAIN_EVERY:
                say(self.line(), ending)


def say(text: str, ending: str = "\n") -> None:
    print(text, end=ending, file=sys.stderr, flush=True)
    Voice.last_said = time.monotonic()


def waiting(text: str, quiet: bool) -> Voice:
    """Says what is going on outside the loop, for as long as it does."""
    began = time.monotonic()
    return Voice(lambda: f"{text} | {_duration(time.monotonic() - began)} so far", quiet)


class Progress(Voice):
    def __init__(
        self, title: str, plan: Plan, at: Position, quiet: bool, follow: str = "return"
    ) -> None:
        super().__init__(self._line, quiet)
        self.title, self.plan, self.at = title, plan, at
        self.curve, self.plays = Curve(follow), False
        self.began = time.monotonic() - at.seconds

    def __exit__(self, *error: Any) -> None:
        super().__exit__()
        if self.plays and not self.curve.points and not any(error):
            say(NO_EPISODE)

    def update(self, rows: Sequence[Row]) -> None:
        for row in () if self.quiet else rows:
            self.curve.add(row)
            self.plays |= "episodes" in row

    def _line(self) -> str:
        at, plan, seconds = self.at, self.plan, time.monotonic() - self.began
        parts = [f"step {at.step:,}" + (f" of {plan.steps:,}" if plan.steps else "")]
        parts += [
            f"{self.curve.name} {mean:,.{2 + 2 * (0 < abs(mean) < 0.1)}f}"
            for mean in self.curve.means()[-1:]
        ]
        if speed := at.steps_per_second:
            parts.append(
                f"{speed:,.{int(speed < 10)}f} steps/s"
                if speed > 1
                else f"{1 / speed:.2f} s a step"
            )
        parts.append(f"{_duration(seconds)} so far")
        if at.step and not self.finished.is_set():
            left = min(plan.seconds - at.seconds, plan.steps_left(at) * at.seconds / at.step)
            parts.append(f"{_duration(left)} left")
        return " | ".join(parts)

    def show(self) -> None:
        if sys.stderr.isatty():
            self._show_live()
            Voice.last_said = time.monotonic()
        else:
            say(self.title)
            super().show()
            say(self.line())

    def _show_live(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        console = Console(stderr=True)
        with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
            finished = False
            while not finished:
                finished = self.finished.wait(0.2)
                curve = "".join(line + "\n" for line in self.curve.draw())
                parts = (self.title + "\n", "bold"), (curve, "cyan"), self.line()
                live.update(Text.assemble(*parts), refresh=True)


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(max(seconds, 0), 1e10))))
