"""Running means and spreads, which let networks work in any units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.backend import ENVS

RESOLUTION = 1e-5  # a spread below this share of the mean is float32's rounding, not signal


class Moments(NamedTuple):
    batches: Any  # how many have been seen, all of one size
    mean: Any
    variance: Any

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "Moments":
        """Changes nothing until the first merge."""
        return cls(np.float32(0), np.zeros(shape, np.float32), np.ones(shape, np.float32))

    @classmethod
    def of(cls, *batches: Array) -> "Moments":
        """Over the first axis, and over the devices that share it. Batches lie side by side."""
        each = [jnp.stack([batch.mean(axis=0), batch.var(axis=0)]) for batch in batches]
        own = jnp.concatenate(each, axis=1) if len(each) > 1 else each[0]
        means, variances = jax.lax.all_gather(own, ENVS, axis=1)  # each [devices, ...]
        return cls(np.float32(1), means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0))

    def merge(self, new: "Moments", memory: float = np.inf) -> "Moments":
        """Adds a batch (Chan et al. 1979). With a finite `memory`, older batches fade."""
        batches = jnp.minimum(self.batches + 1, memory)
        share, shift = 1 / batches, new.mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * new.variance
        return Moments(batches, self.mean + share * shift, variance)

    @property
    def spread(self) -> Array:
        return jnp.sqrt(self.variance + jnp.square(RESOLUTION * self.mean) + 1e-30)

    def scale(self, raw: Array) -> Array:
        return (raw - self.mean) / self.spread

    def unscale(self, scaled: Array) -> Array:
        return scaled * self.spread + self.mean
