"""Distributions over raw actions. Sampling takes uniform noise, so it can be drawn in bulk."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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

    def kl(self, other: "Choices") -> Array:
        ours, theirs = jax.nn.log_softmax(self.logits), jax.nn.log_softmax(other.logits)
        return (jnp.exp(ours) * (ours - theirs)).sum(axis=(-2, -1))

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
    log_std: Array  # the same, or [controls]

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

    def kl(self, other: "Gaussian") -> Array:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return ((jnp.expm1(2 * log_ratio) + distance**2) / 2 - log_ratio).sum(axis=-1)


class Squashed(NamedTuple):
    """tanh of a Gaussian, which keeps each control within its bounds."""

    inner: Gaussian

    def sample(self, noise: Array) -> Array:
        return self.sample_and_log_prob(noise)[0]

    def sample_and_log_prob(self, noise: Array) -> tuple[Array, Array]:
        unsquashed = self.inner.sample(noise.clip(EDGE, 1 - EDGE))
        return jnp.tanh(unsquashed), self.log_prob(unsquashed)

    def log_prob(self, unsquashed: Array) -> Array:
        """Of tanh(`unsquashed`), which float32 could not tell from a bound."""
        log_slope = 2 * (math.log(2) - unsquashed - jax.nn.softplus(-2 * unsquashed))
        return self.inner.log_prob(unsquashed) - log_slope.sum(axis=-1)


class EpsilonGreedy(NamedTuple):
    """The best legal combination of choices or, with chance epsilon, any legal one."""

    values: Array  # [rows, combinations]
    legal: Array | None
    epsilon: Array
    counts: Sequence[int]

    def sample(self, noise: Array) -> Array:
        explores, pick = abs(2 * noise[:, 0] - 1) > 1 - self.epsilon, noise[:, 1].clip(0, 1 - EDGE)
        if self.legal is None:
            any_legal = (pick * self.values.shape[1]).astype(jnp.int32)
        else:
            so_far = jnp.cumsum(self.legal, axis=1)
            any_legal = jnp.argmax(so_far > pick[:, None] * so_far[:, -1:], axis=1)
        index = jnp.where(explores, any_legal, self._best())
        choices = jnp.unravel_index(index, self.counts) if len(self.counts) > 1 else [index]
        return jnp.stack(choices, axis=1).astype(jnp.float32)

    def probabilities(self, counts: Sequence[int]) -> Array:
        """Of each choice's options: flat, like a mask."""
        legal = jnp.ones_like(self.values) if self.legal is None else self.legal
        best = jax.nn.one_hot(self._best(), self.values.shape[1])
        joint = self.epsilon * legal / legal.sum(axis=1, keepdims=True) + (1 - self.epsilon) * best
        table, axes = joint.reshape(-1, *counts), range(1, len(counts) + 1)
        return jnp.hstack([table.sum(axis=[a for a in axes if a != kept]) for kept in axes])

    def _best(self) -> Array:
        values = self.values if self.legal is None else jnp.where(self.legal, self.values, -jnp.inf)
        return jnp.argmax(values, axis=1)


class Joint(NamedTuple):
    """A whole raw action: its choices, then its controls, whichever of the two it has."""

    parts: Sequence[Any]  # Choices, a Gaussian, or both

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

    def kl(self, other: "Joint") -> Array:
        first, *rest = (p.kl(q) for p, q in zip(self.parts, other.parts, strict=True))
        return sum(rest, first)

    def probabilities(self, counts: Sequence[int]) -> Array:
        return self.parts[0].probabilities(counts)


def _split(array: Array, sizes: Sequence[int]) -> list[Array]:
    return jnp.split(array, np.cumsum(sizes)[:-1], axis=-1) if len(sizes) > 1 else [array]
