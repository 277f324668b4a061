"""Proximal objectives, per sample. `log_ratio` is log(new probability / old probability)."""

from typing import Any

from array_api_compat import array_namespace


def clipped_surrogate(
    log_ratio: Any, advantage: Any, clip_range: float, clip_high: float | None = None
) -> Any:
    """PPO's loss (Schulman et al. 2017, equation 7, negated). `clip_high` moves the upper bound."""
    xp = array_namespace(log_ratio, advantage)
    ratio, ceiling = xp.exp(log_ratio), 1 + (clip_range if clip_high is None else clip_high)
    # The same as the paper's minimum of two terms, as only one bound can bind for a given sign.
    lowered = xp.where(ratio > ceiling, ceiling, ratio)
    raised = xp.where(ratio < 1 - clip_range, 1 - clip_range, ratio)
    return -advantage * xp.where(advantage > 0, lowered, raised)


def kl_estimate(log_ratio: Any) -> Any:
    """An unbiased, never negative estimate of KL(old || new) from the old policy's samples."""
    return array_namespace(log_ratio).expm1(log_ratio) - log_ratio
