"""The contract between collectors and algorithms."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from playout.control.networks import ActorCritic


class Trajectory(NamedTuple):
    """Every array starts [time, envs], and every entry is a real transition."""

    observation: tuple[Any, ...]  # one array per part of the space
    mask: Any  # bool [..., options] of `observation`; no options if there are no masks
    action: Any  # raw, float32 [..., size]
    reward: Any
    terminated: Any
    truncated: Any  # the next entry does not follow on from this one, though the task went on
    successor: tuple[Any, ...]  # the true next observation, never that of a reset
    # For the log and for evaluation, not for learning:
    ended: Any  # an episode ended here
    length: Any  # its steps so far, this one included
    total: Any  # its rewards so far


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
