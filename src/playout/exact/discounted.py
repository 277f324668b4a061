"""Discounted problems. Every method alternates a Bellman backup with a way of hurrying it on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from playout.exact import sweeps
from playout.exact.bellman import EPSILON, Bellman, Change

SMALL = 500  # states, for which an exact solve costs next to nothing
CRAWLING = 0.9  # a sweep that leaves more than this of the change is worth improving on
FEW_ACTIONS = 16  # with more, backups cost so much that extra ones in place do not pay
PATIENCE = 20_000  # sweeps, after which the default method solves policies exactly


class Answer(NamedTuple):
    values: np.ndarray
    error_bound: float
    iterations: int
    method: str
    exhausted: bool = False  # it ran out of iterations


def solve(bellman: Bellman, method: str, tolerance: float, max_iterations: int) -> Answer:
    """MacQueen's bounds (1966): after a backup that changed values by between `low` and `high`,
    the optimum lies between them plus gamma / (1 - gamma) times each."""
    gamma, automatic = bellman.gamma, method == "auto"
    if automatic:
        method = "policy-iteration" if bellman.count <= SMALL else "modified-policy-iteration"
    reach = gamma / (1 - gamma)
    hurry = Hurry(bellman, span_wanted=tolerance / max(reach, 1))
    values = np.zeros(bellman.count)
    for iteration in range(1, max_iterations + 1):
        values, change = bellman.backup(values)
        floor = change.rounding / (1 - gamma)
        bound = reach * (change.high - change.low) / 2 + floor
        only_ties = not change.choices or change.high - change.low <= 100 * change.rounding
        stuck = method == "policy-iteration" and only_ties
        finished = bound <= max(tolerance, 2 * floor) or stuck or not np.isfinite(bound)
        if finished or iteration == max_iterations:
            break
        if automatic and method != "policy-iteration":
            method = hurry.best_next(method, change)
        values = hurry.by(method)(values, change)

    unshifted = reach * max(change.high, -change.low) + floor
    if unshifted <= tolerance:  # leaves exact values, such as a goal's 0, as they are
        return Answer(values, unshifted, iteration, method)
    values += np.where(bellman.mdp.terminal, 0, reach * (change.high + change.low) / 2)
    return Answer(values, bound + EPSILON * abs(values).max(), iteration, method, not finished)


class Hurry:
    def __init__(self, bellman: Bellman, span_wanted: float) -> None:
        self.bellman, self.span_wanted = bellman, span_wanted
        self.sweeps, self.allowance = 0, max(4, int(bellman.backup_sweeps))
        self.shrink = 0.0  # of the change, in the last plain sweep
        self.rounds_in_place = 0

    def best_next(self, method: str, change: Change) -> str:
        """Plain sweeps are best on a problem that mixes fast, which only trying shows."""
        bellman = self.bellman
        if self.sweeps > min(2 * bellman.band_sweeps, PATIENCE):
            return "policy-iteration"
        if self.shrink <= CRAWLING or self.sweeps < 10:
            return method
        if bellman.backup_sweeps <= FEW_ACTIONS:
            return "gauss-seidel"
        settled = change.choices < bellman.count / 50
        left = self.shrink**bellman.band_sweeps * (change.high - change.low)
        return "policy-iteration" if settled and left > self.span_wanted else method

    def by(self, method: str) -> Callable[[np.ndarray, Change], np.ndarray]:
        return getattr(self, method.replace("-", "_"))

    def value_iteration(self, values: np.ndarray, change: Change) -> np.ndarray:
        return values

    def policy_iteration(self, values: np.ndarray, change: Change) -> np.ndarray:
        chosen = self.bellman.chosen()
        return self.bellman.solver(chosen)(chosen.reward)

    def modified_policy_iteration(self, values: np.ndarray, change: Change) -> np.ndarray:
        """Evaluates a policy more finely, the less it is still changing."""
        unsettled = change.choices / self.bellman.count
        span = max(
            (change.high - change.low) * min(0.1, unsettled), self.span_wanted, change.rounding
        )
        values, spans = self.bellman.follow(self.bellman.chosen(), values, self.allowance, span)
        self.sweeps += len(spans) + 1
        self.shrink = min(1.0, (spans[-1] / (spans[0] or 1)) ** (1 / max(len(spans) - 1, 1)))
        self.shrink *= len(spans) > 1
        self.allowance += self.allowance // 2 * (len(spans) == self.allowance)
        return values

    def gauss_seidel(self, values: np.ndarray, change: Change) -> np.ndarray:
        """Sweeps in place, with states sorted by value, so that news outruns the transitions."""
        bellman, gamma, states = self.bellman, self.bellman.gamma, np.arange(self.bellman.count)
        if not self.rounds_in_place:  # from below, any way to a goal shows up as a gain at once
            values += np.where(bellman.mdp.terminal, 0, change.low * gamma / (1 - gamma))
        self.rounds_in_place += 1
        if change.choices > bellman.count / 100:
            for order in (states, states[::-1].copy()):
                bellman.settle(order, values)
        order, rank = np.argsort(-values), np.empty(bellman.count, np.uint32)
        rank[order] = states
        chosen, ranked = bellman.chosen(order), [values[order]]
        backwards = sweeps.fold(chosen, rank, gamma) < 0
        for times in (min(10 * self.rounds_in_place, 100), 1, 1):
            ranked.append(ranked[-1].copy())
            sweeps.relax(chosen, ranked[-1], times, backwards)
            self.sweeps += times + 3
        # Where what is left shrinks by one ratio, skip to the sum of that series (Lyusternik).
        first, second = np.diff(ranked[1:], axis=0)
        ratio = np.sum(first * second) / (np.sum(first * first) or 1)
        if (
            0 < ratio < 1
            and abs(second - ratio * first).max() <= (1 - ratio) * abs(second).max() / 2
        ):
            ranked[-1] += ratio / (1 - ratio) * second
        return ranked[-1][rank]
