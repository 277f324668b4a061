"""What an agent knows of an environment, and how a run folder records it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from playout.envs.actions import Actions
from playout.envs.parts import MAX_WIDTH, Named, Part, checked_parts, nest, width_of
from playout.errors import PlayoutError

NOTES = ("cost", "success", "intervened")
SMALLEST_IMAGE, SMALLEST_GREY_IMAGE = 5, 16  # sides; a smaller plain matrix is likelier a table


class Spaces:
    notes: tuple[str, ...] = NOTES  # the numbers that are read from a step's `info`
    stacked = 1  # frames along each part's first axis, where the environment itself stacks them

    def __init__(self, observation_space: Any, action_space: Any, masked: bool = False) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = checked_parts(observation_space, "observation")
        self.actions = Actions(action_space)
        self.masked = masked and bool(self.actions.counts)
        self.mask_size = sum(self.actions.counts) if self.masked else 0

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            Spaces,
            (self.observation_space, self.action_space, self.masked),
            {"notes": self.notes},
        )

    def each_observation(self, parts: Sequence[np.ndarray]) -> list[Any]:
        """Each part's [rows, ...] -> for each row, what the environment itself would give."""
        own = [x.astype(p.space.dtype) for p, x in zip(self.observations, parts, strict=True)]
        if not self.observations[0].path:
            return list(own[0])
        rows = zip(*own, strict=True)
        return [nest(self.observation_space, self.observations, row) for row in rows]

    def features(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """[rows, width], with discrete parts one-hot."""
        columns = []
        for part, values in zip(self.observations, parts, strict=True):
            flat = np.reshape(values, (len(values), -1))
            if part.discrete:
                hot = np.zeros((len(flat), part.counts.sum()), bool)
                starts = part.counts.cumsum() - part.counts - part.start.ravel()
                inside = (flat + starts).clip(0, hot.shape[1] - 1)  # a last state may not be
                np.put_along_axis(hot, inside, True, axis=1)
                flat = hot
            columns.append(flat)
        return np.hstack(columns, dtype=np.float32)

    def noting(self, names: Any) -> "Spaces":
        """`names` may be anything that an environment happens to call its `measures`."""
        if isinstance(names, list | tuple | dict) and all(isinstance(x, str) for x in names):
            self.notes = tuple(dict.fromkeys([*self.notes, *names]))
        return self

    @property
    def observation_bytes(self) -> int:
        """Of one observation, with its discrete parts one-hot."""
        return sum(width_of([part]) * np.dtype(part.dtype).itemsize for part in self.observations)

    @property
    def large(self) -> bool:
        return self.actions.size > 3 or width_of(self.observations) > 64

    @property
    def only_images(self) -> bool:
        return len(self.image_planes) == len(self.observations)

    @property
    def image_planes(self) -> dict[int, int]:
        """For each part that is an image, the axis of its height, from the end. Width is next."""
        planes = {}
        for i, part in enumerate(self.observations):
            shape = () if part.discrete else part.shape[self.stacked > 1 :]
            if len(shape) > 2:  # channels are the end that leaves a square, or else the shorter
                first, middle, last = shape[-3:]
                axis = -2 if first != middle and (middle == last or first < last) else -3
                if min(shape[axis], shape[axis + 1]) >= SMALLEST_IMAGE:
                    planes[i] = axis
            elif len(shape) == 2 and min(shape) >= SMALLEST_GREY_IMAGE:
                planes[i] = -2
        return planes

    def to_json(self) -> dict[str, Any]:
        observation, action = _to_json(self.observation_space), _to_json(self.action_space)
        flags = {"masked": self.masked} | ({"stacked": self.stacked} if self.stacked > 1 else {})
        return {"observation": observation, "action": action, **flags}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Spaces":
        found = cls(_from_json(saved["observation"]), _from_json(saved["action"]), saved["masked"])
        found.stacked = int(saved.get("stacked", 1))
        return found

    def require_match(self, env: "Spaces") -> None:
        """Refuses an environment that a policy for these spaces would misread or misdrive."""

        def scale(parts: list[Part]) -> list[Any]:
            return [(p.path, {**_to_json(p.space), "dtype": None}) for p in parts]

        def layout(parts: list[Part]) -> list[Any]:  # an observation's bounds are never used
            return [scale([p]) if p.discrete else (p.path, p.shape) for p in parts]

        if layout(self.observations) != layout(env.observations):
            kind, ours, theirs = "observation", self.observation_space, env.observation_space
        elif scale(self.actions.parts) != scale(env.actions.parts):
            kind, ours, theirs = "action", self.action_space, env.action_space
        else:
            return
        raise PlayoutError(
            f"The policy was trained for the {kind} space {ours}, but the environment has {theirs}."
        )


def _to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "items": [[key, _to_json(space[key])] for key in space]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [_to_json(inner) for inner in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Named):
        return {"type": "Named", "names": space.names}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    common = {"dtype": space.dtype.name}
    if isinstance(space, spaces.MultiDiscrete):
        fields = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **fields, **common}
    low, high = _bound_to_json(space.low), _bound_to_json(space.high)
    return {"type": "Box", "shape": list(space.shape), "low": low, "high": high, **common}


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """Flat, a single value where all are equal, and infinity as text, which JSON lacks."""
    values = bound.ravel()[: 1 if np.all(bound == bound.ravel()[:1]) else None].tolist()
    return [value if math.isfinite(value) else str(value) for value in values]


def _from_json(saved: dict[str, Any]) -> Any:
    match saved["type"]:
        case "Dict":
            return spaces.Dict([(key, _from_json(inner)) for key, inner in saved["items"]])
        case "Tuple":
            return spaces.Tuple(_from_json(inner) for inner in saved["items"])
        case "MultiBinary":
            return spaces.MultiBinary(saved["n"])
        case "Named":
            return Named(saved["names"])
        case "Discrete":
            return spaces.Discrete(saved["n"], start=saved["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(saved["nvec"], saved["dtype"], start=saved["start"])
    shape, dtype = saved["shape"], saved["dtype"]
    if math.prod(shape) > MAX_WIDTH:
        raise ValueError(f"a space of shape {shape} is too large")
    low, high = (np.resize(np.array(saved[end], dtype), shape) for end in ("low", "high"))
    return spaces.Box(low, high, dtype=dtype)
