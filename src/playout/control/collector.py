"""The contract of the two collectors, and what they share."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.agent import Agent, State
from playout.control.tally import Measures, count_episodes
from playout.control.trajectory import Player, Trajectory
from playout.runs.job import Stop

HOLD_UNTIL = 0.1  # of the run


class Collector(Player, Protocol):
    """A Player of an Agent's weights that also trains it. States have a leading axis of seeds."""

    carry: Any  # the environments' state, where it can be saved
    replay: Any  # is changed in place by `train`, even by one that fails

    def train(
        self, state: Any, first: int, progress: np.ndarray, stop: Stop
    ) -> tuple[Any, Measures]:
        """Collects and learns, from round `first`, for at least one entry of `progress`."""

    def compile(self, state: Any) -> None:
        """Readies `train`, so that no round's time includes compiling."""


def learn(agent: Agent, state: State, trajectory: Trajectory, key: Array, progress: Array) -> Any:
    lesson = agent.model.torso.senses.with_stacks(trajectory)
    # An environment may blank its last mask, though the task goes on.
    if lesson.successor_mask.size:
        each = agent.model.spaces.actions.split_mask(lesson.successor_mask)
        opened = [mask | ~mask.any(axis=-1, keepdims=True) for mask in each]
        lesson = lesson._replace(successor_mask=jnp.concatenate(opened, axis=-1))
    if agent.settings.clip_rewards:
        lesson = lesson._replace(reward=lesson.reward.clip(-1, 1))
    state, measures = agent.learn(state, lesson, key, progress)
    if agent.settings.filtered:
        measures["interventions"] = trajectory.notes["intervened"].sum()
    return state, {**count_episodes(trajectory), **measures}


def step_cost(agent: Agent, overhead: float) -> float:
    """Of playing a step, as a share of training on one. `overhead` is in multiplications."""
    playing = overhead + agent.products
    each = 2 * agent.model.head_products + agent.model.torso.products / agent.busy_cores
    return playing / (playing + 3 * agent.reuse * each)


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
