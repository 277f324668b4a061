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
from playout.control.backend import ENVS, PER_ENV, PER_STEP, SHARED, Grid, over_seeds
from playout.control.collector import as_key, held, learn, round_keys, step_cost
from playout.control.replay import SPARE_ROUNDS
from playout.control.tally import Flaws, Measures
from playout.control.trajectory import GREEDY, Endings, Memory, Trajectory, blank_for, cleared
from playout.envs.compiled import CompiledEnv
from playout.envs.contract import Step
from playout.runs.job import Stop, Stopped

MAX_ROUNDS = 64  # in one call
PLAY_STEPS = 100
BULK_RESET_BYTES = 2**26
STEP_OVERHEAD = 25_000  # a typical step takes as long as this many multiplications


class Carry(NamedTuple):
    """Each copy's episode so far: [envs, ...]."""

    state: Any
    observation: tuple[Array, ...]
    mask: Array
    length: Any  # negative until the copy's first reset
    total: Any
    memory: Memory


class CompiledCollector:
    replay: Any = None

    def __init__(
        self,
        env: CompiledEnv,
        agent: Agent,
        seeds: tuple[int, ...],
        num_envs: int,
        grid: Grid,
    ) -> None:
        self.env, self.agent, self.grid = env, agent, grid
        self.seeds, self.num_envs = seeds, num_envs
        self.flaws = Flaws(env.spaces, env.source_line)
        self.step_cost = step_cost(agent, STEP_OVERHEAD)
        self.most_rounds = SPARE_ROUNDS if agent.replay else MAX_ROUNDS
        held = (PER_STEP, SHARED, PER_ENV)  # replay, state and carry
        inputs, outputs = (*held, SHARED, SHARED, SHARED), (*held, PER_ENV)
        self._train = grid.spread(self._rounds, inputs, outputs, donated=(0,))
        self._play = backend.jit(over_seeds(self._episodes))
        self.restart()

    def restart(self, *entropy: int) -> None:
        """Blank copies are reset as collecting starts, which saves compiling a reset of its own."""
        shape, first = (len(self.seeds), self.num_envs), self.env.shapes
        state, observation, mask = jax.tree.map(
            lambda like: np.zeros(shape + like.shape, like.dtype),
            (first.state, first.observation, first.mask),
        )
        counts = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        memory = blank_for(shape, self.agent.model.torso.blank)
        self.carry = Carry(state, observation, mask, *counts, memory)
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
        rounds = min(len(progress), self.most_rounds)
        self.replay, state, carry, measures = self._train(
            self.replay,
            state,
            self.grid.put(self.carry, PER_ENV),
            round_keys(self.seeds, first, self.most_rounds),
            np.resize(progress, self.most_rounds),
            np.int32(rounds),
        )
        measures = {name: backend.fetched(value)[:, :, :rounds] for name, value in measures.items()}
        self.flaws.refuse(np.moveaxis(measures.pop("flaw"), 2, 0))
        self.carry = carry
        return state, measures

    def compile(self, state: Any) -> None:
        self.train(state, 0, np.zeros(0, np.float32), lambda: False)

    def _rounds(
        self, replay: Any, state: Any, carry: Carry, keys: Array, progress: Array, rounds: Array
    ) -> Any:
        state = state._replace(replay=replay)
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
            lambda x: jnp.zeros((len(keys), 1, len(progress), *x.shape[1:]), x.dtype), shapes
        )
        state, carry, log = jax.lax.fori_loop(0, rounds, body, (state, carry, log))
        return state.replay, state._replace(replay=None), carry, log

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
        return carry, (path.ended, path.length, path.total, path.notes), self.flaws.first(path)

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
            fresh, going = drawn if in_bulk else reset(drawn), carry._replace(memory={})
            chosen = jax.tree.map(functools.partial(_select, where), fresh, going)
            return chosen._replace(memory=cleared(carry.memory, where))

        def step(carry: Carry, inputs: Any) -> tuple[Carry, Trajectory]:
            noise, key, drawn = inputs
            seen = carry.memory, carry.observation, carry.mask
            action, memory = self.agent.model.act(weights, *seen, noise)
            after: Step = jax.vmap(env.step)(key, carry.state, action)
            length, total = carry.length + 1, carry.total + after.reward
            truncated = after.truncated | (length >= (env.max_steps or math.inf))
            ended = after.terminated | truncated
            entry = Trajectory(
                carry.observation, carry.mask, carry.memory, length == 1, action, after.reward,
                after.terminated, truncated, after.observation, after.mask, ended, length, total,
                after.info,
            )  # fmt: skip
            moved = Carry(after.state, after.observation, after.mask, length, total, memory)
            return restarted(moved, ended, drawn), entry

        carry = restarted(carry, carry.length < 0, jax.tree.map(lambda x: x[0], resets))
        return jax.lax.scan(
            step, carry, (noise, keys[1, 1:], jax.tree.map(lambda x: x[1:], resets))
        )

    def _fresh(self, key: Array) -> Carry:
        first = self.env.reset(key)
        return Carry(first.state, first.observation, first.mask, jnp.int32(0), jnp.float32(0), {})


def _select(where: Array, chosen: Array, other: Array) -> Array:
    return jnp.where(jax.lax.expand_dims(where, range(1, other.ndim)), chosen, other)
