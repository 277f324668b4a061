"""Every strategy, written once for live use, logs and simulation.

`believe` turns what has been seen into two numbers an arm; `draw` and `chances` turn those into a
choice and its probabilities; `learn` takes in a reward.
"""

import math
from typing import NamedTuple

import numpy as np

from playout.exact.kernels import below, gamma, inlined, kernel, normal, uniform

GREEDY, UCB, LINEAR_UCB, SOFTMAX, GRADIENT, EXP3, BETA, GAUSSIAN, LINEAR_THOMPSON = range(9)
# `seen` has these rows, a column for each arm, and a last column for all arms together.
COUNT, MEAN, SQUARES, PREFERENCE = range(4)
UPDATES = PREFERENCE  # in the last column, and never discounted
# `linear` is [arms, 2 * width + 3, width]: X'X, the Cholesky factor L of X'X + ridge, and these:
PRIOR, MOMENT, WEIGHTS = -3, -2, -1  # L^-1 (ridge, 0, 0, ...), X'r, and the regression's weights
MOST_WEIGHT = 10.0  # of a gradient step for an arm that was unlikely when it was chosen


class Knobs(NamedTuple):
    rule: float
    epsilon: float
    half_life: float
    initial: float
    initial_weight: float
    temperature: float
    step_size: float
    exploration: float
    ridge: float
    discount: float
    first_of_ties: float


def blank(arms: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((4, arms + 1)), np.zeros((arms, 2 * width + 3, width))


@inlined
def unpacked(p: np.ndarray) -> Knobs:
    """Settings travel as an array, which Numba receives fastest."""
    return Knobs(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10])


@inlined
def epsilon_now(knobs: Knobs, seen: np.ndarray) -> float:
    return (
        knobs.epsilon / (1 + seen[UPDATES, -1] / knobs.half_life)
        if knobs.half_life
        else knobs.epsilon
    )


@inlined
def _value(knobs: Knobs, count: float, mean: float) -> float:
    if knobs.initial_weight:
        return mean + (knobs.initial - mean) * knobs.initial_weight / (knobs.initial_weight + count)
    return mean if count else knobs.initial


@inlined
def believe(
    knobs: Knobs, seen: np.ndarray, linear: np.ndarray, context: np.ndarray, belief: np.ndarray
) -> None:
    """`belief` is [2, arms]: a score, or a posterior's two parameters. `context` is [2, width]:
    the features, then room to work in."""
    rule, arms = knobs.rule, belief.shape[1]
    if rule <= GREEDY or rule == SOFTMAX:
        for arm in range(arms):
            belief[0, arm] = _value(knobs, seen[COUNT, arm], seen[MEAN, arm])
        return
    if rule == GRADIENT or rule == EXP3:  # noqa: SIM109
        for arm in range(arms):
            belief[0, arm] = seen[PREFERENCE, arm]
        return
    if rule == BETA:  # from a uniform prior
        for arm in range(arms):
            belief[0, arm] = 1 + seen[COUNT, arm] * seen[MEAN, arm]
            belief[1, arm] = 1 + seen[COUNT, arm] * (1 - seen[MEAN, arm])
        return
    variance = seen[SQUARES, -1] / max(seen[COUNT, -1], 1)
    # The textbook's bonuses assume rewards from 0 to 1, for which this scale is always 1.
    bonus = knobs.exploration * max(1.0, 2 * math.sqrt(variance))
    if rule == UCB:  # Auer, Cesa-Bianchi and Fischer (2002)
        doubt = 2 * math.log(max(seen[COUNT, -1], 1))
        for arm in range(arms):
            count = seen[COUNT, arm]
            belief[0, arm] = seen[MEAN, arm] + bonus * math.sqrt(doubt / count) if count else np.inf
    elif rule == GAUSSIAN:  # no arm is surer than all rewards are, or a rare prize would hide
        for arm in range(arms):
            count = seen[COUNT, arm]
            belief[0, arm] = seen[MEAN, arm] if count else np.inf
            spread = math.sqrt(max(seen[SQUARES, arm] / count, variance) / count) if count else 0.0
            belief[1, arm] = knobs.exploration * spread
    else:  # Li et al. (2010); Agrawal and Goyal (2013)
        width = context.shape[1]
        for arm in range(arms):
            mean = doubt = 0.0
            _forward(linear[arm], context[0], context[1])
            for i in range(width):
                # The constant is pulled towards the mean reward, not 0, which may be far away.
                mean += linear[arm, WEIGHTS, i] * context[0, i]
                mean += seen[MEAN, -1] * linear[arm, PRIOR, i] * context[1, i]
                doubt += context[1, i] ** 2
            belief[1, arm] = bonus * math.sqrt(doubt)
            belief[0, arm] = mean + belief[1, arm] * (rule == LINEAR_UCB)
            if not seen[COUNT, arm]:
                belief[0, arm] = np.inf


