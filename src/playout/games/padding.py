"""Compiled functions of any number of rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from playout.control import backend


def _padded(rows: int) -> int:
    return 1 if rows == 1 else max(32, 1 << (rows - 1).bit_length())


def padded_sizes(most: int) -> set[int]:
    return set(map(_padded, range(1, most + 1)))


def for_any_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function(shared, *arrays)`, in NumPy. Rows are padded, so that few sizes are compiled."""
    compiled = backend.jit(function)

    def call(shared: Any, *arrays: np.ndarray) -> Any:
        rows = len(arrays[0])
        if (size := _padded(rows)) > rows:
            arrays = tuple(x[np.minimum(np.arange(size), rows - 1)] for x in arrays)
        return jax.tree.map(lambda x: np.asarray(x)[:rows], compiled(shared, *arrays))

    return call
