"""The contract of the two collectors, and what they share."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from playout.control.agent import Agent, Trajectory
from playout.control.tally import count_episodes
from playout.runs.job import Stop

Measures = dict[str, np.ndarray]  # each [seeds, devices, rounds]
TRAINING, CHECKING, JUDGING = range(1, 4)  # the first entropy of unrelated streams of episodes
HOLD_UNTIL = 0.1  # of the run


class Endings(NamedTuple):
    """The part of a trajectory that evaluation reads: [seeds, time, envs]."""

    ended: np.ndarray
    length: np.ndarray
    total: np.ndarray


class Collector(Protocol):
    """Runs `num_envs` copies for each seed. Weights and states have a leading axis of seeds."""

    seeds: tuple[int, ...]
    num_envs: int
    step_cost: float  # of playing a step, as a share of training on one
    carry: Any  # the environments' state, where it can be saved

    def restart(self, *entropy: int) -> None:
        """Begins fresh episodes, which are the same for the same `entropy`."""

    def play(self, weights: Any, sample: bool, stop: Stop) -> Endings:
        """Takes a few more steps, without learning."""

    def train(
        self, state: Any, first: int, progress: np.ndarray, stop: Stop
    ) -> tuple[Any, Measures]:
        """Collects and learns, from round `first`, for at least one entry of `progress`."""

    def compile(self, state: Any) -> None:
        """Readies `train`, so that no round's time includes compiling."""


def learn(agent: Agent, state: Any, trajectory: Trajectory, key: Array, progress: Array) -> Any:
    state, measures = agent.learn(state, trajectory, key, progress)
    return state, {**count_episodes(trajectory), **measures}


def round_keys(seeds: tuple[int, ...], first: int, rounds: int) -> np.ndarray:
    """[seeds, rounds, 2]. A key is its seed and round, so there is no generator state to save."""
    numbers = (first + np.arange(rounds)) % 2**32
    return np.stack(np.broadcast_arrays(np.array(seeds)[:, None], numbers), -1).astype(np.uint32)


def as_key(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def held(noise: Any, hold: int, progress: Any) -> Any:
    """Makes each draw of noise [time, ...] last `hold` steps at first, and soon only one.

    Noise that is fresh each step averages out before it gets a slow system anywhere. Held noise
    explores, but biases the gradient, so it is only for the start.
    """
    if hold == 1:
        return noise
    steps = (1.5 + (hold - 1) * (1 - progress / HOLD_UNTIL).clip(0)).astype(np.int32)
    return noise[np.arange(len(noise)) // steps * steps]
