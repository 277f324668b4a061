"""A policy's score as one parameter moves through its range in training, and well beyond."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from playout.agents.ground import Ground
from playout.control.evaluation import Episodes
from playout.control.policy import Policy
from playout.envs.ranges import DISTURBANCES, DRAWN, MOST_DELAY, Range, Ranges
from playout.errors import PlayoutError
from playout.maths.intervals import mean_interval
from playout.runs.config import Evaluation
from playout.runs.text import columns_text, shown

INSIDE, ASKED = 5, 9  # values within a range of training, and within one that the user gives
BEYOND = np.array([0.5, 1, 2])  # widths of the range, or powers of its ratio below it
LOST = 1 / 3  # of its usual success, or of its lead over random actions


@dataclass(frozen=True)
class Point:
    value: float
    relative: bool  # the value is a factor on the parameter
    trained: bool  # it lies within what training drew
    mean: float
    low: float
    high: float
    episodes: int
    measures: dict[str, float]
    breaks: bool

    @property
    def spelt(self) -> str:
        return f"{100 * self.value:.3g}%" if self.relative else f"{self.value:.3g}"


def ranges_to_sweep(texts: tuple[str, ...] | None, trained: Ranges) -> list[Range]:
    if texts == () and not trained:
        raise PlayoutError("Nothing was randomised, so say what to sweep: --sweep NAME=LOW:HIGH.")
    found = []
    for text in () if texts is None else texts or trained:
        if "=" in text:
            found.append(levelled(Range.parse(text), ASKED))
        elif text in trained:
            found.append(_widened(trained[text]))
        elif text in DISTURBANCES:
            raise PlayoutError(f"Training had no {text}, so give its range: {text}=LOW:HIGH.")
        else:
            found.append(Range(text, 0.25, 4, True, tuple(np.geomspace(0.25, 4, ASKED).tolist())))
    return found


def levelled(one: Range, count: int = INSIDE, more: tuple[float, ...] = ()) -> Range:
    levels = np.append(np.linspace(one.low, one.high, count), more)
    if one.name == "action_delay":
        levels = levels.round().clip(0, MOST_DELAY)
    values = tuple(np.unique(levels).tolist())
    return Range(one.name, values[0], values[-1], one.relative, values)


def _widened(one: Range) -> Range:
    """What was positive stays so."""
    low, high = one.low, one.high
    width = max(high - low, 0.25 * abs(high), 2 * (one.name == "action_delay")) or 1.0
    below = low / (1 + width / low) ** BEYOND if low > 0 else (low - width * BEYOND) * (low < 0)
    above = high / (1 - width / high) ** BEYOND if high < 0 else high + width * BEYOND
    return levelled(one, more=(*below.clip(1 if one.name == "push_every" else None), *above))


def sweep(
    policies: list[Policy], ground: Ground, how: Evaluation, swept: list[Range], usual: Episodes
) -> dict[str, list[Point]]:
    """Each value gets about `how.episodes` episodes, while the other ranges are drawn as usual."""
    first, found = policies[0], {}
    with ground.opened(first, how, on_host=True) as court:
        floor = court.play_at_random().returns.mean()
    for one in swept:
        wider = dataclasses.replace(ground, ranges={**ground.ranges, one.name: one})
        more = dataclasses.replace(how, episodes=how.episodes * len(one.levels))
        with wider.opened(first, more, len(policies)) as court:
            played = court.play_all(policies)
        found[one.name] = _points(one, ground.ranges.get(one.name), played, usual, floor)
    return found


def _points(
    one: Range, trained: Range | None, played: Episodes, usual: Episodes, floor: float
) -> list[Point]:
    level, groups = one.level(played.notes[DRAWN + one.name]), {}
    for i, value in enumerate(one.levels):
        if (rows := level == i).any():
            notes = {name: x[rows][None] for name, x in played.notes.items()}
            known = {name: x for name, x in notes.items() if not np.isnan(x).all()}
            groups[value] = Episodes(played.returns[rows][None], 0, 0, known)

    def inside(value: float) -> bool:
        alike = trained is not None and trained.relative == one.relative
        return bool(trained and alike and trained.low <= value <= trained.high)

    # A collapse within the range drags the usual mean down, so the better values count too.
    familiar = [usual, *(group for value, group in groups.items() if inside(value))]
    best = max(mean_interval(group.returns).low for group in familiar)
    points = []
    for value, group in groups.items():
        score = group.score()
        breaks = best > floor and score.high < best - LOST * (best - floor)
        if "success" in group.notes and all("success" in x.notes for x in familiar):
            rate = max(x.measure("success").low for x in familiar)
            breaks = breaks or group.measure("success").high < (1 - LOST) * rate
        facts = score.mean, score.low, score.high, score.episodes, score.measures
        points.append(Point(value, one.relative, inside(value), *facts, bool(breaks)))
    return points


def table(name: str, points: list[Point]) -> str:
    measures = list(dict.fromkeys(measure for point in points for measure in point.measures))
    rows = [
        [
            point.spelt,
            f"{point.mean:z,.2f} ({point.low:z,.2f} to {point.high:z,.2f})",
            *(f"{point.measures.get(measure, np.nan):z,.3g}" for measure in measures),
            ", ".join(["in training"] * point.trained + ["BREAKS"] * point.breaks),
        ]
        for point in points
    ]
    return columns_text([shown(name), "return", *measures, ""], rows, right=[0])
