"""PQN (Gallici et al. 2024): Q(lambda) on many copies, kept stable by layer norm alone."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.agents import action_values
from playout.control.agent import Measures, State
from playout.control.models import ActionValues, Networks, Weights, rescaled
from playout.control.normalisers import Moments
from playout.control.on_policy import OnPolicy
from playout.control.settings import Exploring, Minibatches, Sequences
from playout.control.torso import Sight
from playout.control.trajectory import Trajectory
from playout.maths.returns import lambda_returns
from playout.runs.settings import changed, setting

RETURNS_MEMORY = 20  # rounds


@dataclass(frozen=True)
class PQNSettings(Exploring, Minibatches, Sequences):
    activation: str = changed(Sequences, "activation", "relu")
    layer_norm: bool = changed(Sequences, "layer_norm", True)
    max_grad_norm: float = changed(Sequences, "max_grad_norm", 10.0)
    num_envs: int = changed(Sequences, "num_envs", 32)
    rollout_steps: int = changed(Sequences, "rollout_steps", 32)
    batch_size: int = changed(Minibatches, "batch_size", 256)
    epochs: int = changed(Minibatches, "epochs", 4)
    trace_decay: float = setting(0.65, "lambda: 0 trusts the values, 1 the rewards", low=0, high=1)


class Sample(NamedTuple):
    sight: Sight
    action: Array  # [rows, choices]
    target: Array  # [rows], on the network's scale


class PQN(OnPolicy):
    Settings, Model = PQNSettings, ActionValues
    defaults = staticmethod(action_values.defaults)
    objection = staticmethod(action_values.objection)

    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        weights = action_values.first_weights(self.model, self.settings, rng, start)
        return State(weights, [self.optimiser.init(weights.networks)])

    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        weights, settings, torso = state.weights, self.settings, self.model.torso
        target = torso.rows(self.returns(weights, trajectory))
        sight = torso.sight(trajectory)
        weights = self.observed(weights, sight.observation)
        if settings.scale_rewards:
            weights = rescaled(weights, Moments.of(target), RETURNS_MEMORY)

        def loss(networks: Networks, batch: Sample) -> tuple[Array, Measures]:
            features = torso.features(networks.torso, weights.observations, batch.sight)
            value = self.model.taken(self.model.scaled_values(networks, features), batch.action)
            error = jnp.square(value - batch.target)
            return error.mean() / 2, {"value_loss": error}

        samples = Sample(sight, torso.rows(trajectory.action), weights.returns.scale(target))
        (networks,), optimiser, measures = self.optimiser.descend(
            loss, [weights.networks], state.optimiser, samples, key, settings.rate(progress)
        )
        weights = weights._replace(networks=networks, epsilon=settings.epsilon(progress))
        return State(weights, optimiser), measures | {
            "value": target.mean(),
            "epsilon": weights.epsilon,
        }

    def returns(self, weights: Weights, path: Trajectory) -> Array:
        """[time, envs], from the network that acted."""
        torso, settings = self.model.torso, self.settings
        later = torso.survey(weights.networks.torso, weights.observations, path)[1]
        best = self.model.value(weights, later, torso.rows(path.successor_mask))
        return lambda_returns(
            path.reward, torso.by_time(best, path.reward.shape), path.terminated, path.truncated,
            settings.gamma, settings.trace_decay,
        )  # fmt: skip
