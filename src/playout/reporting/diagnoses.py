"""What a run's log shows, in plain words, with what to try."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from playout.envs.spaces import Spaces
from playout.reporting.groups import Group
from playout.runs.curves import LEADING, Series

PARTS = 10  # into which a run is cut
COLLAPSED = 0.05  # of the first entropy, or of the first spread of a control
BLIND = 0.15  # of the returns' variance, which a working critic explains at some time
RUNAWAY_KL = 0.15  # in a round, where clipping aims at about 0.02
RUNAWAY_TOKEN_KL = 1.0  # from the starting model
IMPROVING = "Still improving"


class Diagnosis(NamedTuple):
    level: str  # "warning", "note" or "good"
    title: str
    text: str


def diagnose(group: Group) -> list[Diagnosis]:
    predicts = "policy" in group.config.settings  # and so its return cannot rise
    if not group.rows or predicts or group.config.algorithm.startswith("bandit"):
        return []
    if group.leading is None:
        advice = "Train for more steps or with a lower num_envs, or give the episodes a limit."
        return [Diagnosis("warning", "No episode ended", advice)] * ("episodes" in group.rows[0])
    each = group.series(group.leading)
    if min(len(one.steps) for one in each) < PARTS:
        return [Diagnosis("note", "Too short to judge", f"Its log has under {PARTS} points.")]
    progress = _Progress(each, group.leading)
    found = [*progress.diagnoses(), *_learner(group, progress), *_language(group)]
    if any(one.level == "warning" for one in found):  # then more of the same is no advice
        found = [one for one in found if one.title != IMPROVING]
    return sorted(found, key=lambda one: ("warning", "note", "good").index(one.level))


def _parts(each: list[Series]) -> np.ndarray:
    """[seeds, PARTS]"""
    return np.array([[x.mean(i / PARTS, (i + 1) / PARTS) for i in range(PARTS)] for x in each])


def _course(group: Group, name: str) -> np.ndarray:
    """[PARTS], or NaN if the run has no such measure."""
    each = group.series(name)
    return _parts(each).mean(axis=0) if each else np.full(PARTS, np.nan)


class _Progress:
    def __init__(self, each: list[Series], name: str) -> None:
        self.name, self.sign = name.replace("_", " "), LEADING[name]
        self.seeds = self.sign * _parts(each)
        self.parts = self.seeds.mean(axis=0)
        # A quick learner has come far within its first part.
        self.start = min(self.parts[0], self.sign * np.mean([one.mean(0, 0.01) for one in each]))
        # The error of a difference between parts, from how much neighbouring points differ.
        jitter = [np.diff(x.values).std() / math.sqrt(len(x.values) / PARTS) for x in each]
        self.noise = 2.5 * float(np.mean(jitter)) / math.sqrt(len(each))
        self.gain = self.parts[-1] - self.start
        self.learned = self.gain > self.noise

    def diagnoses(self) -> Iterator[Diagnosis]:
        best, last = self.parts.max(), self.parts[-1]
        start, top, end = (f"{self.sign * x:z,.4g}" for x in (self.start, best, last))
        moved = f"The {self.name} in training went from {start} to {end}."
        if best - last > max(2 * self.noise, 0.3 * (best - self.start)) and best > self.parts[0]:
            text = f"The {self.name} reached {top} and fell back to {end}. Lower the learning_rate."
            yield Diagnosis("warning", "It lost what it had learned", text)
        elif not self.learned:
            advice = "Unless it began well, check the reward, or try another learning_rate."
            yield Diagnosis("warning", "No sign of learning", f"{moved} {advice}")
        elif self.parts[-2:].mean() - self.parts[-5:-3].mean() > max(self.noise, 0.15 * self.gain):
            yield Diagnosis("note", IMPROVING, f"{moved} More steps would probably help.")
        else:
            yield Diagnosis("good", "It learned, and has levelled off", moved)
        ends = self.sign * self.seeds[:, -1]
        if self.learned and np.ptp(ends) > max(0.6 * self.gain, 2 * self.noise * len(ends) ** 0.5):
            text = f"They end between {ends.min():z,.4g} and {ends.max():z,.4g}: trust no one seed."
            yield Diagnosis("note", "The seeds disagree", text)


def _learner(group: Group, progress: _Progress) -> Iterator[Diagnosis]:
    config = group.config
    if "spaces" not in config.details:
        return
    entropy, spaces = _course(group, "entropy"), Spaces.from_json(config.details["spaces"])
    if "entropy_weight" in config.settings and not config.settings.get("init"):
        first = np.mean([one.values[0] for one in group.series("entropy")])
        if controls := spaces.actions.controls:
            floor = first + controls * math.log(COLLAPSED)
        else:
            first = first if spaces.masked else np.log(spaces.actions.counts).sum()
            floor = COLLAPSED * first
        stalled = progress.parts[-1] - progress.parts[2] <= progress.noise
        if entropy[0] < floor or (entropy[2] < floor and stalled):
            text = (
                f"It fell from {first:z.2f} to {entropy[2]:z.2f} early on, so the policy stopped "
                "exploring. If its score is not the best there is, raise entropy_weight or lower "
                "the learning_rate."
            )
            yield Diagnosis("note" if progress.learned else "warning", "Entropy collapsed", text)
    if (explained := _course(group, "explained_variance").max()) < BLIND:
        text = (
            f"It never explained more than {max(explained, 0):.0%} of the returns' variance. The "
            "reward may be mostly luck, or the observation may lack something: try --recurrent."
        )
        yield Diagnosis(
            "note" if progress.learned else "warning", "The critic explains nothing", text
        )
    if (kl := _course(group, "kl").max()) > RUNAWAY_KL:
        text = f"A round moved the policy by {kl:,.3g} nats. Lower the learning_rate or the epochs."
        yield Diagnosis("warning", "KL ran away", text)
    returns = [abs(one.values).max() for one in group.series("return")]
    reach = max(returns, default=0) / min(1, 100 * (1.001 - config.settings.get("gamma", 1)))
    if reach and (value := abs(_course(group, "value")[-1])) > 20 * reach:
        text = f"It expects {value:,.4g}, far beyond any return. Lower the learning_rate or gamma."
        yield Diagnosis("warning", "The values blew up", text)
    limit = config.settings.get("cost_limit")
    if limit is not None and (cost := _course(group, "cost")[-1]) > 1.1 * limit:
        text = f"It ends at {cost:,.3g} an episode, against {limit:g}. See `playout audit`."
        yield Diagnosis("warning", "The cost is over its limit", text)


def _language(group: Group) -> Iterator[Diagnosis]:
    if not group.config.algorithm.startswith("lm-"):
        return
    if (kl := (_course(group, "kl") / _course(group, "length"))[-1]) > RUNAWAY_TOKEN_KL:
        text = f"It ends {kl:,.2g} nats a token from its start. Read its answers, and raise beta."
        yield Diagnosis("warning", "KL ran away", text)
    if _course(group, "informative").max() < 0.1:
        text = (
            "A prompt's answers were nearly always paid alike. Use easier prompts, or partial pay."
        )
        yield Diagnosis("warning", "The reward tells no answers apart", text)
    if (finished := _course(group, "finished")[-1]) < 0.5:
        text = f"Only {finished:.0%} end by themselves. Raise max_new_tokens or unfinished_penalty."
        yield Diagnosis("note", "Answers are cut off", text)
