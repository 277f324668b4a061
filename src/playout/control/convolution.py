"""The convolutional network that an image's size calls for."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.backend import on_cpu
from playout.control.layers import Layer

CHUNK_PRODUCTS = 2**27  # a CPU takes images in chunks of this much work, which stay in its cache

Transform = Callable[[Array], Array]


class Stage(NamedTuple):
    channels: int
    kernel: int
    stride: int

    def side_after(self, side: int) -> int:
        """An edge that the strides would miss is padded instead, so that no pixel goes unseen."""
        return math.ceil(max(side - self.kernel, 0) / self.stride) + 1

    def side_needed(self, side: int) -> int:
        return (self.side_after(side) - 1) * self.stride + self.kernel


# By the shortest side that each serves: its stages, and the width of its last, dense layer.
DESIGNS = {
    36: ([Stage(32, 8, 4), Stage(64, 4, 2), Stage(64, 3, 1)], 512),  # Mnih et al. 2015
    16: ([Stage(16, 4, 2), Stage(32, 4, 2)], 256),
    0: ([Stage(16, 3, 1)], 128),  # MinAtar's (Young and Tian 2019)
}
HALVING, MOST_POSITIONS = Stage(64, 4, 2), 144


class CNN:
    def __init__(self, height: int, width: int, channels: int) -> None:
        stages, self.width = next(d for side, d in DESIGNS.items() if min(height, width) >= side)
        self.stages, self.shapes, self.products = list(stages), [], 0
        for i, stage in enumerate(self.stages):
            height, width = stage.side_after(height), stage.side_after(width)
            self.shapes.append((stage.kernel**2 * channels, stage.channels))
            self.products += height * width * math.prod(self.shapes[-1])
            channels = stage.channels
            if i + 1 == len(self.stages) and height * width > MOST_POSITIONS:
                self.stages.append(HALVING)
        self.shapes.append((height * width * channels, self.width))
        self.products += math.prod(self.shapes[-1])  # multiplications for one image
        self.size = sum(map(math.prod, self.shapes))  # its weights

    def init(self, rng: np.random.Generator) -> list[Layer]:
        return [Layer.init(rng, *shape) for shape in self.shapes]

    def apply(
        self, layers: list[Layer], raw: Array, picture: Transform, activate: Transform
    ) -> Array:
        """[rows, self.width]. `picture` makes [rows, height, width, channels] of `raw`."""

        def convolved(raw: Array) -> Array:
            x = picture(raw)
            for stage, layer in zip(self.stages, layers[:-1], strict=True):
                spare = [(0, stage.side_needed(side) - side) for side in x.shape[1:3]]
                x = jnp.pad(x, [(0, 0), *spare, (0, 0)])
                kernel = layer.weight.reshape(stage.kernel, stage.kernel, -1, stage.channels)
                x = activate(convolve(x, kernel, (stage.stride, stage.stride)) + layer.bias)
            return x.reshape(len(x), -1)

        rows = len(raw)
        most = max(CHUNK_PRODUCTS // self.products, 1) if on_cpu() else rows
        chunk = max(n for n in range(1, min(most, rows) + 1) if rows % n == 0)
        if chunk == rows:
            return activate(layers[-1](convolved(raw)))
        flat = jax.lax.map(convolved, raw.reshape(-1, chunk, *raw.shape[1:]))
        return activate(layers[-1](flat.reshape(rows, -1)))


def convolve(x: Array, kernel: Array, strides: tuple[int, int]) -> Array:
    """[rows, height, width, inputs] by [height, width, inputs, outputs], without padding."""
    if not on_cpu():
        return _plain(x, kernel, strides)
    sides = zip(x.shape[1:3], kernel.shape, strides, strict=False)
    height, width = (side - (side - reach) % stride for side, reach, stride in sides)
    return _cpu_convolution(x[:, :height, :width], kernel, strides)


def _plain(
    x: Array, kernel: Array, strides: Any = (1, 1), padding: Any = "VALID", **more: Any
) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, **more
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _cpu_convolution(x: Array, kernel: Array, strides: tuple[int, int]) -> Array:
    return _plain(x, kernel, strides)


def _cpu_gradients(strides: Any, inputs: tuple[Array, Array], upstream: Array) -> Any:
    """Inside a loop, XLA's CPU has fast convolutions for one layout only, and JAX's gradients ask
    for others, at a fortieth of the speed. These are the same, with the transposes made real."""
    (x, kernel), real = inputs, jax.lax.optimization_barrier
    mirrored = real(kernel[::-1, ::-1].transpose(0, 1, 3, 2))
    border = [(reach - 1, reach - 1) for reach in kernel.shape[:2]]
    by_input = _plain(
        real(x.transpose(3, 1, 2, 0)), real(upstream.transpose(1, 2, 0, 3)), rhs_dilation=strides
    )
    return (
        _plain(upstream, mirrored, padding=border, lhs_dilation=strides),
        real(by_input).transpose(1, 2, 0, 3),
    )


_cpu_convolution.defvjp(lambda x, k, strides: (_plain(x, k, strides), (x, k)), _cpu_gradients)
