"""From raw observations to a network's inputs: stacking frames, finding images, and scaling."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.normalisers import RESOLUTION, Moments
from playout.control.trajectory import Memory, Trajectory
from playout.envs.actions import UNBOUNDED
from playout.envs.parts import Part
from playout.envs.spaces import Spaces

INPUT_LIMIT = 10.0  # in standard deviations
IMAGES_MEASURED = 31  # in a round, at most

Observation = tuple[Array, ...]  # an array [rows, ...] for each part of the space


class Senses:
    """With `frames` above 1, a part is [rows, frames, *shape] once it has been `stacked`."""

    def __init__(self, spaces: Spaces, frames: int) -> None:
        self.spaces, self.frames, self.parts = spaces, frames, spaces.observations
        self.planes = spaces.image_planes
        kinds = [(i, part.discrete) for i, part in enumerate(self.parts) if i not in self.planes]
        self.measured = [i for i, discrete in kinds if not discrete]
        self.counted = [i for i, discrete in kinds if discrete]
        self.measured_width = frames * sum(self.parts[i].size for i in self.measured)
        one_hots = frames * sum(int(self.parts[i].counts.sum()) for i in self.counted)
        self.width = self.measured_width + one_hots  # of `vector`

    def blank(self) -> Memory:
        """What stacking remembers for one copy, as it is before an episode."""
        if self.frames == 1:
            return {}
        shapes = {f"frames{i}": (self.frames - 1, *p.shape) for i, p in enumerate(self.parts)}
        earlier = zip(shapes.items(), self.parts, strict=True)
        return {"begun": np.False_} | {name: np.zeros(s, p.dtype) for (name, s), p in earlier}

    def stacked(self, memory: Memory, observation: Observation) -> tuple[Observation, Memory]:
        """The latest frames, oldest first. An episode's first frame stands for those before it."""
        if self.frames == 1:
            return observation, {}
        begun, stacks = memory["begun"], []
        for i, part in enumerate(observation):
            frame = jnp.expand_dims(part, 1)
            known = begun.reshape(-1, *[1] * part.ndim)
            stacks.append(
                jnp.concatenate([jnp.where(known, memory[f"frames{i}"], frame), frame], 1)
            )
        kept = {f"frames{i}": stack[:, 1:] for i, stack in enumerate(stacks)}
        return tuple(stacks), {"begun": jnp.ones_like(begun), **kept}

    def with_stacks(self, trajectory: Trajectory) -> Trajectory:
        def one_step(memory: Memory, observation: Observation, successor: Observation) -> Any:
            observation, memory = self.stacked(memory, observation)
            return observation, self.stacked(memory, successor)[0]

        if self.frames == 1:
            return trajectory
        path = trajectory
        before, after = jax.vmap(one_step)(path.memory, path.observation, path.successor)
        return trajectory._replace(observation=before, successor=after)

    def initial_scales(self) -> Moments:
        """An entry for each continuous number, then one for each image, which starts at 0 to 1."""
        start = Moments.start((self.measured_width + len(self.planes),))
        for column, i in enumerate(self.planes, self.measured_width):
            top = float(np.max(self.parts[i].space.high))
            start.variance[column] = top**2 if 0 < top <= 2**16 else 1
        return start

    def widened(self, scales: Moments) -> Moments:
        """For scales that will move no more: a number that never varied gets room to."""
        spaces = [self.parts[i].space for i in self.measured]
        spans = [np.tile(np.ravel(s.high / 2 - s.low / 2), self.frames) for s in spaces]
        span = np.concatenate([*spans, np.full(len(self.planes), np.inf)])
        room = np.where((span > 0) & (span < UNBOUNDED), span, np.maximum(abs(scales.mean), 1))
        still = scales.variance <= np.square(RESOLUTION * scales.mean)
        return scales._replace(variance=np.where(still, room**2, scales.variance).astype("f"))

    def scales_of(self, observation: Observation) -> Moments:
        some = slice(None, None, math.ceil(len(observation[0]) / IMAGES_MEASURED))
        pixels = [observation[i][some].reshape(-1, 1).astype(jnp.float32) for i in self.planes]
        return Moments.of(self._measurements(observation), *pixels)

    def vector(self, scales: Moments, observation: Observation) -> Array:
        """[rows, width]: all but the images, standardised or one-hot."""
        columns = [_one_hot(self.parts[i], observation[i]) for i in self.counted]
        measured = _scaled(scales, slice(self.measured_width), self._measurements(observation))
        return jnp.concatenate([measured, *columns], axis=1)

    def image(self, scales: Moments, i: int, raw: Array) -> Array:
        """Part `i`, standardised but laid out as it came."""
        return _scaled(scales, self.measured_width + list(self.planes).index(i), raw)

    def picture(self, scales: Moments, i: int, raw: Array) -> Array:
        """Part `i` as [rows, height, width, channels], where frames count as channels."""
        axis = self.planes[i]
        moved = jnp.moveaxis(raw, (axis, axis + 1), (1, 2)).reshape(-1, *self.image_shape(i))
        return self.image(scales, i, moved)

    def image_shape(self, i: int) -> tuple[int, int, int]:
        shape, axis = self.parts[i].shape, self.planes[i]
        height, width = shape[axis], shape[axis + 1]
        return height, width, self.frames * math.prod(shape) // (height * width)

    def each_part(self, scales: Moments, observation: Observation) -> list[Array]:
        """What `vector` and `image` give, in the order and shapes of the space's own parts."""
        found, start = {i: self.image(scales, i, observation[i]) for i in self.planes}, 0
        for i in self.measured:
            size = self.frames * self.parts[i].size
            flat = _scaled(scales, slice(start, start + size), observation[i].reshape(-1, size))
            found[i], start = flat.reshape(observation[i].shape), start + size
        found |= {i: _one_hot(self.parts[i], observation[i]) for i in self.counted}
        return [found[i] for i in range(len(self.parts))]

    def _measurements(self, observation: Observation) -> Array:
        rows = len(observation[0])
        columns = [observation[i].reshape(rows, -1).astype(jnp.float32) for i in self.measured]
        return jnp.concatenate(columns, axis=1) if columns else jnp.zeros((rows, 0), jnp.float32)


def _scaled(scales: Moments, columns: int | slice, raw: Array) -> Array:
    own = Moments(scales.batches, scales.mean[columns], scales.variance[columns])
    # Without statistics there is no telling what is an outlier.
    limit = jnp.where(scales.batches > 0, INPUT_LIMIT, jnp.inf)
    return ((raw.astype(jnp.float32) - own.mean) * (1 / own.spread)).clip(-limit, limit)


def _one_hot(part: Part, values: Array) -> Array:
    """[rows, ..., *shape] -> [rows, frames * sum(counts)]"""
    entries = (values - part.start).reshape(-1, part.size)
    entry = np.repeat(np.arange(part.size), part.counts)
    option = np.concatenate([np.arange(count, dtype=np.int32) for count in part.counts])
    hot = (entries[:, entry] if part.size > 1 else entries) == option
    return hot.astype(jnp.float32).reshape(len(values), -1)
