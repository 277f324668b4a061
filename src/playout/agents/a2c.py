"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from dataclasses import dataclass
from typing import Any, ClassVar

from jax import Array

from playout.agents.policy_gradient import CriticSettings, PolicyGradient, Sample
from playout.control.agent import Measures
from playout.envs.spaces import Spaces
from playout.runs.settings import changed


@dataclass(frozen=True)
class A2CSettings(CriticSettings):
    learning_rate: float = changed(CriticSettings, "learning_rate", 3e-3)
    rollout_steps: int = changed(CriticSettings, "rollout_steps", 16)
    gae_lambda: float = changed(CriticSettings, "gae_lambda", 0.9)


class A2C(PolicyGradient):
    """One gradient step on each short round."""

    Settings: ClassVar[Any] = A2CSettings

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        # With one step a round, nothing corrects for held noise.
        return super().defaults(spaces, given) | {"noise_hold": 1}

    def policy_loss(self, log_prob: Array, batch: Sample, extra: Array) -> tuple[Array, Measures]:
        loss = -batch.advantage * log_prob
        return loss + extra, {"policy_loss": loss}
