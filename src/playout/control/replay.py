"""Replay: a ring of frames for each copy of the environment, in which each frame is kept once.

A transition's successor is simply the next row, and a stack of frames the rows up to it. Where one
entry does not follow on from another, rows that start no transition lie between them: the last
successor, and the older frames of the new stack. Drawing one of those gives it no weight.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.backend import ENVS
from playout.control.trajectory import Trajectory
from playout.envs.spaces import Spaces

NOTHING, GOES_ON, TERMINATES = range(3)  # the kind of transition that starts at a row
# The ring has room to spare for this many rounds, so a failed call spoils no transition.
SPARE_ROUNDS = 8
PRIORITY_EXPONENT, FIRST_CORRECTION = 0.6, 0.4  # Schaul et al. 2016
LEAST_ERROR, MOST_ERROR = 1e-3, 100.0  # on the critic's scale


class Ring(NamedTuple):
    """[rows, envs, ...]"""

    frame: tuple[Any, ...]
    mask: Any  # None unless there are masks
    action: Any
    reward: Any
    kind: Any
    priority: Any  # None unless prioritised


class Marks(NamedTuple):
    """[envs], for the copies of all devices."""

    newest: Any  # the row of the latest successor
    filled: Any  # how many rows before it are in use


class Draw(NamedTuple):
    """Transitions of up to n steps, as places in the ring."""

    row: Array
    env: Array
    later: Array  # the row to bootstrap from
    reward: Array  # discounted and summed
    discount: Array  # of the bootstrap: 0 after a termination
    weight: Array


class Batch(NamedTuple):
    observation: tuple[Array, ...]
    action: Array
    reward: Array
    discount: Array
    successor: tuple[Array, ...]
    successor_mask: Array
    weight: Array


class Replay:
    def __init__(self, spaces: Spaces, settings: Any, prioritised: bool) -> None:
        self.spaces, self.prioritised, self.envs = spaces, prioritised, settings.num_envs
        self.gamma, self.n_steps = settings.gamma, settings.n_steps
        own_stack = settings.frame_stack > 1
        self.frames = settings.frame_stack if own_stack else spaces.stacked
        self.shapes = [p.shape[self.frames > 1 and not own_stack :] for p in spaces.observations]
        self.capacity = math.ceil(settings.buffer_size / self.envs)
        self.reach = settings.rollout_steps * (self.frames + 1) + 1  # of one round's writes
        self.rows = self.capacity + SPARE_ROUNDS * self.reach + self.frames

    def layout(self) -> Ring:
        def column(dtype: Any, *shape: int) -> Any:
            return jax.ShapeDtypeStruct((self.rows, self.envs, *shape), dtype)

        parts = zip(self.spaces.observations, self.shapes, strict=True)
        return Ring(
            tuple(column(part.dtype, *shape) for part, shape in parts),
            column(bool, self.spaces.mask_size) if self.spaces.masked else None,
            column(np.float32, self.spaces.actions.size),
            column(np.float32),
            column(np.int8),
            column(np.float32) if self.prioritised else None,
        )

    @property
    def bytes(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.layout()))

    def start(self) -> Marks:
        return Marks(np.zeros(self.envs, np.int32), np.zeros(self.envs, np.int32))

    def rows_in_use(self, marks: Marks) -> int:
        filled = int(np.max(marks.filled))
        return filled + 1 if 2 * filled < self.capacity else self.rows

    def add(self, ring: Ring, marks: Marks, path: Trajectory) -> tuple[Ring, Marks]:
        (steps, envs), frames, own = path.reward.shape, self.frames, _own(marks)
        # A terminal successor is never read, so its row can be used again.
        after_end = jnp.concatenate([np.zeros((1, envs), bool), path.terminated[:-1]])
        gaps = jnp.where(path.first, frames - after_end.astype(jnp.int32), 0)
        offset = np.arange(steps, dtype=np.int32)[:, None] + jnp.cumsum(gaps, axis=0)

        def put(column: Array, offset: Any, values: Any, where: Any = True) -> Array:
            row = jnp.where(where, (own.newest + offset) % self.rows, self.rows)
            return column.at[row, np.arange(envs)].set(values, mode="drop")

        def put_frames(column: Array, observation: Array, successor: Array) -> Array:
            if frames == 1:
                return put(put(column, offset + 1, successor), offset, observation, path.first)
            column = put(column, offset + 1, successor[:, :, -1])
            behind = np.arange(1 - frames, 1, dtype=np.int32)[:, None, None]
            return put(column, offset + behind, jnp.moveaxis(observation, 2, 0), path.first)

        advance = offset[-1] + 1
        passed = np.arange(self.reach, dtype=np.int32)[:, None]
        cleared = put(ring.kind, passed, NOTHING, passed <= advance)
        ring = Ring(
            tuple(map(put_frames, ring.frame, path.observation, path.successor)),
            None if ring.mask is None else put(ring.mask, offset + 1, path.successor_mask),
            put(ring.action, offset, jnp.nan_to_num(path.action)),
            put(ring.reward, offset, path.reward),
            put(cleared, offset, jnp.where(path.terminated, TERMINATES, GOES_ON).astype(jnp.int8)),
            None
            if ring.priority is None
            else put(ring.priority, offset, ring.priority.max().clip(1)),
        )
        moved = jnp.stack(
            [(own.newest + advance) % self.rows, (own.filled + advance).clip(max=self.capacity)]
        )
        return ring, Marks(*jax.lax.all_gather(moved, ENVS, axis=1, tiled=True))

    def draw(self, ring: Ring, marks: Marks, key: Array, shape: Any, progress: Array) -> Draw:
        """A round's batches at once, [batches, size], since random numbers are slow in a loop."""
        own, envs = _own(marks), ring.kind.shape[1]
        if ring.priority is None:
            place, age = (jax.random.bits(key, (2, *shape), jnp.uint32) >> 1).astype(jnp.int32)
            env, weight = place % envs, jnp.ones(shape, jnp.float32)
            row = (own.newest[env] - 1 - age % own.filled[env]) % self.rows
        else:
            row, env, weight = self._by_priority(ring, own, key, shape, progress)

        step = np.arange(self.n_steps, dtype=np.int32)
        ahead = ((row[..., None] + step) % self.rows, env[..., None])
        kind, reward = _at(ring.kind, *ahead), _at(ring.reward, *ahead)
        stop = jnp.where(kind == GOES_ON, self.n_steps, step).min(axis=-1, keepdims=True)
        ends = ((step == stop) & (kind == TERMINATES)).any(axis=-1)
        count = stop[..., 0] + ends
        reward = jnp.where(step < count[..., None], reward * self.gamma**step, 0).sum(axis=-1)
        discount = jnp.where(ends, 0, jnp.float32(self.gamma) ** count)
        return Draw(row, env, (row + count) % self.rows, reward, discount, weight * (count > 0))

    def batch(self, ring: Ring, draw: Draw) -> Batch:
        def observation(row: Array) -> tuple[Array, ...]:
            if self.frames == 1:
                return tuple(_at(column, row, draw.env) for column in ring.frame)
            rows = (row[:, None] + np.arange(1 - self.frames, 1, dtype=np.int32)) % self.rows
            return tuple(_at(column, rows, draw.env[:, None]) for column in ring.frame)

        mask = jnp.ones((len(draw.row), 0), bool)
        mask = mask if ring.mask is None else _at(ring.mask, draw.later, draw.env)
        return Batch(
            observation(draw.row), _at(ring.action, draw.row, draw.env), draw.reward, draw.discount,
            observation(draw.later), mask, draw.weight,
        )  # fmt: skip

    def reprioritised(self, ring: Ring, draw: Draw, errors: Array) -> Ring:
        if ring.priority is None:
            return ring
        surprise = abs(jnp.nan_to_num(errors)).clip(LEAST_ERROR, MOST_ERROR)
        priority = surprise**PRIORITY_EXPONENT
        # Of a row that was drawn twice the larger counts, in whatever order the writes land.
        drawn = (draw.row, draw.env)
        return ring._replace(priority=ring.priority.at[drawn].set(0).at[drawn].max(priority))

    def _by_priority(
        self, ring: Ring, own: Marks, key: Array, shape: Any, progress: Array
    ) -> tuple[Array, Array, Array]:
        age = (own.newest - 1 - jnp.arange(self.rows)[:, None]) % self.rows
        chance = jnp.where((age < own.filled) & (ring.kind != NOTHING), ring.priority, 0).ravel()
        total = jnp.cumsum(chance)
        spread = (np.arange(shape[1], dtype="f") + jax.random.uniform(key, shape)) / shape[1]
        place = jnp.searchsorted(total, spread * total[-1], side="right")
        # Rounding can land on a row that is not in use; the newest transition stands in for it.
        fallback = (own.newest[0] - 1) % self.rows * len(own.newest)
        place = jnp.where(chance.at[place].get(mode="fill", fill_value=0) > 0, place, fallback)
        weight = chance[place] ** -(FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress)
        return *jnp.divmod(place, len(own.newest)), weight / weight.mean()


def _own(marks: Marks) -> Marks:
    """This device's share."""
    devices, index = jax.lax.axis_size(ENVS), jax.lax.axis_index(ENVS)
    return Marks(*(mark.reshape(devices, -1)[index] for mark in marks))


def _at(column: Array, row: Array, env: Array) -> Array:
    return column.at[row, env].get(mode="promise_in_bounds", wrap_negative_indices=False)
