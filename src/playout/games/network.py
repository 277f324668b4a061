"""The policy-and-value network: convolutions over a board, if any, then dense residual blocks."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.convolution import convolve
from playout.control.layers import Layer
from playout.errors import PlayoutError
from playout.games.arena import Spec
from playout.games.settings import Shape

SQUEEZED = 4  # channels that a tower hands to the dense layers
LINE = 4  # the side of a lone convolution, which has no others to widen its view
MANY_ACTIONS, NARROW = 1024, 48  # a policy so wide is made from this few features

Block = tuple[Layer, Layer]


def residual_blocks(
    rng: np.random.Generator, count: int, width: int, cells: int = 1
) -> list[Block]:
    """Each starts as the identity, which lets a deep stack train without normalisation."""
    return [
        (Layer.init(rng, cells * width, width), Layer.init(rng, cells * width, width, 0))
        for _ in range(count)
    ]


def through(blocks: Sequence[Block], x: Array, apply: Any = Layer.__call__) -> Array:
    for first, second in blocks:
        x = x + apply(second, jax.nn.relu(apply(first, jax.nn.relu(x))))
    return jax.nn.relu(x)


class Network:
    def __init__(self, spec: Spec, shape: Shape, policy: bool = True) -> None:
        if shape.channels and len(spec.shape) != 3:
            raise PlayoutError(
                f"channels needs observations of [rows, columns, planes], not {spec.shape}."
            )
        self.spec, self.shape, self.actions = spec, shape, spec.actions * policy
        self.tower, self.cells = bool(shape.channels and shape.blocks), math.prod(spec.shape[:2])
        # Where moves are cells, as in Go, a tower also rates each cell by itself.
        self.by_cell = self.tower and self.actions - self.cells in (0, 1)

    def init(self, rng: np.random.Generator) -> dict[str, Any]:
        shape, seen, weights = self.shape, self.spec.shape, dict[str, Any]()
        inputs = math.prod(seen)
        if self.tower:
            weights["stem"] = Layer.init(rng, 9 * seen[2], shape.channels)
            weights["tower"] = residual_blocks(rng, shape.blocks, shape.channels, 9)
            weights["squeeze"] = Layer.init(rng, shape.channels, SQUEEZED + 1, 0.5)
            inputs = self.cells * SQUEEZED + shape.channels
        elif shape.channels:
            side = min(LINE, *seen[:2])
            weights["stem"] = Layer.init(rng, side * side * seen[2], shape.channels)
            inputs = (seen[0] - side + 1) * (seen[1] - side + 1) * shape.channels
        weights["entry"] = Layer.init(rng, inputs, shape.width)
        # Without a bias, an empty board would wake no unit.
        weights["entry"].bias[:] = rng.normal(0, 0.2, shape.width)
        if len(seen) == 3:
            weights["counts"] = Layer.init(rng, seen[2], shape.width, 0.1)
        weights["blocks"] = residual_blocks(rng, shape.depth, shape.width)
        weights["value"] = Layer.init(rng, shape.width, 1, 0.01)
        if self.actions:
            features = min(shape.width, NARROW) if self.actions > MANY_ACTIONS else shape.width
            weights["policy"] = Layer.init(rng, features, self.actions, 0.01)
        return weights

    def __call__(self, weights: Any, observation: Array) -> tuple[Array, Array]:
        """Logits [rows, actions], and values [rows] in units of the game's reward scale."""
        features, by_cell = self.features(weights, observation)
        logits, value = self.heads(weights, features)
        if self.by_cell:
            logits += jnp.pad(by_cell, [(0, 0), (0, self.actions - self.cells)])
        return logits, value

    def heads(self, weights: Any, features: Array) -> tuple[Any, Array]:
        policy, value = weights.get("policy"), weights["value"](features)[:, 0]
        return policy and policy(features[:, : len(policy.weight)]), value

    def features(self, weights: Any, observation: Array, more: Any = 0) -> tuple[Array, Any]:
        x = observation.astype(np.float32) / np.array(self.spec.observation_scale, np.float32)
        flat, by_cell, rows = x, None, len(x)
        if self.tower:
            board = through(weights["tower"], _convolved(weights["stem"], x), _convolved)
            squeezed = weights["squeeze"](jax.lax.collapse(board, 0, 3))
            squeezed = squeezed.reshape(rows, self.cells, -1)
            cells = jax.nn.relu(squeezed[..., 1:]).reshape(rows, -1)
            flat, by_cell = jnp.hstack([cells, board.mean(axis=(1, 2))]), squeezed[..., 0]
        elif self.shape.channels:
            # Squared, so that three in a row stand well out from two.
            flat = jnp.square(jax.nn.relu(_convolved(weights["stem"], x, border=0)))
        entered = weights["entry"](jax.lax.collapse(flat, 1)) + more
        if "counts" in weights:  # how many of each piece there are is learned once, not per square
            entered += weights["counts"](jnp.arcsinh(x.sum(axis=(1, 2))))
        return through(weights["blocks"], entered), by_cell


def _convolved(layer: Layer, x: Array, border: int = 1) -> Array:
    side = math.isqrt(len(layer.weight) // x.shape[-1])
    padded = jnp.pad(x, [(0, 0), (border, border), (border, border), (0, 0)])
    return convolve(padded, layer.weight.reshape(side, side, x.shape[-1], -1), (1, 1)) + layer.bias
