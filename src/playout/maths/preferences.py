"""Losses on the margin by which a chosen answer's reward exceeds a rejected one's."""

from typing import Any

from array_api_compat import array_namespace


def bradley_terry(margin: Any, label_smoothing: float = 0.0) -> Any:
    """-log sigmoid(margin), where each label is wrong with the chance `label_smoothing`."""
    xp = array_namespace(margin)
    return xp.logaddexp(xp.zeros_like(margin), -margin) + label_smoothing * margin


def identity_preference(gap: Any, beta: float) -> Any:
    """IPO (Azar et al. 2023, equation 17). `gap` is between the two answers' log-ratios."""
    return (gap - 1 / (2 * beta)) ** 2


def wins(margin: Any) -> Any:
    """1 where the chosen answer is ahead, and a half for a tie."""
    return (array_namespace(margin).sign(margin) + 1) / 2
