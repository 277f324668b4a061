"""The exact worth of learned policies, beside the optimum."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph

from playout.errors import PlayoutError
from playout.exact.mdp import MDP
from playout.exact.planning import SolveSettings, following, solve
from playout.runs.job import Exact


def judge(
    mdp: MDP, gamma: float, policies: Sequence[np.ndarray], predictions: Sequence[np.ndarray] = ()
) -> Exact:
    """`policies` are chances [states, actions]; `predictions`, what each thinks of the states."""
    solved = [_values(mdp, gamma, chances) for chances in policies]
    starts = mdp.starts > 0
    each = np.array([values[starts] @ mdp.starts[starts] for values in solved])
    finite = each[np.isfinite(each)]
    value = float(finite.mean()) if finite.size else math.nan
    try:
        optimum = float(solve(mdp, SolveSettings(gamma)).values @ mdp.starts)
    except PlayoutError:  # undiscounted, and it diverges
        optimum = math.nan
    errors = [
        abs(guess - truth)[np.isfinite(truth) & ~mdp.terminal].max(initial=0)
        for guess, truth in zip(predictions, solved, strict=False)
    ]
    error = float(np.mean(errors)) if errors else None
    return Exact(gamma, value, optimum, max(optimum - value, 0.0), len(each) - len(finite), error)


def _values(mdp: MDP, gamma: float, chances: np.ndarray) -> np.ndarray:
    """NaN in the states that the policy never reaches, and everywhere if its values diverge."""
    chances = chances * mdp.legal
    chances = chances / np.where(mdp.terminal, 1, chances.sum(axis=1))[:, None]
    moves = following(mdp, chances).transitions.tocoo()
    moves.resize(len(chances), len(chances))
    moves.row = np.flatnonzero(chances.any(axis=1))[moves.row]
    origins = np.flatnonzero(mdp.starts)
    reached = np.isfinite(
        csgraph.dijkstra(moves.tocsr(), indices=origins, min_only=True, unweighted=True)
    )
    try:
        values = solve(following(mdp, chances * reached[:, None]), SolveSettings(gamma)).values
    except PlayoutError:
        return np.full(len(chances), np.nan)
    return np.where(reached, values, np.nan)
