"""Discounted problems. Every method alternates a Bellman backup with a way of hurrying it on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from playout.exact.bellman import EPSILON, Bellman, Change
from playout.exact.sweeps import Rows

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
        method = "modified-policy-iteration"
        if bellman.banded or bellman.has_exits:
            method = "policy-iteration" if bellman.banded else "gauss-seidel"
    reach = gamma / (1 - gamma)
    hurry = Hurry(bellman, span_wanted=tolerance / max(reach, 1))
    values = np.zeros(bellman.count)
    for iteration in range(1, max_iterations + 1):
        values, change = bellman.backup(values)
        floor = change.rounding / (1 - gamma)
        bound = reach * (change.high - change.low) / 2 + floor
        stuck = method == "policy-iteration" and not change.choices
        finished = bound <= max(tolerance, 2 * floor) or stuck or not np.isfinite(bound)
        if finished or iteration == max_iterations:
            break
        if automatic and hurry.sweeps > PATIENCE:
            method = "policy-iteration"
        values = hurry.by(method)(values, change)

    unshifted = reach * max(change.high, -change.low) + floor
    if unshifted <= tolerance:  # leaves exact values, such as a goal's 0, as they are
        return Answer(values, unshifted, iteration, method)
    values += np.where(bellman.mdp.terminal, 0, reach * (change.high + change.low) / 2)
    return Answer(values, bound + EPSILON * abs(values).max(), iteration, method, not finished)


class Hurry:
    def __init__(self, bellman: Bellman, span_wanted: float) -> None:
        self.bellman, self.span_wanted = bellman, span_wanted
        self.sweeps, self.allowance = 0, 4
        self.chosen: Rows | None = None
        self.order: np.ndarray | None = None

    def by(self, method: str) -> Callable[[np.ndarray, Change], np.ndarray]:
        return getattr(self, method.replace("-", "_"))

    def value_iteration(self, values: np.ndarray, change: Change) -> np.ndarray:
        return values

    def policy_iteration(self, values: np.ndarray, change: Change) -> np.ndarray:
        chosen = self.bellman.chosen()
        return self.bellman.solver(chosen)(chosen.reward)

    def modified_policy_iteration(self, values: np.ndarray, change: Change) -> np.ndarray:
        """Evaluates a policy more finely, the less it is still changing."""
        if change.choices or self.chosen is None:
            self.chosen = self.bellman.chosen()
        unsettled = change.choices / self.bellman.count
        span = max(
            (change.high - change.low) * min(0.1, unsettled), self.span_wanted, change.rounding
        )
        values, taken = self.bellman.follow(self.chosen, values, self.allowance, span)
        self.sweeps += taken + 1
        self.allowance += self.allowance // 2 * (taken == self.allowance)
        return values

    def gauss_seidel(self, values: np.ndarray, change: Change) -> np.ndarray:
        """Starts from below and visits the best states first, so news spreads back from a goal."""
        bellman = self.bellman
        if self.order is None:
            worst = min(0, bellman.mdp.rewards.min()) / (1 - bellman.gamma)
            values = np.where(bellman.mdp.terminal, 0, worst)
            self.order = np.arange(bellman.count)
            for order in (self.order, self.order[::-1].copy()) * 2:
                bellman.settle(order, values)
        self.order = np.argsort(-values)
        for _ in range(self.allowance):
            self.sweeps += 1
            if bellman.settle(self.order, values) <= max(self.span_wanted, change.rounding):
                break
        self.allowance += self.allowance // 2
        return values
