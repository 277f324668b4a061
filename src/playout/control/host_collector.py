"""Trains an Agent on environments that run in Python: compiled calls, from a plain loop."""

from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent
from playout.control.backend import ENVS, PER_ENV, PER_STEP, SHARED, Grid, over_seeds
from playout.control.collector import as_key, held, learn, round_keys
from playout.control.host_player import Act, HostPlayer, trajectory_of
from playout.control.tally import Measures
from playout.control.trajectory import Endings, Trajectory
from playout.envs.host import HostEnvs, parts_in
from playout.runs.job import Stop


class HostCollector(HostPlayer):
    carry = None  # a Python environment's state cannot be saved

    def __init__(self, envs: HostEnvs, agent: Agent, seeds: tuple[int, ...], grid: Grid) -> None:
        super().__init__(envs, seeds, agent.model.noise_size)
        self.agent, self._act = agent, backend.jit(self._act_for_all)
        inputs = (SHARED, PER_STEP, SHARED, SHARED)
        self._learn = grid.spread(self._learn_for_all, inputs, (SHARED, PER_ENV))

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        return super().play(self._actor(policy), sample, stop)

    def train(
        self, state: Any, first: int, progress: np.ndarray, stop: Stop
    ) -> tuple[Any, Measures]:
        steps, hold = self.agent.settings.rollout_steps, self.agent.settings.noise_hold
        path, skipped = self.collect(
            self._actor(state.weights),
            steps,
            lambda n: held(self.noise(n), hold, progress[0]),
            stop,
        )
        path = _evened(path, skipped, steps) if skipped.any() else path
        state, measures = self._learn(*self._lesson(state, path, first, progress[0]))
        return state, jax.device_get(measures)

    def compile(self, state: Any) -> None:
        steps, count = self.agent.settings.rollout_steps, self.envs.count
        records = np.zeros((steps + 1, count), self.latest.dtype)
        actions = np.zeros((steps, count, self.envs.spaces.actions.size), np.float32)
        self._actor(state.weights)(self.latest, self.greedy(1)[0])
        blank = trajectory_of(records, actions)
        jax.block_until_ready(self._learn(*self._lesson(state, blank, 0, np.float32(0))))

    def _lesson(self, state: Any, path: Trajectory, number: int, progress: Any) -> tuple[Any, ...]:
        keys = round_keys(self.seeds, number, 1)[:, 0]
        return state, jax.tree.map(self.by_seed, path), keys, progress

    def _actor(self, weights: Any) -> Act:
        """On one device: a call this small is all overhead, and more devices add to it."""
        weights, masked = jax.device_put(jax.device_get(weights)), self.envs.spaces.masked

        def act(records: np.ndarray, noise: np.ndarray) -> np.ndarray:
            mask = records["mask"] if masked else None
            return np.asarray(self._act(weights, parts_in(records["observation"]), mask, noise))

        return act

    def _act_for_all(self, weights: Any, observation: Any, mask: Array | None, noise: Array) -> Any:
        count, shape = self.envs.count, (len(self.seeds), self.num_envs)
        inputs = (observation, np.ones((count, 0), bool) if mask is None else mask, noise)
        by_seed = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), inputs)
        return over_seeds(self.agent.act)(weights, *by_seed).reshape(count, -1)

    def _learn_for_all(self, state: Any, path: Trajectory, keys: Array, progress: Array) -> Any:
        def one_seed(state: Any, path: Trajectory, key: Array) -> Any:
            key = jax.random.fold_in(as_key(key), jax.lax.axis_index(ENVS))
            state, measures = learn(self.agent, state, path, key, progress)
            return state, jax.tree.map(lambda x: x.reshape(1, 1), measures)

        return over_seeds(one_seed)(state, path, keys)


def _evened(path: Trajectory, skipped: np.ndarray, steps: int) -> Trajectory:
    """Each copy's first `steps` real transitions. A copy that took more is cut short there."""
    rows, columns = np.argsort(skipped, axis=0, kind="stable")[:steps], np.arange(skipped.shape[1])
    path = jax.tree.map(lambda x: x[rows, columns], path)
    path.truncated[-1] |= (~skipped).sum(axis=0) > steps
    return path
