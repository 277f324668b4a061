"""`solve`: the best policy for an MDP, or the value of a given one, with an error bound."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from playout.errors import PlayoutError
from playout.exact import discounted
from playout.exact.bellman import Bellman
from playout.exact.mdp import MDP, SUM_TOLERANCE, compact
from playout.runs.settings import setting
from playout.runs.text import columns_text

METHODS = (
    "auto",
    "value-iteration",
    "policy-iteration",
    "modified-policy-iteration",
    "gauss-seidel",
)
TOLERANCE = 1e-6
MAX_PLAN_ENTRIES = 10**9
STATES_SHOWN = 50


@dataclass(frozen=True)
class SolveSettings:
    gamma: float | None = setting(None, "discount (0.99, or 1 with a horizon)", low=0, high=1)
    method: str = setting("auto", "how to solve", choices=METHODS)
    tolerance: float | None = setting(None, "on every value (1e-6, if floats allow)", positive=True)
    horizon: int | None = setting(None, "plan for this many steps", low=1, high=10**7)
    max_iterations: int = setting(1_000_000, "give up after this many backups", low=1)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    mdp: MDP
    gamma: float
    values: np.ndarray  # [states]
    policy: np.ndarray  # [states]: an index into mdp.actions, or -1 in a terminal state
    error_bound: float  # no value is further than this from the truth
    converged: bool
    method: str
    iterations: int
    plan: np.ndarray | None = None  # [horizon, states]: the policy at each step; `policy` is first

    @property
    def start_value(self) -> float | None:
        return None if self.mdp.start is None else float(self.mdp.start @ self.values)

    @property
    def action_values(self) -> np.ndarray:
        """[states, actions]: of taking an action and then having `values`; -inf where illegal."""
        mdp, worth = self.mdp, np.full(self.mdp.legal.shape, -np.inf)
        worth[mdp.legal] = mdp.rewards + self.gamma * (mdp.transitions @ self.values)
        return worth

    def named(self, policy: np.ndarray) -> list[Any]:
        names = [*self.mdp.actions, None]
        return [names[action] for action in policy.tolist()]

    def to_json(self) -> dict[str, Any]:
        states = list(map(str, self.mdp.states))
        plan = () if self.plan is None else self.plan
        facts = ("error_bound", "converged", "method", "iterations", "gamma", "start_value")
        return {
            "values": dict(zip(states, self.values.tolist(), strict=True)),
            "policy": dict(zip(states, self.named(self.policy), strict=True)),
            **{name: getattr(self, name) for name in facts},
            "plan": [dict(zip(states, self.named(one), strict=True)) for one in plan] or None,
            "notes": list(self.mdp.notes),
        }

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """State, value and action; with a horizon, also the action at each later step."""
        from playout.runs.tables import write_csv

        later = () if self.plan is None else self.plan[1:]
        columns = {
            "state": self.mdp.states,
            "value": self.values,
            "action": self.named(self.policy),
        }
        write_csv(
            path, columns | {f"action_{t}": self.named(one) for t, one in enumerate(later, 2)}
        )

    def __str__(self) -> str:
        mdp, shown = self.mdp, slice(STATES_SHOWN)
        digits = int(np.clip(-np.log10(max(self.error_bound, 1e-9)), 0, 6))
        values = [f"{value:z,.{digits}f}" for value in self.values[shown]]
        rows = zip(mdp.states[shown], values, self.named(self.policy[shown]), strict=True)
        lines = [columns_text(["state", "value", "action"], list(rows), right=[1])]
        if len(mdp.states) > STATES_SHOWN:
            lines.append(
                f"... and {len(mdp.states) - STATES_SHOWN:,} more; save them all with --out."
            )
        if self.plan is not None:
            lines.append(f"These are the first of {len(self.plan):,} steps; --out saves them all.")
        if self.start_value is not None:
            lines.append(f"Value at the start: {self.start_value:z,.{digits}f}")
        verdict = "Every value is" if self.converged else "It did NOT converge. Values are only"
        how = f"gamma {self.gamma:g}, {self.method}, {self.iterations:,} iterations"
        return "\n".join([*lines, f"{verdict} within {self.error_bound:.2g} ({how}).", *mdp.notes])

    __repr__ = __str__


def solve(mdp: MDP, settings: SolveSettings, policy: Any = None) -> Solution:
    gamma = settings.gamma if settings.gamma is not None else 1.0 if settings.horizon else 0.99
    if policy is not None:
        chances = policy_chances(policy, mdp.legal, mdp.states, mdp.actions)
        solution = solve(following(mdp, chances), settings)
        likeliest = np.where(mdp.terminal, -1, chances.argmax(axis=1))
        return dataclasses.replace(solution, mdp=mdp, policy=likeliest, plan=None)

    bellman, tolerance, plan = Bellman(mdp, gamma), settings.tolerance or TOLERANCE, None
    if settings.horizon:
        answer, plan = _backwards(bellman, settings.horizon)
    elif gamma < 1:
        answer = discounted.solve(bellman, settings.method, tolerance, settings.max_iterations)
    else:
        from playout.exact import episodic  # loads SciPy's graph algorithms

        answer = episodic.solve(bellman, settings.method, settings.max_iterations)
    if not np.isfinite(answer.values).all():
        raise PlayoutError("The values overflow float64. Use smaller units for the rewards.")
    # Unless a tolerance was asked for, being as close as floats allow is enough.
    converged = answer.error_bound <= tolerance or not (answer.exhausted or settings.tolerance)
    return Solution(
        mdp, gamma, answer.values, _actions(bellman), float(answer.error_bound), bool(converged),
        answer.method, answer.iterations, plan,
    )  # fmt: skip


def _actions(bellman: Bellman) -> np.ndarray:
    return np.where(bellman.policy < 0, -1, bellman.mdp.pair_action[bellman.policy])


def _backwards(bellman: Bellman, horizon: int) -> tuple[discounted.Answer, np.ndarray]:
    if horizon * bellman.count > MAX_PLAN_ENTRIES:
        raise PlayoutError(f"horizon times states is past the limit of {MAX_PLAN_ENTRIES:,}.")
    values, bound = np.zeros(bellman.count), 0.0
    plan = np.empty((horizon, bellman.count), np.min_scalar_type(-len(bellman.mdp.actions)))
    for step in reversed(range(horizon)):
        values, change = bellman.backup(values)
        plan[step], bound = _actions(bellman), bellman.gamma * bound + change.rounding
    return discounted.Answer(values, bound, horizon, "backward-induction"), plan


def policy_chances(policy: Any, legal: np.ndarray, states: Any, actions: Any) -> np.ndarray:
    """[states, actions] from that, "random", each state's action, a dict of names, or a file."""
    terminal = ~legal.any(axis=1)
    if isinstance(policy, str) and policy == "random":
        return legal / np.maximum(legal.sum(axis=1, keepdims=True), 1)
    if isinstance(policy, Mapping):
        policy = {"state": list(map(str, policy)), "action": list(policy.values())}
    if isinstance(policy, str | os.PathLike | Mapping) or hasattr(policy, "columns"):
        from playout.exact.listings import read_policy

        policy = read_policy(policy, states, actions)
    chances = np.asarray(policy)
    if chances.shape == (len(legal),):
        chances = chances[:, None] == np.arange(legal.shape[1])
    if chances.shape != legal.shape:
        raise PlayoutError(
            f"A policy must be {legal.shape} or {legal.shape[:1]}, not {chances.shape}."
        )
    chances = np.where(legal, chances, 0.0)
    sums = chances.sum(axis=1)
    sound = terminal | ((abs(sums - 1) <= SUM_TOLERANCE) & (chances >= 0).all(axis=1))
    for state in np.flatnonzero(~sound)[:1].tolist():
        raise PlayoutError(
            f"In state {states[state]!r}, the policy's chances of legal actions must be at "
            f"least 0 and sum to 1; they sum to {sums[state]:g}."
        )
    return chances / np.where(terminal, 1, sums)[:, None]


def following(mdp: MDP, chances: np.ndarray) -> MDP:
    """The MDP whose only action is to follow the policy. A state with no chances is terminal."""
    live, state = np.asarray(chances.any(axis=1)), mdp.pair_state
    entries = chances[state, mdp.pair_action], (state, np.arange(len(state)))
    mix = sparse.csr_array(entries, shape=(len(live), len(state)))[live]
    mix.eliminate_zeros()
    first_pair, only = np.append(0, live.cumsum()), np.zeros(live.sum(), np.int32)
    moves = compact(mix @ mdp.transitions)
    return MDP(
        mdp.states, ["policy"], first_pair, only, moves, mix @ mdp.rewards, mdp.can_end, mdp.start
    )
