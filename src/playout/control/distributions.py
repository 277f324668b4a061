"""Distributions over raw actions. Sampling takes uniform noise, so it can be drawn in bulk."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

IMPOSSIBLE = -1e30  # finite, so that 0 * log 0 is 0 and gradients stay finite
EDGE = 2.0**-24  # noise is kept this far inside (0, 1)


class Choices(NamedTuple):
    """Independent categorical choices, padded to the one with the most options."""

    logits: Array  # [..., choices, options]

    @classmethod
    def of(cls, logits: Array, mask: Array, counts: Sequence[int]) -> "Choices":
        """`logits` and a non-empty `mask` are flat: [..., sum(counts)]."""
        if mask.shape[-1]:
            logits = jnp.where(mask, logits, IMPOSSIBLE)
        return cls(_padded(logits, counts, IMPOSSIBLE))

    @property
    def size(self) -> int:
        return self.logits.shape[-2]

    @property
    def noise_size(self) -> int:
        return self.size * self.logits.shape[-1]

    def sample(self, noise: Array) -> Array:
        gumbel = -jnp.log(-jnp.log(noise.reshape(self.logits.shape)))
        return jnp.argmax(self.logits + gumbel, axis=-1).astype(jnp.float32)

    def log_prob(self, action: Array) -> Array:
        chosen = action[..., None] == np.arange(self.logits.shape[-1], dtype=np.float32)
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(axis=(-2, -1))

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(axis=(-2, -1))

    def probabilities(self, counts: Sequence[int]) -> Array:
        """Flat, like a mask."""
        return jax.nn.softmax(self.logits)[..., *np.nonzero(_real(counts))]


def _real(counts: Sequence[int]) -> np.ndarray:
    """[choices, options]: false in the padding."""
    return np.arange(max(counts)) < np.array(counts)[:, None]


def _padded(flat: Array, counts: Sequence[int], filler: float) -> Array:
    real = _real(counts)
    if real.all():
        return flat.reshape(*flat.shape[:-1], *real.shape)
    return jnp.where(real, flat[..., real.cumsum().reshape(real.shape) - 1], filler)


class Gaussian(NamedTuple):
    """Independent controls. They are clipped to their bounds only on the way to the environment."""

    mean: Array  # [..., controls]
    log_std: Array  # [controls]

    @property
    def size(self) -> int:
        return self.mean.shape[-1]

    @property
    def noise_size(self) -> int:
        return self.size

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * math.sqrt(2) * jax.lax.erf_inv(2 * noise - 1)

    def log_prob(self, action: Array) -> Array:
        distance = (action - self.mean) * jnp.exp(-self.log_std)
        return -(distance**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(axis=-1)

    def entropy(self) -> Array:
        each = self.log_std + math.log(2 * math.pi * math.e) / 2
        return jnp.broadcast_to(each.sum(axis=-1), self.mean.shape[:-1])


class Joint(NamedTuple):
    """A whole raw action: its choices, then its controls, whichever of the two it has."""

    parts: Sequence[Choices | Gaussian]

    def sample(self, noise: Array) -> Array:
        shares = _split(noise.clip(EDGE, 1 - EDGE), [part.noise_size for part in self.parts])
        return jnp.concatenate([p.sample(n) for p, n in zip(self.parts, shares, strict=True)], -1)

    def log_prob(self, action: Array) -> Array:
        shares = _split(action, [part.size for part in self.parts])
        first, *rest = (p.log_prob(a) for p, a in zip(self.parts, shares, strict=True))
        return sum(rest, first)

    def entropy(self) -> Array:
        first, *rest = (part.entropy() for part in self.parts)
        return sum(rest, first)


def _split(array: Array, sizes: Sequence[int]) -> list[Array]:
    return jnp.split(array, np.cumsum(sizes)[:-1], axis=-1) if len(sizes) > 1 else [array]
