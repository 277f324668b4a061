"""Proximal policy optimisation (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from playout.agents.fine_tuning import is_copy
from playout.agents.policy_gradient import CriticSettings, PolicyGradient, Sample
from playout.control.agent import Measures
from playout.control.settings import Minibatches
from playout.envs.spaces import Spaces
from playout.maths.surrogate import clipped_surrogate, kl_estimate
from playout.runs.settings import setting


@dataclass(frozen=True)
class PPOSettings(Minibatches, CriticSettings):
    clip_range: float = setting(0.2, "how far a round may move a probability", positive=True)
    max_kl: float = setting(0.05, "how far a round may move the policy", positive=True)
    cost_limit: float | None = setting(
        None, 'on the mean total of info["cost"] in an episode', low=0
    )


class PPO(PolicyGradient):
    """Several passes over each round, held close to the policy that acted."""

    Settings = PPOSettings

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        """A copy of an expert's discrete choices is too sure of them ever to try another."""
        free = "init" in given and not given.get("kl_weight")
        if free and not spaces.actions.controls and is_copy(given["init"]):
            return super().defaults(spaces, {}) | {"entropy_weight": 0.03}
        return super().defaults(spaces, given)

    def policy_loss(self, log_prob: Array, batch: Sample, extra: Array) -> tuple[Array, Measures]:
        log_ratio = log_prob - batch.log_prob
        surrogate = clipped_surrogate(log_ratio, batch.advantage, self.settings.clip_range)
        kl = kl_estimate(log_ratio)
        # Clipping alone lets a narrow policy run away. Past the limit, a step only leads back.
        loss = jnp.where(kl.mean() > self.settings.max_kl, kl, surrogate + extra)
        return loss, {"policy_loss": surrogate, "kl": kl}
