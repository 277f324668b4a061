"""Trees of arrays to and from the flat, named arrays of a checkpoint."""

from typing import Any

import jax
import numpy as np

from playout.control.backend import fetched
from playout.errors import PlayoutError
from playout.runs.job import Arrays


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def to_arrays(tree: Any) -> Arrays:
    return {_name(path): fetched(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def from_arrays(like: Any, arrays: Arrays) -> Any:
    """A tree with the structure, shapes and types of `like`."""

    def saved(path: Any, leaf: Any) -> np.ndarray:
        array = arrays.get(_name(path))
        if array is None or (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            found = "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
            raise PlayoutError(
                f"The checkpoint does not fit this run's settings and environment: for "
                f"{_name(path)} it holds {found}, not {leaf.dtype}{list(leaf.shape)}."
            )
        return array

    return jax.tree.map_with_path(saved, like)


def stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
