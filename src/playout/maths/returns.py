"""Returns and advantages. Time is the first axis of every array."""

from typing import Any

from array_api_compat import array_namespace


def discounted_sums(terms: Any, discounts: Any) -> Any:
    """Solves `sums[t] = terms[t] + discounts[t] * sums[t + 1]`, with nothing after the last step.

    Each pass doubles how far ahead a sum reaches, so log2(T) array operations replace the loop
    over time that each framework would spell differently.
    """
    xp = array_namespace(terms, discounts)
    reach = 1
    while reach < terms.shape[0]:
        beyond = xp.zeros_like(terms[:reach])
        terms = terms + discounts * xp.concat([terms[reach:], beyond])
        discounts = discounts * xp.concat([discounts[reach:], beyond])
        reach *= 2
    return terms


def generalised_advantages(
    reward: Any,
    value: Any,
    next_value: Any,
    terminated: Any,
    truncated: Any,
    gamma: float,
    gae_lambda: float,
) -> Any:
    """GAE (Schulman et al. 2016). `next_value` is that of the true successor, never of a reset.

    Either kind of ending cuts the trace, but only termination makes the successor worthless.
    """
    xp = array_namespace(reward, value)
    errors = reward + gamma * xp.where(terminated, 0.0, next_value) - value
    goes_on = xp.astype(~(terminated | truncated), errors.dtype)
    return discounted_sums(errors, gamma * gae_lambda * goes_on)


def lambda_returns(
    reward: Any, next_value: Any, terminated: Any, truncated: Any, gamma: float, decay: float
) -> Any:
    """A mix of all lengths of bootstrap. With the best actions' values, Peng's Q(lambda)."""
    xp = array_namespace(reward, next_value)
    ended = xp.concat([(terminated | truncated)[:-1], xp.ones_like(terminated[:1])])
    goes_on = decay * xp.astype(~ended, reward.dtype)
    terms = reward + gamma * (1 - goes_on) * xp.where(terminated, 0.0, next_value)
    return discounted_sums(terms, gamma * goes_on)


def best_value(values: Any, chooser: Any, legal: Any = None) -> Any:
    """Of `values` [..., actions], that of the legal action which `chooser` rates highest.

    A state with no legal action is worth nothing.
    """
    xp = array_namespace(values, chooser)
    ratings = chooser if legal is None else xp.where(legal, chooser, -xp.inf)
    chosen = xp.argmax(ratings, axis=-1, keepdims=True) == xp.arange(values.shape[-1])
    return xp.sum(xp.where(chosen if legal is None else chosen & legal, values, 0.0), axis=-1)


def mixed_returns(
    reward: Any, value: Any, rest: Any, ended: Any, gamma: float, trust: Any
) -> tuple[Any, Any]:
    """Targets for each state and for its successor, where a search has already valued the state.

    A target is `trust` of what followed and the remainder of that `value`. `rest` stands for all
    that follows the last step, or one that `ended`: zero if the game was over.
    """
    xp = array_namespace(reward, value)
    breaks = xp.concat([ended[:-1], xp.ones_like(ended[:1])])
    terms = (1 - trust) * value + trust * (reward + gamma * xp.where(breaks, rest, 0.0))
    targets = discounted_sums(terms, gamma * xp.where(breaks, 0.0, trust))
    return targets, xp.where(breaks, rest, xp.roll(targets, -1, axis=0))


def squashed(x: Any, slope: float = 0.001) -> Any:
    """Brings returns of any size to one that a network can learn (Pohlen et al. 2018)."""
    xp = array_namespace(x)
    return xp.sign(x) * (xp.sqrt(xp.abs(x) + 1) - 1) + slope * x


def unsquashed(y: Any, slope: float = 0.001) -> Any:
    """The root of a quadratic, in the form that loses no digits in float32."""
    xp = array_namespace(y)
    size, linear = xp.abs(y), 1 + 2 * slope
    root = 2 * size / (linear + xp.sqrt(linear**2 + 4 * slope * size))
    return xp.sign(y) * root * (root + 2)
