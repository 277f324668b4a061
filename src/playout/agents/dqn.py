"""Deep Q-learning (Mnih et al. 2015), with its usual improvements as settings."""

from dataclasses import dataclass

import jax
import numpy as np
import optax
from jax import Array

from playout.agents import action_values
from playout.control.agent import Measures, State
from playout.control.models import ActionValues, Networks, Weights
from playout.control.off_policy import Lesson, OffPolicy, ReplaySettings
from playout.control.optimiser import Flat
from playout.control.replay import Batch
from playout.control.settings import Exploring
from playout.control.torso import Sight
from playout.control.trajectory import Trajectory
from playout.envs.spaces import Spaces
from playout.maths.returns import best_value
from playout.runs.settings import setting


@dataclass(frozen=True)
class DQNSettings(Exploring, ReplaySettings):
    target_every: int = setting(500, "steps between copies to the target", low=1, high=2**30)
    double: bool = setting(True, "the network picks the next action, and the target values it")
    prioritised: bool = setting(False, "replay surprising transitions more often")
    loss: str = setting("squared", "huber discounts rare outcomes", choices=("squared", "huber"))
    optimiser: str = setting("adam", "rmsprop is the paper's", choices=("adam", "rmsprop"))


class DQN(OffPolicy):
    Settings, Model = DQNSettings, ActionValues
    STEPS = 500_000
    defaults = staticmethod(action_values.defaults)
    objection = staticmethod(action_values.objection)

    def __init__(self, spaces: Spaces, settings: DQNSettings) -> None:
        super().__init__(spaces, settings)
        self.period = settings.target_every

    def scaling(self) -> optax.GradientTransformation:
        if self.settings.optimiser == "adam":
            return super().scaling()
        # The paper adds 0.01, to squared gradients that are summed over the batch.
        return optax.scale_by_stddev(decay=0.95, eps=0.01 / self.batch_size**2)

    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        return super().init(rng, action_values.first_weights(self.model, self.settings, rng, start))

    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        state, measures = super().learn(state, trajectory, key, progress)
        weights = state.weights._replace(epsilon=self.settings.epsilon(progress))
        return state._replace(weights=weights), measures | {"epsilon": weights.epsilon}

    def follow(self, target: Flat, online: Flat, due: Array) -> Flat:
        return [jax.lax.select(due, *pair) for pair in zip(online, target, strict=True)]

    def loss(
        self, networks: Networks, target: Networks, state: State, batch: Batch, noise: Array
    ) -> tuple[Array, Lesson]:
        model, (_, scales, returns, _) = self.model, state.weights

        def values(networks: Networks, observation: tuple[Array, ...]) -> Array:
            features = model.torso.features(networks.torso, scales, Sight(observation))
            return model.scaled_values(networks, features)

        later = chooser = values(target, batch.successor)
        if self.settings.double:  # van Hasselt et al. 2016
            chooser = values(jax.lax.stop_gradient(networks), batch.successor)
        best = best_value(returns.unscale(later), chooser, model.legal(batch.successor_mask))
        goal = batch.reward + batch.discount * best
        error = model.taken(values(networks, batch.observation), batch.action) - returns.scale(goal)
        penalty = optax.huber_loss if self.settings.loss == "huber" else optax.l2_loss
        return (batch.weight * penalty(error)).mean(), Lesson(goal, error, {})
