"""How Numba compiles the project's inner loops, and the random numbers that they draw.

A generator is one uint64 in an array, so it is saved like any other state, and handing it to
compiled code costs nothing; NumPy's costs more than a bandit's whole decision.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
# Kernels allocate nothing, which lets them drop reference counting: most of a small step's cost.
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
INLINED: dict[str, Any] = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}


def kernel(function: F) -> F:
    """Called from Python, and cached on disk."""
    return numba.njit(cache=True, **OPTIONS)(function)


def inlined(function: F) -> F:
    """Called from kernels."""
    return numba.njit(**INLINED)(function)


def generators(*entropy: int, count: int = 1) -> np.ndarray:
    """[count, 1]: independent generators."""
    return np.random.SeedSequence(entropy).generate_state(count, np.uint64).reshape(count, 1)


@inlined
def _bits(rng: np.ndarray) -> Any:
    """SplitMix64 (Steele, Lea and Flood 2014)."""
    z = rng[0] = rng[0] + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def uniform(rng: np.ndarray) -> float:
    """In [0, 1)."""
    return np.int64(_bits(rng) >> np.uint64(11)) * 2.0**-53


@inlined
def below(rng: np.ndarray, count: int) -> int:
    return int(uniform(rng) * count)


def _ziggurat() -> tuple[np.ndarray, np.ndarray]:
    """The widths and heights of 256 layers of equal area under exp(-x^2 / 2)."""
    area, widths = 4.92867323399e-3, [TAIL]
    while len(widths) < 255:
        widths.append(
            math.sqrt(-2 * math.log(area / widths[-1] + math.exp(-(widths[-1] ** 2) / 2)))
        )
    edges = np.array([area / math.exp(-(TAIL**2) / 2), *widths, 0])
    return edges, np.exp(-(edges**2) / 2)


TAIL = 3.6541528853610088
WIDTHS, HEIGHTS = _ziggurat()


@inlined
def normal(rng: np.ndarray) -> float:
    """The ziggurat method (Marsaglia and Tsang 2000)."""
    while True:
        bits = _bits(rng)
        layer = np.int64(bits & np.uint64(255))
        x = (np.int64(bits) >> 11) * 2.0**-52 * WIDTHS[layer]
        if abs(x) < WIDTHS[layer + 1]:
            return x
        if layer > 0:
            height = HEIGHTS[layer] + uniform(rng) * (HEIGHTS[layer + 1] - HEIGHTS[layer])
            if height < math.exp(-x * x / 2):
                return x
        while layer == 0:
            beyond = -math.log(1 - uniform(rng)) / TAIL
            if -2 * math.log(1 - uniform(rng)) > beyond * beyond:
                return math.copysign(TAIL + beyond, x)


@inlined
def gamma(rng: np.ndarray, shape: float) -> float:
    """For a shape of at least 1 (Marsaglia and Tsang 2000)."""
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x, u = normal(rng), 1 - uniform(rng)
        v = (1 + c * x) ** 3
        if v > 0 and (u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v))):
            return d * v
