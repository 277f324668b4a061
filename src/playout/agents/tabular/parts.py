"""What the update rules share: choosing, valuing a state, and moving a value towards a target."""

import numpy as np

from playout.agents.tabular.state import DOUBLE_Q, MONTE_CARLO, TD_LAMBDA, Knobs, Tables
from playout.exact.kernels import below, inlined, uniform

PATIENCE, FLOOR = 10.0, 0.1  # visits over which the default step size halves; its first floor


@inlined
def best(q: np.ndarray, legal: np.ndarray, state: int) -> float:
    """The greatest value of a legal action; 0 if there is none."""
    top = -np.inf
    for action in range(q.shape[1]):
        top = max(top, q[state, action] if legal[state, action] else -np.inf)
    return top if top > -np.inf else 0.0


@inlined
def greedy(q: np.ndarray, plus: np.ndarray, t: Tables, state: int) -> int:
    """The best legal action under the sum of two tables, which may be one. Ties split evenly."""
    top, chosen, ties = -np.inf, 0, 0
    for action in range(q.shape[1]):
        value = q[state, action] + plus[state, action] if t.legal[state, action] else -np.inf
        if value == top and value > -np.inf:
            ties += 1
            chosen = action if below(t.rng, ties) == 0 else chosen
        else:
            top, chosen, ties = (value, action, 1) if value > top else (top, chosen, ties)
    return chosen


@inlined
def drawn(chances: np.ndarray, legal: np.ndarray, state: int, rng: np.ndarray) -> int:
    """A legal action, in proportion to `chances`."""
    total, chosen = 0.0, 0
    for action in range(chances.shape[1]):
        total += chances[state, action] * legal[state, action]
    left = uniform(rng) * total
    for action in range(chances.shape[1]):
        if legal[state, action] and (chances[state, action] or not total):
            chosen = action
            left -= chances[state, action]
            if left < 0:
                break
    return chosen


@inlined
def choose(k: Knobs, t: Tables, state: int) -> int:
    if k.rule <= TD_LAMBDA:
        return drawn(t.behaviour, t.legal, state, t.rng)
    if uniform(t.rng) < k.epsilon:
        action = below(t.rng, t.legal.shape[1])
        return action if t.legal[state, action] else drawn(t.legal, t.legal, state, t.rng)
    return greedy(t.q, t.other if k.rule == DOUBLE_Q else t.q, t, state)


@inlined
def expected(k: Knobs, t: Tables, state: int) -> float:
    """A state's value under the epsilon-greedy policy."""
    total = count = 0.0
    for action in range(t.q.shape[1]):
        total += t.q[state, action] * t.legal[state, action]
        count += t.legal[state, action]
    return (1 - k.epsilon) * best(t.q, t.legal, state) + k.epsilon * total / max(count, 1)


@inlined
def step_size(k: Knobs, visits: float) -> float:
    """By default large for a new pair, and never below a floor that cools over the run. Plain
    1 / n would never forget the targets of early, worse guesses and policies."""
    if k.learning_rate:
        return k.learning_rate
    if k.rule == MONTE_CARLO:  # whole returns are too noisy for a floor, so it is patient instead
        patience = PATIENCE / 2 + 20 * PATIENCE * k.cooling
        return patience / (patience + visits - 1)
    return max(PATIENCE / (PATIENCE + visits - 1), FLOOR * k.cooling)


@inlined
def nudge(k: Knobs, t: Tables, q: np.ndarray, state: int, action: int, target: float) -> None:
    t.visits[state, action] += 1
    q[state, action] += step_size(k, t.visits[state, action]) * (target - q[state, action])
