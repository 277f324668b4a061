"""The optimum of reward minus beta * KL(policy || reference), which RLHF and DPO both seek."""

from typing import Any

from array_api_compat import array_namespace


def optimal_policy(reference: Any, reward: Any, beta: float) -> Any:
    """The reference, tilted by exp(reward / beta). The last axis is over answers."""
    xp = array_namespace(reference, reward)
    tilted = reference * xp.exp((reward - xp.max(reward, axis=-1, keepdims=True)) / beta)
    return tilted / xp.sum(tilted, axis=-1, keepdims=True)


def implied_reward(policy: Any, reference: Any, beta: float) -> Any:
    """The reward for which `policy` is optimal, up to a constant (Rafailov et al. 2023)."""
    return beta * array_namespace(policy, reference).log(policy / reference)


def objective(policy: Any, reference: Any, reward: Any, beta: float) -> Any:
    xp = array_namespace(policy, reference, reward)
    return xp.sum(policy * (reward - implied_reward(policy, reference, beta)), axis=-1)
