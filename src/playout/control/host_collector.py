"""Trains an Agent on environments that run in Python: compiled calls, from a plain loop."""

from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent
from playout.control.backend import ENVS, PER_ENV, PER_STEP, SHARED, Grid, over_seeds
from playout.control.collector import as_key, held, learn, round_keys, step_cost
from playout.control.host_player import Act, HostPlayer, trajectory_of
from playout.control.tally import Measures
from playout.control.trajectory import Endings, Memory, Trajectory, blank_for
from playout.envs.host import HostEnvs, parts_in
from playout.runs.job import Stop

STEP_OVERHEAD = 10**6  # a typical step takes as long as this many multiplications


class HostCollector(HostPlayer):
    carry = None  # a Python environment's state cannot be saved
    replay: Any = None

    def __init__(self, envs: HostEnvs, agent: Agent, seeds: tuple[int, ...], grid: Grid) -> None:
        super().__init__(envs, seeds, agent.model.noise_size, agent.model.torso.blank)
        self.agent, self._act = agent, backend.jit(self._act_for_all)
        self.grid, self.step_cost = grid, step_cost(agent, STEP_OVERHEAD)
        inputs, outputs = (PER_STEP, SHARED, PER_STEP, SHARED, SHARED), (PER_STEP, SHARED, PER_ENV)
        self._learn = grid.spread(self._learn_for_all, inputs, outputs, donated=(0,))
        self.cut = np.zeros(envs.count, bool)  # the copies whose last transitions were dropped

    def restart(self, *entropy: int) -> None:
        """Each process of a team has copies of its own."""
        super().restart(*entropy, *[jax.process_index()] * (self.grid.processes > 1))

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        return super().play(self.actor(policy), sample, stop)

    def train(
        self, state: Any, first: int, progress: np.ndarray, stop: Stop
    ) -> tuple[Any, Measures]:
        steps, hold = self.agent.settings.rollout_steps, self.agent.settings.noise_hold
        path, skipped = self.collect(
            self.actor(state.weights),
            steps,
            lambda n: held(self.noise(n), hold, progress[0]),
            stop,
        )
        path = _evened(path, skipped, steps) if skipped.any() else path
        path.first[0] |= self.cut
        self.cut = path.truncated[-1].copy()
        self.replay, state, measures = self._learn(*self._lesson(state, path, first, progress[0]))
        return state, jax.tree.map(backend.fetched, measures)

    def compile(self, state: Any) -> None:
        shape = self.agent.settings.rollout_steps, self.envs.count
        records = np.zeros((shape[0] + 1, shape[1]), self.latest.dtype)
        actions = np.zeros((*shape, self.envs.spaces.actions.size), np.float32)
        self.actor(state.weights)(self.latest, self.memory, self.greedy(1)[0])
        blank = trajectory_of(records, actions, self.envs.spaces)
        blank = blank._replace(memory=blank_for(shape, self.blank))
        self._learn = self._learn.lower(*self._lesson(state, blank, 0, np.float32(0))).compile()

    def _lesson(self, state: Any, path: Trajectory, number: int, progress: Any) -> tuple[Any, ...]:
        keys = round_keys(self.seeds, number, 1)[:, 0]
        whole = self.grid.join(jax.tree.map(self.by_seed, path), PER_STEP)
        return self.replay, state, whole, keys, progress

    def actor(self, weights: Any) -> Act:
        """On one device: a call this small is all overhead, and more devices add to it."""
        weights, masked = backend.on_one_device(weights), self.envs.spaces.masked

        def act(records: np.ndarray, memory: Memory, noise: np.ndarray) -> Any:
            mask = records["mask"] if masked else None
            action, memory = self._act(
                weights, memory, parts_in(records["observation"]), mask, noise
            )
            return np.asarray(action), {name: np.asarray(x) for name, x in memory.items()}

        return act

    def _act_for_all(
        self, weights: Any, memory: Memory, observation: Any, mask: Array | None, noise: Array
    ) -> Any:
        count, shape = self.envs.count, (len(self.seeds), self.num_envs)
        inputs = (memory, observation, np.ones((count, 0), bool) if mask is None else mask, noise)
        by_seed = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), inputs)
        acted = over_seeds(self.agent.model.act)(weights, *by_seed)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), acted)

    def _learn_for_all(
        self, replay: Any, state: Any, path: Trajectory, keys: Array, progress: Array
    ) -> Any:
        def one_seed(state: Any, path: Trajectory, key: Array) -> Any:
            key = jax.random.fold_in(as_key(key), jax.lax.axis_index(ENVS))
            state, measures = learn(self.agent, state, path, key, progress)
            return state, jax.tree.map(lambda x: x.reshape(1, 1), measures)

        state, measures = over_seeds(one_seed)(state._replace(replay=replay), path, keys)
        return state.replay, state._replace(replay=None), measures


def _evened(path: Trajectory, skipped: np.ndarray, steps: int) -> Trajectory:
    """Each copy's first `steps` real transitions. A copy that took more is cut short there."""
    rows, columns = np.argsort(skipped, axis=0, kind="stable")[:steps], np.arange(skipped.shape[1])
    path = jax.tree.map(lambda x: x[rows, columns], path)
    path.truncated[-1] |= (~skipped).sum(axis=0) > steps
    return path
