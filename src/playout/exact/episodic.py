"""Undiscounted problems, where values are finite only if episodes can end or rest for nothing."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from playout.errors import PlayoutError
from playout.exact import discounted
from playout.exact.bellman import EPSILON, Bellman
from playout.exact.discounted import Answer
from playout.exact.mdp import MDP
from playout.exact.sweeps import Rows

SWEEPS = 50  # between exact evaluations, in every method but policy iteration
LONG_WAIT, HOPELESS_WAIT = 1e5, 1e12  # expected steps
VAGUE = 1e-4  # a bound that is this share of the values has not converged
ADVICE = "Use a gamma below 1, or a horizon."


class Diverges(PlayoutError):  # noqa: N818
    pass


def solve(bellman: Bellman, method: str, max_iterations: int) -> Answer:
    """Policy iteration from a policy that ends (Bertsekas and Tsitsiklis 1991).

    Only a clear gain changes a choice, so a policy that no longer ends must earn without limit.
    With no discount to lean on, the bound is the error of a step times the expected steps.
    """
    mdp, policy = bellman.mdp, bellman.policy
    rest = _resting_pairs(mdp)
    ended = mdp.terminal | (rest >= 0)
    policy[:] = _towards_an_end(mdp, np.arange(len(mdp.rewards)), ended)
    if _longest_wait(bellman)[0] > LONG_WAIT:  # it ends, but too slowly for floats to value it
        policy[:] = _quickest_to_an_end(mdp, ended)
    for iteration in range(1, max_iterations + 1):  # noqa: B007
        steps, chosen, evaluate = _longest_wait(bellman)
        if steps > HOPELESS_WAIT:
            raise Diverges(f"Episodes last too long for float64 to add up their rewards. {ADVICE}")
        values = evaluate(chosen.reward)
        residual = abs(chosen.reward + bellman.matrix(chosen) @ values - values).max()
        better, change = bellman.backup(values, greedy := policy.copy())
        noise = 2 * (residual + change.rounding) * steps
        gains = better > values + noise
        if not gains.any():
            break
        policy[gains] = greedy[gains]
        if method != "policy-iteration":
            raised, order = np.where(gains, better, values), np.argsort(-values)
            for _ in range(SWEEPS):
                if bellman.settle(order, raised, noise) <= noise:
                    break
        _towards_an_end(mdp, policy[policy >= 0], policy < 0, earning=True)
    policy[policy < 0] = rest[policy < 0]
    bound = np.inf if gains.any() else (residual + change.rounding + max(change.high, 0)) * steps
    name = "policy-iteration" if method == "policy-iteration" else "policy-iteration with sweeps"
    vague = bound > VAGUE * max(abs(values).max(), bellman.largest_reward)
    return Answer(values, bound, iteration, name, exhausted=bool(vague))


def _longest_wait(bellman: Bellman) -> tuple[float, Rows, Callable[[np.ndarray], np.ndarray]]:
    """The policy's most expected steps from any state, then its rows and their solver."""
    chosen = bellman.chosen()
    evaluate = bellman.solver(chosen)
    try:
        steps = evaluate(1.0 * (bellman.policy >= 0))
    except RuntimeError:  # singular
        return np.inf, chosen, evaluate
    return (steps.max() + 1 if steps.min() > -0.5 else np.inf), chosen, evaluate


def _quickest_to_an_end(mdp: MDP, ended: np.ndarray) -> np.ndarray:
    clock = Bellman(dataclasses.replace(mdp, rewards=ended[mdp.pair_state] - 1.0), 1 - 1e-8)
    discounted.solve(clock, "policy-iteration", 1.0, 10_000)
    return np.where(ended, -1, clock.policy)


def _resting_pairs(mdp: MDP) -> np.ndarray:
    """For each state, a pair after which it can collect exactly 0 for ever, or -1."""
    state, idle = mdp.pair_state, mdp.rewards == 0
    left = np.bincount(state[idle], minlength=len(mdp.states))
    restless = np.flatnonzero((left == 0) & ~mdp.terminal)
    arrivals = sparse.csr_array((mdp.transitions > 0).T) if idle.any() else None
    while arrivals is not None and restless.size:
        spoilt = np.unique(arrivals[restless].indices)
        spoilt = spoilt[idle[spoilt]]
        idle[spoilt] = False
        np.subtract.at(left, state[spoilt], 1)
        restless = np.unique(state[spoilt][left[state[spoilt]] == 0])
    rest = np.full(len(mdp.states), -1)
    rest[state[idle]] = np.flatnonzero(idle)
    return rest


def _towards_an_end(
    mdp: MDP, pairs: np.ndarray, ended: np.ndarray, earning: bool = False
) -> np.ndarray:
    """For each state, the one of `pairs` that is likeliest to lead nearer to an end."""
    count, state = len(ended), mdp.pair_state[pairs]
    moves = mdp.transitions[pairs].tocoo()
    moves.eliminate_zeros()
    ending = 1 - moves.sum(axis=1)
    ending[ending <= (np.bincount(moves.row, minlength=len(pairs)) + 2) * EPSILON] = 0
    exits = np.concatenate([np.flatnonzero(ended), state[ending > 0]])
    sources = np.concatenate([moves.col, np.full(len(exits), count)])
    edges = np.ones(len(sources), bool), (sources, np.concatenate([state[moves.row], exits]))
    backwards = sparse.csr_array(edges, shape=(count + 1, count + 1))
    distance = csgraph.dijkstra(backwards, indices=count, unweighted=True)[:count]
    for lost in np.flatnonzero(np.isinf(distance))[:1].tolist():
        why = "a loop earns reward for ever" if earning else "rewards never stop, and nothing ends"
        raise Diverges(f"The values diverge: from state {mdp.states[lost]!r}, {why}. {ADVICE}")
    nearer = moves.data * (distance[moves.col] < distance[state[moves.row]])
    ranked = np.lexsort((ending + np.bincount(moves.row, nearer, len(pairs)), state))
    best = ranked[np.diff(state[ranked], append=-1) != 0]
    policy = np.full(count, -1)
    policy[state[best]] = pairs[best]
    return np.where(ended, -1, policy)
