"""Dense and recurrent layers, as plain arrays and pure functions."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.backend import on_cpu

HIDDEN_GAIN = math.sqrt(2)
LARGEST_ORTHOGONAL = 2**17  # weights; larger random matrices are nearly so, and slow to factorise


class Layer(NamedTuple):
    weight: Any  # [inputs, outputs]
    bias: Any

    @classmethod
    def init(
        cls, rng: np.random.Generator, inputs: int, outputs: int, gain: float = HIDDEN_GAIN
    ) -> "Layer":
        """Orthogonal (Saxe et al. 2014), in NumPy so that starting a run compiles nothing."""
        tall = rng.normal(size=(max(inputs, outputs), min(inputs, outputs)))
        if tall.size <= LARGEST_ORTHOGONAL:
            q, r = np.linalg.qr(tall)
            tall = q * np.sign(np.diag(r))
        else:
            tall /= math.sqrt(len(tall))
        weight = gain * (tall if inputs >= outputs else tall.T)
        return cls(np.asarray(weight, np.float32, order="C"), np.zeros(outputs, np.float32))

    def __call__(self, x: Array) -> Array:
        return product(x, self.weight) + self.bias


def init_layers(rng: np.random.Generator, widths: Sequence[int], last_gain: float) -> list[Layer]:
    gains = [HIDDEN_GAIN] * (len(widths) - 2) + [last_gain]
    shapes = zip(itertools.pairwise(widths), gains, strict=True)
    return [Layer.init(rng, *shape, gain) for shape, gain in shapes]


def apply_layers(layers: Sequence[Layer], x: Array, activate: Callable[[Array], Array]) -> Array:
    """[rows, inputs] -> [rows, outputs]"""
    for layer in layers[:-1]:
        x = activate(layer(x))
    return layers[-1](x)


def activation(name: str, layer_norm: bool) -> Callable[[Array], Array]:
    """A layer norm needs no gain of its own here, since a dense layer always follows."""
    plain = getattr(jax.nn, name)
    return jax.jit(lambda x: plain(_standardised(x))) if layer_norm else plain


def _standardised(x: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    # With more slack than usual, so that a row near zero stays near zero.
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + 1e-3)


def product(x: Array, weight: Array) -> Array:
    return _cpu_product(x, weight) if on_cpu() else x @ weight


@jax.custom_vjp
def _cpu_product(x: Array, weight: Array) -> Array:
    return x @ weight


def _cpu_product_gradients(inputs: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    """XLA's fast CPU kernels refuse a transposed left side, so the cheaper one is made real."""
    (x, weight), real = inputs, jax.lax.optimization_barrier
    if x.size <= upstream.size + weight.size:
        return upstream @ weight.T, real(x.T) @ upstream
    return upstream @ weight.T, real(real(upstream.T) @ x).T


_cpu_product.defvjp(lambda x, weight: (x @ weight, (x, weight)), _cpu_product_gradients)


class GRU(NamedTuple):
    """A gated recurrent unit (Cho et al. 2014)."""

    entry: Layer  # inputs -> 3 * size
    loop: Any  # [size, 3 * size]

    @classmethod
    def init(cls, rng: np.random.Generator, inputs: int, size: int) -> "GRU":
        entry = Layer.init(rng, inputs, 3 * size, math.sqrt(max(1, size / inputs)))
        # Units start out keeping things for different spans (Tallec and Ollivier 2018).
        entry.bias[size : 2 * size] = np.linspace(-1, 3, size)
        return cls(entry, np.hstack([Layer.init(rng, size, size, 1).weight for _ in range(3)]))

    def step(self, hidden: Array, x: Array) -> Array:
        return self._advanced(hidden, self.entry(x))

    def run(self, hidden: Array, x: Array, first: Array) -> Array:
        """Over x [sequences, time, inputs] from `hidden`, which is cleared wherever `first`."""

        def step(hidden: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            entered, first = inputs
            hidden = self._advanced(jnp.where(first[:, None], 0, hidden), entered)
            return hidden, hidden

        by_time = x.swapaxes(0, 1)
        entered = self.entry(jax.lax.collapse(by_time, 0, 2)).reshape(*by_time.shape[:2], -1)
        return jax.lax.scan(step, hidden, (entered, first.T))[1].swapaxes(0, 1)

    def _advanced(self, hidden: Array, entered: Array) -> Array:
        new, old = jnp.split(entered, 3, axis=1), jnp.split(product(hidden, self.loop), 3, axis=1)
        read, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        return keep * hidden + (1 - keep) * jnp.tanh(new[2] + read * old[2])