@inlined
def _best(scores: np.ndarray, first: bool, rng: np.ndarray) -> int:
    """NaN marks a masked arm, and compares as false."""
    top, best, ties = -np.inf, 0, 0
    for arm in range(len(scores)):
        best, top = (arm, scores[arm]) if scores[arm] > top else (best, top)
    for arm in range(len(scores)):
        ties += scores[arm] == top
    if ties > 1 and not first:
        skip = below(rng, ties)
        while skip:
            best += 1
            skip -= scores[best] == top
    return best


@inlined
def _posterior_best(knobs: Knobs, belief: np.ndarray, work: np.ndarray, rng: np.ndarray) -> int:
    for arm in range(len(work)):
        a, b = belief[0, arm], belief[1, arm]
        if knobs.rule == BETA and a == a:
            work[arm] = gamma(rng, a) / gamma(rng, b)  # the odds, which rank as the Beta draw does
        else:
            work[arm] = a + b * normal(rng)
    return _best(work, False, rng)


@inlined
def chances(knobs: Knobs, epsilon: float, belief: np.ndarray, out: np.ndarray) -> None:
    """Of every arm, for the rules that sample no posterior."""
    top, legal, total = -np.inf, 0, 0.0
    for score in belief[0]:
        top, legal = (score if score > top else top), legal + (score == score)
    for arm, score in enumerate(belief[0]):
        if knobs.rule >= SOFTMAX:
            out[arm] = math.exp((score - top) / knobs.temperature) if score == score else 0.0
        else:
            out[arm] = score == top and not (knobs.first_of_ties and total)
        total += out[arm]
    share, even = (1 - epsilon) / total, epsilon / legal
    for arm, score in enumerate(belief[0]):
        out[arm] = share * out[arm] + (even if score == score else 0.0)


@inlined
def draw(
    knobs: Knobs, epsilon: float, belief: np.ndarray, work: np.ndarray, rng: np.ndarray
) -> int:
    """Under a softmax rule, `work` [arms] is left holding the chances."""
    if knobs.rule >= BETA:
        return _posterior_best(knobs, belief, work, rng)
    if knobs.rule >= SOFTMAX:
        chances(knobs, epsilon, belief, work)
        while True:  # again only if rounding left the total just short
            left, arm = uniform(rng), 0
            for chance in work:
                left -= chance
                arm += left >= 0
            if arm < len(work):
                return arm
    if epsilon and uniform(rng) < epsilon:
        while True:
            arm = below(rng, len(work))
            if belief[0, arm] == belief[0, arm]:
                return arm
    return _best(belief[0], knobs.first_of_ties > 0, rng)


@inlined
def learn(
    knobs: Knobs,
    seen: np.ndarray,
    linear: np.ndarray,
    context: np.ndarray,
    arm: int,
    reward: float,
    now: np.ndarray,
    then: float,
) -> None:
    """`now` is each arm's chance at present, and `then` this arm's when it was chosen. Only the
    gradient bandit and EXP3 read them. A linear rule must then `regress`."""
    arms = len(now)
    if knobs.discount < 1:
        for column in range(arms + 1):
            seen[COUNT, column] *= knobs.discount
            seen[SQUARES, column] *= knobs.discount
            seen[PREFERENCE, column] *= knobs.discount if column < arms else 1.0
    seen[UPDATES, -1] += 1
    for column in (arm, arms):  # Welford's update
        seen[COUNT, column] += 1
        surprise = reward - seen[MEAN, column]
        seen[MEAN, column] += surprise / seen[COUNT, column]
        seen[SQUARES, column] += surprise * (reward - seen[MEAN, column])

    if knobs.rule == GRADIENT:  # Sutton and Barto, section 2.8
        step = knobs.step_size * (reward - seen[MEAN, -1]) * min(now[arm] / then, MOST_WEIGHT)
        for other in range(arms):
            seen[PREFERENCE, other] += step * ((other == arm) - now[other])
    elif knobs.rule == EXP3:  # Auer et al. (2002)
        seen[PREFERENCE, arm] += knobs.epsilon / arms * reward / then
    elif context.shape[1]:
        for other in range(arms):
            if other == arm or knobs.discount < 1:
                _accumulate(knobs, linear[other], context[0], 1.0 * (other == arm), reward)


