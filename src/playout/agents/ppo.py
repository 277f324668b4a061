"""Proximal policy optimisation (Schulman et al. 2017)."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.networks import ACTIVATIONS, Actor, ActorCritic, Layer, Weights
from playout.control.normalisers import Moments
from playout.control.optimiser import Optimiser
from playout.control.trajectory import Trajectory
from playout.envs.parts import width_of
from playout.envs.spaces import Spaces
from playout.maths.returns import generalised_advantages
from playout.maths.surrogate import clipped_surrogate, kl_estimate
from playout.runs.settings import setting

FINAL_RATE = 0.1  # of the first: above zero, so that a finished run can be resumed and still learn
FINAL_NOISE = 0.1  # of initial_std, at most
RETURNS_MEMORY = 10  # rounds


@dataclass(frozen=True)
class PPOSettings:
    gamma: float = setting(0.99, "discount", low=0, high=1)
    gae_lambda: float = setting(0.95, "0 trusts the critic, 1 the rewards", low=0, high=1)
    learning_rate: float = setting(1e-3, "falls linearly to a tenth over the run", low=0)
    num_envs: int = setting(16, "copies of the environment for each seed", low=1, high=2**20)
    rollout_steps: int = setting(128, "steps of each copy in a round", low=1, high=2**20)
    batch_size: int = setting(512, "transitions in a gradient step, at most", low=1)
    epochs: int = setting(10, "passes over each round's transitions", low=1, high=1000)
    hidden: tuple[int, ...] = setting(
        (64, 64), "layer widths of actor and critic", low=1, high=2**14
    )
    activation: str = setting("tanh", "of the hidden layers", choices=tuple(ACTIVATIONS))
    clip_range: float = setting(0.2, "how far a round may move a probability", positive=True)
    max_kl: float = setting(0.05, "how far a round may move the policy", positive=True)
    entropy_weight: float = setting(0.01, "bonus for staying random; fades to 0", low=0)
    max_grad_norm: float = setting(0.5, "gradients are clipped to this norm", positive=True)
    initial_std: float = setting(0.6, "of continuous actions; 1 is half their range", positive=True)
    noise_hold: int = setting(1, "steps that a draw of noise lasts at first, to explore", low=1)
    scale_observations: bool = setting(True, "standardise observations")
    scale_rewards: bool = setting(True, "standardise the returns that the critic learns")


class State(NamedTuple):
    weights: Weights
    optimiser: Any


class Sample(NamedTuple):
    inputs: Array  # [rows, width]
    mask: Array  # [rows, options]
    action: Array  # [rows, size]
    log_prob: Array  # [rows], under the policy that acted
    advantage: Array  # [rows], standardised
    target: Array  # [rows], on the critic's scale


class PPO:
    Settings = PPOSettings

    @staticmethod
    def defaults(spaces: Spaces) -> dict[str, Any]:
        """What the spaces change in `Settings`."""
        chosen: dict[str, Any] = {}
        if spaces.actions.controls:
            chosen |= {"entropy_weight": 0.0, "noise_hold": 16}
        if spaces.actions.size > 3 or width_of(spaces.observations) > 64:
            chosen |= {"hidden": (128, 128), "learning_rate": 5e-4}
        return chosen

    def __init__(self, spaces: Spaces, settings: PPOSettings) -> None:
        self.settings = settings
        self.model = ActorCritic(spaces, settings.hidden, settings.activation)
        self.optimiser = Optimiser(settings.batch_size, settings.epochs, settings.max_grad_norm)

    def init(self, rng: np.random.Generator) -> State:
        weights = self.model.init(rng, self.settings.initial_std)
        return State(weights, self.optimiser.init([weights.actor, weights.critic]))

    def act(
        self, weights: Weights, observation: tuple[Array, ...], mask: Array, noise: Array
    ) -> Array:
        return self.model.policy(weights, observation, mask).sample(noise)

    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, dict[str, Array]]:
        weights, samples, explained = self.prepare(state.weights, trajectory)
        (actor, critic), optimiser, measures = self.optimiser.descend(
            [functools.partial(self.actor_loss, progress=progress), self.critic_loss],
            [weights.actor, weights.critic],
            state.optimiser,
            samples,
            key,
            rate=self.settings.learning_rate * (1 - (1 - FINAL_RATE) * progress),
        )
        # Noise is squeezed out towards the end, or the greedy policy could come to depend on it.
        widest = jnp.log(self.settings.initial_std * (FINAL_NOISE + 2 * (1 - progress)))
        actor = actor._replace(log_std=jnp.minimum(actor.log_std, widest))
        state = State(weights._replace(actor=actor, critic=critic), optimiser)
        return state, {**measures, "explained_variance": explained}

    def prepare(self, weights: Weights, trajectory: Trajectory) -> tuple[Weights, Sample, Array]:
        """Scores the trajectory as the acting policy saw it, and only then moves the scales."""
        settings, model, shape = self.settings, self.model, trajectory.reward.shape
        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), trajectory)
        log_prob = model.policy(weights, flat.observation, flat.mask).log_prob(flat.action)
        value = model.value(weights, flat.observation)
        advantage = generalised_advantages(
            trajectory.reward,
            value.reshape(shape),
            model.value(weights, flat.successor).reshape(shape),
            trajectory.terminated,
            trajectory.truncated,
            settings.gamma,
            settings.gae_lambda,
        ).ravel()
        target = value + advantage

        if settings.scale_observations:
            seen = weights.observations.merge(Moments.of(model.measurements(flat.observation)))
            weights = weights._replace(observations=seen)
        targets, advantages = Moments.of(target), Moments.of(advantage)
        if settings.scale_rewards:
            weights = weights._replace(returns=weights.returns.merge(targets, RETURNS_MEMORY))
        samples = Sample(
            model.inputs(weights, flat.observation),
            flat.mask,
            flat.action,
            log_prob,
            advantages.scale(advantage),
            weights.returns.scale(target),
        )
        return weights, samples, 1 - jnp.square(advantages.spread / targets.spread)

    def actor_loss(
        self, actor: Actor, batch: Sample, progress: Array
    ) -> tuple[Array, dict[str, Array]]:
        policy = self.model.distribution(actor, batch.inputs, batch.mask)
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        surrogate = clipped_surrogate(log_ratio, batch.advantage, self.settings.clip_range)
        entropy = policy.entropy()
        loss = surrogate - self.settings.entropy_weight * (1 - progress) * entropy
        kl = kl_estimate(log_ratio)
        # Clipping alone lets a narrow policy run away. Past the limit, a step only leads back.
        loss = jnp.where(kl.mean() > self.settings.max_kl, kl, loss)
        return loss.mean(), {"policy_loss": surrogate, "entropy": entropy, "kl": kl}

    def critic_loss(self, critic: list[Layer], batch: Sample) -> tuple[Array, dict[str, Array]]:
        error = jnp.square(self.model.scaled_value(critic, batch.inputs) - batch.target)
        return error.mean() / 2, {"value_loss": error}
