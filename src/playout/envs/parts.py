"""Gymnasium's spaces as flat lists of arrays, which is how networks and trajectories see them."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from playout.errors import PlayoutError, unknown

MAX_NESTING = 16
MAX_WIDTH = 10**8  # of an observation or action once discrete parts are one-hot

Path = tuple[str | int, ...]


class Named(spaces.Discrete):
    """An MDP's states or actions."""

    def __init__(self, names: Sequence[Any]) -> None:
        super().__init__(len(names))
        self.names = list(names)
        self._indices = {str(name): i for i, name in enumerate(names)}

    def index(self, name: str) -> int:
        if name not in self._indices:
            raise unknown("name", name, list(self._indices)[:10_000], "The MDP has none like it.")
        return self._indices[name]

    def __repr__(self) -> str:
        return f"Named({', '.join(map(repr, self.names[:5]))}{', ...' * (len(self.names) > 5)})"


@dataclass(frozen=True)
class Part:
    """One array of a possibly nested observation or action."""

    name: str  # as the user would write it: observation['speed']
    path: Path
    space: Any

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape)

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def discrete(self) -> bool:
        return not isinstance(self.space, spaces.Box)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How many values each entry of a discrete part can take: [size]."""
        if isinstance(self.space, spaces.MultiBinary):
            return np.full(self.size, 2)
        return np.ravel(self.space.nvec if hasattr(self.space, "nvec") else self.space.n)

    @functools.cached_property
    def start(self) -> np.ndarray:
        return np.broadcast_to(getattr(self.space, "start", 0), self.shape).astype(np.int32)

    @functools.cached_property
    def dtype(self) -> type:
        """What trajectories hold: images stay bytes."""
        if self.discrete:
            return np.int32
        return np.uint8 if self.space.dtype in (np.uint8, bool) else np.float32

    @property
    def complaint(self) -> str:
        fault = f"outside its space {self.space}" if self.discrete else "NaN or infinite"
        return f"{self.name} is {fault}"

    def invalid(self, values: Any) -> Any:
        """Flags the entries of [..., *shape] that earn the `complaint`, in NumPy or JAX."""
        if self.discrete:
            return (values < self.start) | (values >= self.start + self.counts.reshape(self.shape))
        return ~(abs(values) < np.inf)

    def find(self, whole: Any) -> Any:
        try:
            return functools.reduce(operator.getitem, self.path, whole)
        except (LookupError, TypeError):
            raise PlayoutError(f"{self.name} is missing") from None

    def rows_of(self, values: np.ndarray, rows: int) -> np.ndarray:
        """[rows, *shape], from that or from a flat row of numbers each."""
        flat = [(self.size,), *[()] * (self.size == 1)]
        if len(values) != rows or values.shape[1:] not in (self.shape, *flat):
            raise PlayoutError(
                f"{self.name} has shape {values.shape}, "
                f"but {rows:,} step(s) need {(rows, *self.shape)}"
            )
        return values.reshape(rows, *self.shape)

    def pick(self, whole: Any) -> Any:
        """This part of one observation, refused unless it has the space's shape."""
        value = self.find(whole) if self.path else whole
        if getattr(value, "shape", None) != self.shape:
            found = _shape(value)
            if found != self.shape:
                raise PlayoutError(f"{self.name} has shape {found}, but its space has {self.shape}")
        return value


def _shape(nested: Any) -> tuple[int, ...] | str:
    """The shape of nested lists, which may hold traced arrays or be ragged."""
    if not isinstance(nested, list | tuple):
        return np.shape(nested)
    inner = {_shape(item) for item in nested} or {()}
    shape = inner.pop()
    return "(ragged)" if inner or isinstance(shape, str) else (len(nested), *shape)


def parts_of(space: Any, name: str, path: Path = ()) -> Iterator[Part]:
    if len(path) > MAX_NESTING:
        raise PlayoutError(f"The {name} space is nested more than {MAX_NESTING} deep.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: Any = sorted(space, key=str) if isinstance(space, spaces.Dict) else range(len(space))
        for key in keys:
            yield from parts_of(space[key], name, (*path, key))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Part(name + "".join(f"[{key!r}]" for key in path), path, space)
    else:
        raise PlayoutError(
            f"The {name} space {space} is not supported. Describe it with gymnasium.spaces: "
            "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )


def nest(space: Any, parts: Sequence[Part], values: Iterable[Any]) -> Any:
    """A value for each part, put together in the structure of their `space`."""
    by_path = {part.path: value for part, value in zip(parts, values, strict=True)}

    def built(space: Any, path: Path) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: built(space[key], (*path, key)) for key in space}
        if isinstance(space, spaces.Tuple):
            return tuple(built(inner, (*path, i)) for i, inner in enumerate(space))
        return by_path[path]

    return built(space, ())


def checked_parts(space: Any, name: str) -> list[Part]:
    parts = list(parts_of(space, name))
    if not 0 < width_of(parts) <= MAX_WIDTH:
        raise PlayoutError(
            f"The {name} space {space} needs {width_of(parts):,} numbers; "
            f"from 1 to {MAX_WIDTH:,} are supported."
        )
    return parts


def width_of(parts: list[Part]) -> int:
    return sum(int(part.counts.sum()) if part.discrete else part.size for part in parts)
