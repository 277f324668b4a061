"""Collects from environments that run in Python: a compiled policy, called from a plain loop."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent, Trajectory
from playout.control.backend import ENVS, PER_ENV, PER_STEP, SHARED, Grid, over_seeds
from playout.control.collector import Endings, Measures, as_key, held, learn, round_keys
from playout.control.distributions import GREEDY
from playout.control.tally import Flaws, moment
from playout.envs.host import EnvFault, HostEnvs, parts_in
from playout.errors import PlayoutError
from playout.runs.job import Stop, Stopped

PLAY_STEPS = 25


class HostCollector:
    """Copies lie side by side as [seeds * num_envs]. Their state cannot be saved."""

    step_cost = 0.8
    carry = None

    def __init__(self, envs: HostEnvs, agent: Agent, seeds: tuple[int, ...], grid: Grid) -> None:
        self.envs, self.agent, self.seeds, self.grid = envs, agent, seeds, grid
        self.num_envs = envs.count // len(seeds)
        self.flaws = Flaws(envs.spaces, envs.source_line)
        self._act = backend.jit(self._act_for_all)
        self._learn = grid.spread(
            self._learn_for_all,
            (SHARED, PER_STEP, SHARED, SHARED),
            (SHARED, PER_ENV),
        )

    def restart(self, *entropy: int) -> None:
        self.rng = np.random.default_rng([*self.seeds, *entropy])
        self.length = np.zeros(self.envs.count, np.int32)
        self.total = np.zeros(self.envs.count)
        try:
            self.latest = self.envs.reset(int(self.rng.integers(2**30)))
        except EnvFault as fault:
            raise PlayoutError(f"At reset, {fault}") from fault.__cause__

    def play(self, weights: Any, sample: bool, stop: Stop) -> Endings:
        path, _ = self._collect(weights, PLAY_STEPS, self._noise if sample else self._greedy, stop)
        return Endings(*map(self._by_seed, (path.ended, path.length, path.total)))

    def train(
        self, state: Any, first: int, progress: np.ndarray, stop: Stop
    ) -> tuple[Any, Measures]:
        steps, hold = self.agent.settings.rollout_steps, self.agent.settings.noise_hold
        path, skipped = self._collect(
            state.weights, steps, lambda n: held(self._noise(n), hold, progress[0]), stop
        )
        path = _evened(path, skipped, steps) if skipped.any() else path
        state, measures = self._learn(*self._lesson(state, path, first, progress[0]))
        return state, jax.device_get(measures)

    def compile(self, state: Any) -> None:
        steps, count = self.agent.settings.rollout_steps, self.envs.count
        records = np.zeros((steps + 1, count), self.latest.dtype)
        actions = np.zeros((steps, count, self.envs.spaces.actions.size), np.float32)
        self._actions(self._local(state.weights), self._greedy(1)[0])
        blank = self._trajectory(records, actions)
        jax.block_until_ready(self._learn(*self._lesson(state, blank, 0, np.float32(0))))

    def _lesson(self, state: Any, path: Trajectory, number: int, progress: Any) -> tuple[Any, ...]:
        keys = round_keys(self.seeds, number, 1)[:, 0]
        return state, jax.tree.map(self._by_seed, path), keys, progress

    def _collect(
        self, weights: Any, steps: int, draw: Callable[[int], np.ndarray], stop: Stop
    ) -> tuple[Trajectory, np.ndarray]:
        """Steps until every copy has `steps` transitions. Also flags the steps that were none."""
        weights, records, actions = self._local(weights), [self.latest], []
        missing, continuous = steps, self.envs.spaces.actions.controls > 0
        try:
            while missing > 0:
                for noise in draw(missing):
                    if stop():
                        raise Stopped
                    action = self._actions(weights, noise)
                    if continuous and np.isnan(action).any():
                        raise EnvFault("the policy's action is NaN. Lower the learning rate.")
                    self.latest = self.envs.step(action)
                    records.append(self.latest)
                    actions.append(action)
                joined = _joined(records)
                missing = steps - (~joined["skipped"][1:]).sum(axis=0).min()
        except EnvFault as fault:
            raise self._explained(fault, records, actions) from fault.__cause__
        return self._checked(joined, np.array(actions)), joined["skipped"][1:]

    def _actions(self, weights: Any, noise: np.ndarray) -> np.ndarray:
        latest = self.latest
        mask = latest["mask"] if self.envs.spaces.masked else None
        return np.asarray(self._act(weights, parts_in(latest["observation"]), mask, noise))

    def _noise(self, steps: int) -> np.ndarray:
        return self.rng.random((steps, self.envs.count, self.agent.model.noise_size), np.float32)

    def _greedy(self, steps: int) -> np.ndarray:
        return np.full((steps, self.envs.count, self.agent.model.noise_size), GREEDY, np.float32)

    def _checked(self, records: np.ndarray, actions: np.ndarray) -> Trajectory:
        """The trajectory, with each episode's length and total carried on from the last call."""
        path, real = self._trajectory(records, actions), ~records["skipped"][1:]
        length = _running_sum(real, path.ended, self.length)
        total = _running_sum(np.where(real, records["reward"][1:], 0), path.ended, self.total)
        self.length, self.total = (np.where(path.ended[-1], 0, x[-1]) for x in (length, total))
        # A finished episode's last state needs no legal action.
        mask = path.mask | ~real[..., None]
        path = path._replace(length=length.astype(np.int32), total=total, mask=mask)
        self.flaws.refuse(self.flaws.first(path))
        return path

    @staticmethod
    def _trajectory(records: np.ndarray, actions: np.ndarray) -> Trajectory:
        before, after = records[:-1], records[1:]
        ended = (after["terminated"] | after["truncated"]) & ~after["skipped"]
        return Trajectory(
            parts_in(before["observation"]), before["mask"], actions,
            after["reward"].astype(np.float32), after["terminated"], after["truncated"],
            parts_in(after["successor"]), ended, length=np.zeros(ended.shape, np.int32),
            total=np.zeros(ended.shape),
        )  # fmt: skip

    def _explained(self, fault: EnvFault, records: list[Any], actions: list[Any]) -> PlayoutError:
        """An earlier flaw, such as a NaN, is the likelier cause, so it is the one reported."""
        attempt = np.zeros_like(self.latest)  # stands for the step that failed
        attempt["successor"] = self.latest["observation"]
        blank = np.zeros((self.envs.count, self.envs.spaces.actions.size), np.float32)
        self._checked(_joined([*records, attempt]), np.array([*actions, blank]))
        step = self.length.max() if fault.copy is None else self.length[fault.copy]
        return PlayoutError(f"{moment(0 if fault.resetting else step)}, {fault}")

    def _local(self, weights: Any) -> Any:
        """On one device: a call this small is all overhead, and more devices add to it."""
        return jax.device_put(jax.device_get(weights))

    def _by_seed(self, array: np.ndarray) -> np.ndarray:
        """[time, seeds * envs, ...] -> [seeds, time, envs, ...]"""
        shape = (len(array), len(self.seeds), self.num_envs, *array.shape[2:])
        return array.reshape(shape).swapaxes(0, 1)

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


def _joined(records: list[np.ndarray]) -> np.ndarray:
    """np.stack would compare the record types field by field, for every row."""
    joined = np.frombuffer(b"".join(row.tobytes() for row in records), records[0].dtype)
    return joined.reshape(len(records), -1)


def _running_sum(values: np.ndarray, ended: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """[time, envs]: the sum so far, which starts from `carried` and again after each ending."""
    sums = np.cumsum(np.vstack([np.zeros_like(carried), carried + values[0], values[1:]]), axis=0)
    rows = np.arange(1, len(values))[:, None]
    began = np.maximum.accumulate(np.vstack([np.zeros_like(carried, int), rows * ended[:-1]]))
    return sums[1:] - np.take_along_axis(sums, began, axis=0)


def _evened(path: Trajectory, skipped: np.ndarray, steps: int) -> Trajectory:
    """Each copy's first `steps` real transitions. A copy that took more is cut short there."""
    rows, columns = np.argsort(skipped, axis=0, kind="stable")[:steps], np.arange(skipped.shape[1])
    path = jax.tree.map(lambda x: x[rows, columns], path)
    path.truncated[-1] |= (~skipped).sum(axis=0) > steps
    return path
