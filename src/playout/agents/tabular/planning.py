"""Planning with a learned model: Dyna-Q, Dyna-Q+ and prioritised sweeping (chapter 8).

The model counts outcomes, where the book keeps only the last, so it is right when they are random.
"""

import math

import numpy as np

from playout.agents.tabular import state as s
from playout.agents.tabular.parts import best
from playout.agents.tabular.state import Knobs, Model, Tables
from playout.exact.kernels import below, inlined, kernel

FADING = 1e-3  # a step


@kernel
def plan(
    k: Knobs, t: Tables, model: Model, state: int, action: int, reward: float, after: int
) -> None:
    """Takes in one real step, whose `after` is -1 if it was terminal, then makes imagined ones."""
    actions = t.q.shape[1]
    pair = state * actions + action
    if after >= 0:
        _spread(k, t, model, after)
    _record(k, t, model, pair, reward, after)
    if k.rule == s.SWEEPING:
        _queue(k, t, model, pair)
    elif not k.learning_rate:  # with no step size given, the model serves the real step too
        t.q[state, action] += _error(k, t, model, pair)
    _spread(k, t, model, state)
    for _ in range(k.planning_steps):
        if k.rule != s.SWEEPING:
            pair = model.known[below(t.rng, model.sizes[s.KNOWN])]
        elif model.queue[1] > 0:
            pair = _pop(model.queue)
        else:
            break
        state, action = divmod(pair, actions)
        t.q[state, action] += (k.learning_rate or 1.0) * _error(k, t, model, pair)
        _spread(k, t, model, state)


@inlined
def _spread(k: Knobs, t: Tables, model: Model, state: int) -> None:
    """Tells the pairs that lead to a state of any change in its value, so that none of them ever
    has to sum over its successors (van Seijen and Sutton 2013)."""
    value = best(t.q, t.legal, state)
    change, link = value - model.values[state], model.first_in[state]
    model.values[state] = value
    while link and change:
        model.pairs[model.links[link, s.PAIR], s.AHEAD] += model.weights[link] * change
        if k.rule == s.SWEEPING:
            _queue(k, t, model, model.links[link, s.PAIR])
        link = model.links[link, s.NEXT_IN]


@inlined
def _error(k: Knobs, t: Tables, model: Model, pair: int) -> float:
    """The expected update's. Dyna-Q+ adds a bonus that grows while a pair goes untried."""
    state, action = divmod(pair, t.q.shape[1])
    weight = model.pairs[pair, s.WEIGHT]
    # One that was never tried is imagined to stay put for nothing.
    ahead = model.pairs[pair, s.AHEAD] / weight if weight else model.values[state]
    bonus = k.bonus * math.sqrt(model.sizes[s.TIME] - model.pairs[pair, s.TRIED])
    return model.pairs[pair, s.REWARD] + bonus + k.gamma * ahead - t.q[state, action]


@inlined
def _record(k: Knobs, t: Tables, model: Model, pair: int, reward: float, after: int) -> None:
    facts, sizes, actions = model.pairs[pair], model.sizes, t.q.shape[1]
    sizes[s.TIME] += 1
    if not facts[s.WEIGHT]:
        first, fresh = pair - pair % actions, True
        for other in range(first, first + actions):
            fresh &= model.pairs[other, s.WEIGHT] == 0
        for other in range(first, first + actions):
            imagined = fresh and t.legal[first // actions, other - first]
            if (imagined if k.rule == s.DYNA_Q_PLUS else other == pair) and sizes[s.KNOWN] < len(
                model.known
            ):
                model.known[sizes[s.KNOWN]] = other
                sizes[s.KNOWN] += 1
    # Dyna-Q+ is for a world that changes, so its evidence also fades while a pair goes untried.
    kept = math.exp(-FADING * (sizes[s.TIME] - facts[s.TRIED])) if k.bonus else 1.0
    facts[s.WEIGHT], facts[s.TRIED] = kept * facts[s.WEIGHT] + 1, sizes[s.TIME]
    facts[s.REWARD] += (reward - facts[s.REWARD]) / facts[s.WEIGHT]
    facts[s.AHEAD] = kept * facts[s.AHEAD] + (model.values[after] if after >= 0 else 0.0)
    link, found = model.first_out[pair], after < 0
    while link:
        same = model.links[link, s.SUCCESSOR] == after
        model.weights[link], found = kept * model.weights[link] + same, found or same
        link = model.links[link, s.NEXT_OUT]
    if not found:
        link = sizes[s.LINKS] = sizes[s.LINKS] + 1
        model.links[link, s.PAIR], model.links[link, s.SUCCESSOR] = pair, after
        model.links[link, s.NEXT_OUT], model.first_out[pair] = model.first_out[pair], link
        model.links[link, s.NEXT_IN], model.first_in[after] = model.first_in[after], link
        model.weights[link] = 1


@inlined
def _queue(k: Knobs, t: Tables, model: Model, pair: int) -> None:
    error = abs(_error(k, t, model, pair))
    _prioritise(model.queue, pair, error if error > k.threshold else 0.0)


@inlined
def _prioritise(queue: np.ndarray, pair: int, priority: float) -> None:
    node = len(queue) // 2 + pair
    while node and queue[node] != priority:
        queue[node] = priority
        priority, node = max(priority, queue[node ^ 1]), node // 2


@inlined
def _pop(queue: np.ndarray) -> int:
    node, leaves = 1, len(queue) // 2
    while node < leaves:
        node = 2 * node + (queue[2 * node + 1] > queue[2 * node])
    _prioritise(queue, node - leaves, 0.0)
    return node - leaves
