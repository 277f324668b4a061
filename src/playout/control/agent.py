"""The contract between collectors and algorithms."""

from typing import Any, Protocol

import numpy as np
from jax import Array

from playout.control.networks import ActorCritic
from playout.control.trajectory import Trajectory


class Agent(Protocol):
    """Learns from trajectories, and never steps an environment."""

    model: ActorCritic
    settings: Any  # collectors read num_envs, rollout_steps, batch_size and noise_hold

    def init(self, rng: np.random.Generator) -> Any:
        """A tree of arrays. Its `weights` are all that `model` needs, and become the policy."""

    def act(self, weights: Any, observation: tuple[Array, ...], mask: Array, noise: Array) -> Array:
        """Raw actions. `noise` is uniform [..., model.noise_size], and greedy where all is 0.5."""

    def learn(
        self, state: Any, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[Any, dict[str, Array]]:
        """The next state and numbers for the log. Runs on each device's share of the envs."""
