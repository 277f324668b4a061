"""Soft actor-critic (Haarnoja et al. 2018), with a tuned temperature."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from playout.control.agent import State
from playout.control.models import Networks, SoftActorCritic
from playout.control.off_policy import LEAST_SPREAD, Lesson, OffPolicy, ReplaySettings
from playout.control.optimiser import Flat
from playout.control.replay import Batch
from playout.control.settings import Anchored
from playout.control.torso import Sight
from playout.envs.spaces import Spaces
from playout.runs.settings import setting

TEMPERATURE_PACE = 5.0  # how much faster than a weight its logarithm moves


@dataclass(frozen=True)
class SACSettings(Anchored, ReplaySettings):
    tau: float = setting(0.02, "how far the target follows at each update", positive=True, high=1)
    temperature: float | None = setting(None, "reward for a nat of entropy; else tuned", low=0)
    initial_temperature: float = setting(
        0.5, "where tuning starts, in rewards' spreads", positive=True
    )
    target_entropy: float = setting(-1.0, "that tuning aims at, for each control", high=0.69)


class SAC(OffPolicy):
    Settings, Model = SACSettings, SoftActorCritic
    STEPS = 200_000

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        return {"hidden": (256, 256)} if spaces.actions.controls > 2 else {}

    @staticmethod
    def objection(spaces: Spaces) -> str | None:
        actions = spaces.actions
        if actions.counts:
            able = "ppo" if actions.controls else "dqn or ppo"
            return f"needs continuous actions, and these are {spaces.action_space}. Use {able}."
        if not actions.bounded:
            return (
                f"needs both bounds of each action in {spaces.action_space}. Add them, or use ppo."
            )
        return None

    def __init__(self, spaces: Spaces, settings: SACSettings) -> None:
        super().__init__(spaces, settings)
        self.draws = 2 * self.model.controls

    def follow(self, target: Flat, online: Flat, due: Array) -> Flat:
        return optax.incremental_update(online, target, self.settings.tau)

    def loss(
        self, networks: Networks, target: Networks, state: State, batch: Batch, noise: Array
    ) -> tuple[Array, Lesson]:
        """The three losses as one sum. Each reaches only its own weights."""
        model, settings, (_, scales, returns, _) = self.model, self.settings, state.weights
        fixed, (noise, next_noise) = stop_gradient(networks), jnp.split(noise, 2, axis=1)

        def features_of(networks: Networks, observation: tuple[Array, ...]) -> Array:
            return model.torso.features(networks.torso, scales, Sight(observation))

        temperature, usual_entropy = settings.temperature, 0.0
        if temperature is None:
            usual_entropy = settings.target_entropy * model.controls
            unit = jnp.hypot(state.own.rewards.spread, LEAST_SPREAD * state.own.rewards.mean)
            tuned = jnp.exp(TEMPERATURE_PACE * fixed.actor.noise)
            temperature = settings.initial_temperature * tuned * unit

        # Counted from its usual level, entropy pays nothing for ending an episode or prolonging it.
        later = features_of(target, batch.successor)
        action, log_prob = model.distribution(fixed.actor, later).sample_and_log_prob(next_noise)
        value = returns.unscale(jnp.minimum(*model.scaled_values(target.critics, later, action)))
        goal = batch.reward + batch.discount * (value - temperature * (log_prob + usual_entropy))
        now = features_of(networks, batch.observation)
        values = model.scaled_values(networks.critics, now, batch.action)
        first, second = (value - returns.scale(goal) for value in values)
        critic_loss = (jnp.square(first) + jnp.square(second)) / 2

        now = stop_gradient(now)  # only the critics train a torso (Yarats et al. 2021)
        policy = model.distribution(networks.actor, now)
        action, log_prob = policy.sample_and_log_prob(noise)
        cost, measures = temperature * log_prob, {"entropy": -log_prob}
        if (start := state.reference) is not None:
            near = model.distribution(
                start.networks.actor, features_of(start.networks, batch.observation)
            )
            measures["kl_from_init"] = policy.inner.kl(near.inner)
            cost += settings.kl_weight * measures["kl_from_init"]
        value = jnp.minimum(*model.scaled_values(fixed.critics, now, action))
        actor_loss = (cost - returns.spread * value) / (returns.spread + settings.kl_weight)

        loss = critic_loss + actor_loss
        if settings.temperature is None:
            loss -= networks.actor.noise * stop_gradient(log_prob + usual_entropy)
        measures["temperature"] = jnp.asarray(temperature)
        return (batch.weight * loss).mean(), Lesson(goal, first, measures)