@inlined
def _forward(model: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Solves L out = x. The factor's diagonal is stored inverted."""
    width = len(x)
    for i in range(width):
        rest = x[i]
        for j in range(i):
            rest -= model[width + i, j] * out[j]
        out[i] = rest * model[width + i, i]


@inlined
def _accumulate(
    knobs: Knobs, model: np.ndarray, x: np.ndarray, weight: float, reward: float
) -> None:
    for i in range(len(x)):
        if x[i] or knobs.discount < 1:
            model[MOMENT, i] = knobs.discount * model[MOMENT, i] + weight * reward * x[i]
            for j in range(i + 1):
                model[i, j] = knobs.discount * model[i, j] + weight * x[i] * x[j]


@inlined
def regress(knobs: Knobs, linear: np.ndarray, changed: int) -> None:
    """Ridge regression for one arm, or for all if that is -1 or evidence fades. Factored afresh,
    so that no error builds up over millions of updates."""
    width = linear.shape[2]
    alone = changed >= 0 and knobs.discount == 1
    for model in linear[changed : changed + 1] if alone else linear[:]:
        for i in range(width):
            for j in range(i + 1):
                rest = model[i, j]
                for k in range(j):
                    rest -= model[width + i, k] * model[width + j, k]
                if i == j:
                    model[width + i, i] = 1 / math.sqrt(
                        max(rest, 1e-13 * model[i, i]) + knobs.ridge
                    )
                else:
                    model[width + i, j] = rest * model[width + j, j]
            model[PRIOR, i] = knobs.ridge * (i == 0)
        _forward(model, model[PRIOR], model[PRIOR])
        _forward(model, model[MOMENT], model[WEIGHTS])
        for i in range(width - 1, -1, -1):
            for j in range(i + 1, width):
                model[WEIGHTS, i] -= model[width + j, i] * model[WEIGHTS, j]
            model[WEIGHTS, i] *= model[width + i, i]


@kernel
def choose(
    packed: np.ndarray,
    seen: np.ndarray,
    linear: np.ndarray,
    context: np.ndarray,
    mask: np.ndarray,
    belief: np.ndarray,
    rng: np.ndarray,
) -> tuple[int, float]:
    """An arm, and epsilon. `belief` is [3, arms], with a row to work in; `mask` may be empty."""
    knobs = unpacked(packed)
    believe(knobs, seen, linear, context, belief)
    for arm in range(len(mask)):
        belief[0, arm] = belief[0, arm] if mask[arm] else np.nan
    epsilon = epsilon_now(knobs, seen)
    return draw(knobs, epsilon, belief, belief[2], rng), epsilon


@kernel
def probabilities(
    packed: np.ndarray,
    epsilon: float,
    belief: np.ndarray,
    draws: int,
    rng: np.ndarray,
    out: np.ndarray,
) -> None:
    """Of what `choose` believed: exact, or the share of `draws` from a posterior that each wins."""
    knobs = unpacked(packed)
    if knobs.rule < BETA:
        chances(knobs, epsilon, belief, out)
        return
    for _ in range(draws):
        out[_posterior_best(knobs, belief, belief[2], rng)] += 1 / draws


@kernel
def update(
    packed: np.ndarray,
    seen: np.ndarray,
    linear: np.ndarray,
    context: np.ndarray,
    arm: int,
    reward: float,
    then: float,
    belief: np.ndarray,
    refit: bool,
) -> None:
    """`then` is 0 where the chance is not known, and the present one stands in."""
    knobs = unpacked(packed)
    if knobs.rule == GRADIENT or knobs.rule == EXP3:
        believe(knobs, seen, linear, context, belief)
        chances(knobs, epsilon_now(knobs, seen), belief, belief[2])
        then = then or max(belief[2, arm], 1e-12)
    learn(knobs, seen, linear, context, arm, reward, belief[2], then)
    if refit and context.shape[1]:
        regress(knobs, linear, arm)


@kernel
def update_many(
    packed: np.ndarray,
    seen: np.ndarray,
    linear: np.ndarray,
    contexts: np.ndarray,
    arms: np.ndarray,
    rewards: np.ndarray,
    thens: np.ndarray,
    belief: np.ndarray,
) -> None:
    """`contexts` is [rows, width]. The regressions are solved once, at the end."""
    for i in range(len(arms)):
        context = contexts[i : i + 1]
        update(packed, seen, linear, context, arms[i], rewards[i], thens[i], belief, False)
    if contexts.shape[1]:
        regress(unpacked(packed), linear, -1)
