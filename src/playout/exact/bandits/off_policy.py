"""What a policy would have earned, from a log that another policy made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from playout.errors import PlayoutError
from playout.exact.bandits.live import Bandit
from playout.exact.bandits.logs import Log
from playout.maths.intervals import Interval, mean_interval
from playout.runs.machine import require_memory
from playout.runs.spelling import indices
from playout.runs.text import columns_text

FOLDS = 5
ROW_DRAWS = 32  # from a Thompson posterior for each row; their noise is inside the interval
FEWEST_ROWS, FEWEST_EVENTS, MOST_UNSEEN = 50, 8, 0.01


@dataclass(frozen=True, repr=False)
class Estimates:
    """Reward a decision, each with its 95% interval."""

    ips: Interval
    self_normalised: Interval
    doubly_robust: Interval
    logged: Interval  # what the policy that made the log earned
    rows: int
    arms: int  # that the log shows
    effective_rows: float
    problems: list[str]  # why the log cannot support an answer

    @property
    def supported(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        fields = {k: v._asdict() if isinstance(v, Interval) else v for k, v in vars(self).items()}
        return {**fields, "supported": self.supported}

    def __repr__(self) -> str:
        names = "IPS", "self-normalised IPS", "doubly robust", "(the logging policy)"
        found = self.ips, self.self_normalised, self.doubly_robust, self.logged
        rows = [
            [n, f"{i.mean:.5g}", f"{i.low:.5g} to {i.high:.5g}"]
            for n, i in zip(names, found, strict=True)
        ]
        lines = [columns_text(["estimator", "reward", "95% interval"], rows, right=(1, 2))]
        size = f"{self.rows:,} rows of {self.arms:,} arms"
        lines.append(f"{size}, worth {self.effective_rows:,.0f} rows for this policy.")
        if self.problems:
            lines += ["This log cannot support an answer:", *(f"- {p}" for p in self.problems)]
        return "\n".join(lines)


def evaluate(log: Log, chances: np.ndarray, contexts: np.ndarray) -> Estimates:
    """`chances` is the policy: [rows, arms], in the order of `log.arms`. What a row lacks of 1
    goes to arms that the log never shows."""
    rows, reward = np.arange(len(log.reward)), log.reward
    weight = chances[rows, log.action] / log.propensity
    mean_weight = mean_interval(weight, 0.9999)

    if weight.any():  # the delta method
        ratio = weight @ reward / weight.sum()
        self_normalised = mean_interval(ratio + weight * (reward - ratio) / weight.mean())
    else:
        self_normalised = Interval(np.nan, -np.inf, np.inf)
    direct, predicted = _predictions(log, chances, contexts)
    robust = direct + weight * (reward - predicted)  # Dudik, Langford and Li 2011

    effective, unseen = _effective(weight), 1 - chances.sum(axis=1).mean()
    events = _effective(weight * (reward != np.median(reward)))
    problems = []
    if unseen > MOST_UNSEEN:
        problems.append(f"{unseen:.0%} of the policy's choices are arms that the log never shows.")
    elif abs(mean_weight.mean - 1) > 0.05 and not mean_weight.low <= 1 <= mean_weight.high:
        problems.append(
            f"The weights average {mean_weight.mean:.3g}, not 1. Either the logging policy never "
            "took some choices where this one would, or its propensities are wrong."
        )
    if effective < FEWEST_ROWS:
        problems.append(f"It is worth only {effective:.0f} rows here; {FEWEST_ROWS} are needed.")
    elif events < FEWEST_EVENTS:
        problems.append(
            f"Only about {events:.0f} of the rows that count have a reward other than the usual "
            f"one, too few for these intervals; {FEWEST_EVENTS} are needed."
        )
    intervals = mean_interval(weight * reward), self_normalised, mean_interval(robust)
    return Estimates(
        *intervals, mean_interval(reward), len(rows), len(log.arms), effective, problems
    )


def _effective(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def _folds(log: Log) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(log.reward)) % FOLDS


def _predictions(log: Log, chances: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """[2, rows]: the reward of the policy's choice, and of the logged one, by a ridge regression
    for each arm that never sees the row that it predicts."""
    scaled = (contexts - contexts.mean(axis=0)) / np.maximum(contexts.std(axis=0), 1e-12)
    x, fold = np.column_stack([np.ones(len(scaled)), scaled]), _folds(log)
    order, ends = np.argsort(log.action), np.bincount(log.action).cumsum()[:-1]
    by_arm = list(zip(*(np.split(a[order], ends) for a in (x, log.reward, fold)), strict=True))
    predicted, prior = np.zeros((2, len(x))), 10 * np.eye(x.shape[1])
    for held_out in range(FOLDS if len(x) > 1 else 0):
        usual, slopes = log.reward[fold != held_out].mean(), []
        for own, reward, folds in by_arm:
            kept = own.T * (folds != held_out)
            slopes.append(np.linalg.solve(kept @ own + prior, kept @ (reward - usual)))
        rows = np.flatnonzero(fold == held_out)
        each = usual + x[rows] @ np.transpose(slopes)
        predicted[0, rows] = np.vecdot(chances[rows], each)
        predicted[1, rows] = each[np.arange(len(rows)), log.action[rows]]
    return predicted


def policy_chances(log: Log, policy: Any, arms: int | None) -> np.ndarray:
    """[rows, logged arms] for "uniform", "arm:NAME", "column:NAME", a Bandit, or {arm: chance}."""
    shape = len(log.reward), len(log.arms)
    require_memory(32 * shape[0] * shape[1], "A number for each row and arm", "number of rows")
    if isinstance(policy, Bandit):
        return _onto_logged(log, policy.arms, _bandit_chances(log, policy))
    if policy == "uniform":
        if arms is not None and arms < shape[1]:
            raise PlayoutError(f"The log shows {shape[1]} arms, which is more than {arms}.")
        return np.broadcast_to(1 / (arms or shape[1]), shape)
    if isinstance(policy, dict):
        chances = np.array(list(policy.values()), float)
        if not (len(chances) and chances.min() >= 0 and abs(chances.sum() - 1) < 1e-6):
            raise PlayoutError("The policy's chances must be at least 0 and sum to 1.")
        return _onto_logged(log, list(policy), chances[None])
    kind, _, name = policy.partition(":")
    if kind == "arm":
        return _onto_logged(log, [name], np.ones((1, 1)))
    names, (codes,) = log.table.names(name)
    return 1.0 * (indices(names, log.arms, None)[codes, None] == np.arange(shape[1]))


def _onto_logged(log: Log, arms: list[Any], chances: np.ndarray) -> np.ndarray:
    place = indices(log.arms, arms, None)
    return np.broadcast_to(chances[:, place] * (place >= 0), (len(log.reward), len(log.arms)))


def _bandit_chances(log: Log, bandit: Bandit) -> np.ndarray:
    """A bandit must not be judged on rewards that it was fitted to, so each fifth of such rows is
    given to one that is fitted to the rest."""
    contexts, taught = log.contexts(bandit.features), log.rows_that_taught(bandit)
    if taught and bandit.updates != taught:
        raise PlayoutError(
            f"This bandit was fitted to the log's first {taught:,} rows and has learned more "
            "since, so those rows cannot judge it. Use a log without them."
        )
    fold = np.where(np.arange(len(contexts)) < taught, _folds(log), -1)
    chances = np.zeros((len(fold), len(bandit.arms)))
    for held_out in np.unique(fold).tolist():
        judged, mask, rows = bandit, None, fold == held_out
        if held_out >= 0:
            kind, settings = bandit.strategy.name, bandit.strategy.settings
            judged = Bandit(kind, bandit.arms, features=bandit.features, seed=held_out, **settings)
            log.teach(judged, (fold >= 0) & ~rows)
            # It would try an arm that only the held-out rows show, which the real one has tried.
            mask = {arm for arm, count in judged.counts.items() if count} or None
        if bandit.features:
            chances[rows] = judged.probabilities_in(contexts[rows], mask, ROW_DRAWS)
        else:
            chances[rows] = judged.probabilities(mask=mask, draws=20_000)
    return chances
