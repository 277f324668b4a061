"""Collects from a JAX environment in a scan, and trains many rounds in one compiled call."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent
from playout.control.backend import ENVS, PER_ENV, SHARED, Grid, over_seeds
from playout.control.collector import as_key, held, learn, round_keys
from playout.control.tally import Flaws, Measures
from playout.control.trajectory import GREEDY, Endings, Trajectory
from playout.envs.compiled import CompiledEnv
from playout.envs.contract import Step
from playout.runs.job import Stop, Stopped

MAX_ROUNDS = 64  # in one call
PLAY_STEPS = 100
BULK_RESET_BYTES = 2**26


class Carry(NamedTuple):
    """Each copy's episode so far: [envs, ...]."""

    state: Any
    observation: tuple[Array, ...]
    mask: Array
    length: Any  # negative until the copy's first reset
    total: Any


class CompiledCollector:
    step_cost = 0.1

    def __init__(
        self,
        env: CompiledEnv,
        agent: Agent,
        seeds: tuple[int, ...],
        num_envs: int,
        grid: Grid,
    ) -> None:
        self.env, self.agent, self.seeds, self.num_envs, self.grid = (
            env,
            agent,
            seeds,
            num_envs,
            grid,
        )
        self.flaws = Flaws(env.spaces, env.source_line)
        self._train = grid.spread(
            self._rounds, (SHARED, PER_ENV, SHARED, SHARED, SHARED), (SHARED, PER_ENV, PER_ENV)
        )
        self._play = backend.jit(over_seeds(self._episodes))
        self.restart()

    def restart(self, *entropy: int) -> None:
        """Blank copies are reset as collecting starts, which saves compiling a reset of its own."""
        shape, first = (len(self.seeds), self.num_envs), self.env.shapes
        state, observation, mask = jax.tree.map(
            lambda like: np.zeros(shape + like.shape, like.dtype),
            (first.state, first.observation, first.mask),
        )
        self.carry = Carry(state, observation, mask, np.full(shape, -1, "i"), np.zeros(shape, "f"))
        self.rng = np.random.default_rng([*self.seeds, *entropy])

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        if stop():
            raise Stopped
        keys = self.rng.integers(2**32, size=(len(self.seeds), 2), dtype=np.uint32)
        samples = np.full(len(self.seeds), sample)
        carry, endings, flaws = jax.device_get(self._play(policy, self.carry, keys, samples))
        self.flaws.refuse(flaws)
        self.carry = carry
        return Endings(*endings)

    def train(
        self, state: Any, first: int, progress: np.ndarray, stop: Stop
    ) -> tuple[Any, Measures]:
        rounds = min(len(progress), MAX_ROUNDS)
        state, carry, measures = self._train(
            state,
            self.grid.put(self.carry, PER_ENV),
            round_keys(self.seeds, first, MAX_ROUNDS),
            np.resize(progress, MAX_ROUNDS),
            np.int32(rounds),
        )
        measures = {name: np.asarray(value)[:, :, :rounds] for name, value in measures.items()}
        self.flaws.refuse(np.moveaxis(measures.pop("flaw"), 2, 0))
        self.carry = carry
        return state, measures

    def compile(self, state: Any) -> None:
        self.train(state, 0, np.zeros(0, np.float32), lambda: False)

    def _rounds(self, state: Any, carry: Carry, keys: Array, progress: Array, rounds: Array) -> Any:
        one_round = jax.jit(over_seeds(self._round))  # so that asking its shapes costs no trace

        def arguments(i: Any, state: Any, carry: Carry) -> tuple[Any, ...]:
            return state, carry, keys[:, i], jnp.broadcast_to(progress[i], len(keys))

        def body(i: Array, loop: Any) -> Any:
            state, carry, measures = one_round(*arguments(i, *loop[:2]))
            return (
                state,
                carry,
                jax.tree.map(lambda log, x: log.at[:, 0, i].set(x), loop[2], measures),
            )

        shapes = jax.eval_shape(one_round, *arguments(0, state, carry))[2]
        log = jax.tree.map(
            lambda x: jnp.zeros((len(keys), 1, MAX_ROUNDS, *x.shape[1:]), x.dtype), shapes
        )
        return jax.lax.fori_loop(0, rounds, body, (state, carry, log))

    def _round(self, state: Any, carry: Carry, key: Array, progress: Array) -> Any:
        settings = self.agent.settings
        keys = jax.random.split(as_key(key), (jax.lax.axis_size(ENVS), 3))
        noise_key, env_key, learn_key = keys[jax.lax.axis_index(ENVS)]
        noise = held(
            self._noise(noise_key, settings.rollout_steps, carry), settings.noise_hold, progress
        )
        carry, trajectory = self._collect(state.weights, carry, noise, env_key)
        state, measures = learn(self.agent, state, trajectory, learn_key, progress)
        return state, carry, {**measures, "flaw": self.flaws.first(trajectory)}

    def _episodes(self, weights: Any, carry: Carry, key: Array, sample: Array) -> Any:
        noise_key, env_key = jax.random.split(as_key(key))
        noise = jnp.where(sample, self._noise(noise_key, PLAY_STEPS, carry), GREEDY)
        carry, path = self._collect(weights, carry, noise, env_key)
        return carry, (path.ended, path.length, path.total), self.flaws.first(path)

    def _noise(self, key: Array, steps: int, carry: Carry) -> Array:
        shape = (steps, len(carry.length), self.agent.model.noise_size)
        return jax.random.uniform(key, shape, jnp.float32)

    def _collect(
        self, weights: Any, carry: Carry, noise: Array, key: Array
    ) -> tuple[Carry, Trajectory]:
        """Random numbers are slow inside a scan, so resets are drawn beforehand if they fit."""
        env, (steps, count) = self.env, noise.shape[:2]
        keys = jax.random.split(key, (2, steps + 1, count))
        reset, size = jax.vmap(self._fresh), steps * count * env.reset_bytes
        in_bulk = size <= BULK_RESET_BYTES
        resets = jax.vmap(reset)(keys[0]) if in_bulk else keys[0]

        def restarted(carry: Carry, where: Array, drawn: Any) -> Carry:
            return jax.tree.map(
                functools.partial(_select, where), drawn if in_bulk else reset(drawn), carry
            )

        def step(carry: Carry, inputs: Any) -> tuple[Carry, Trajectory]:
            noise, key, drawn = inputs
            action = self.agent.act(weights, carry.observation, carry.mask, noise)
            after: Step = jax.vmap(env.step)(key, carry.state, action)
            length, total = carry.length + 1, carry.total + after.reward
            truncated = after.truncated | (length >= (env.max_steps or math.inf))
            ended = after.terminated | truncated
            entry = Trajectory(
                carry.observation, carry.mask, action, after.reward, after.terminated, truncated,
                after.observation, ended, length, total,
            )  # fmt: skip
            return restarted(
                Carry(after.state, after.observation, after.mask, length, total), ended, drawn
            ), entry

        carry = restarted(carry, carry.length < 0, jax.tree.map(lambda x: x[0], resets))
        return jax.lax.scan(
            step, carry, (noise, keys[1, 1:], jax.tree.map(lambda x: x[1:], resets))
        )

    def _fresh(self, key: Array) -> Carry:
        first = self.env.reset(key)
        return Carry(first.state, first.observation, first.mask, jnp.int32(0), jnp.float32(0))


def _select(where: Array, chosen: Array, other: Array) -> Array:
    return jnp.where(jax.lax.expand_dims(where, range(1, other.ndim)), chosen, other)
