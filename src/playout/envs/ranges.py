"""The ranges from which each episode's world is drawn, and the arithmetic of its disturbances."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, unknown

# What can be drawn in any environment, and its value where it is not.
DISTURBANCES = {"sensor_noise": 0.0, "action_delay": 0.0, "push": 0.0, "push_every": 50.0}
MOST_DELAY = 1000  # steps
KICK = 3  # numbers in a push
DRAWN = "drawn:"  # before a range's name, the note of where in it an episode lies, from 0 to 1


class Range(NamedTuple):
    name: str
    low: float
    high: float
    relative: bool = False  # it scales the parameter, which may be an array
    levels: tuple[float, ...] = ()  # if given, the only values that are drawn

    @classmethod
    def parse(cls, text: str) -> "Range":
        name, _, ends = (word.strip() for word in text.partition("="))
        words = [word.strip() for word in ends.split(":")]
        relative = [word.endswith("%") for word in words]
        try:
            values = [float(word.removesuffix("%")) / (100 if relative[0] else 1) for word in words]
        except ValueError:
            values = [math.nan]
        if len(words) > 2 or len(set(relative)) > 1 or not np.isfinite(values).all():
            raise PlayoutError(
                f"Give a range as mass=0.5:2, mass=80%:120% or mass=1.5, not {text!r}."
            )
        low, high = values[0], values[-1]
        if low > high:
            raise PlayoutError(f"In {text!r}, give the lower end first.")
        if name in DISTURBANCES and (relative[0] or low < (name == "push_every")):
            raise PlayoutError(f"{name} takes plain numbers from {int(name == 'push_every')} up.")
        if name != "action_delay":
            return cls(name, low, high, relative[0])
        if low % 1 or high % 1 or high > MOST_DELAY:
            raise PlayoutError(f"action_delay takes whole steps, up to {MOST_DELAY:,}.")
        return cls(name, low, high, levels=tuple(range(int(low), int(high) + 1)))

    def at(self, place: Any) -> Any:
        """`place` is uniform from 0 to 1, in NumPy or JAX."""
        if not self.levels:
            return self.low + place * (self.high - self.low)
        return array_namespace(place).asarray(self.levels)[self.level(place)]

    def level(self, place: Any) -> Any:
        return (place * len(self.levels)).astype(np.int32).clip(0, len(self.levels) - 1)

    def applied(self, nominal: Any, place: Any) -> Any:
        return nominal * self.at(place) if self.relative else 0 * nominal + self.at(place)


Ranges = Mapping[str, Range]


def parsed(texts: Iterable[str]) -> dict[str, Range]:
    return {one.name: one for one in map(Range.parse, texts)}


def varying(ranges: Ranges) -> list[str]:
    """The notes of the ranges that have any width."""
    return [DRAWN + name for name, one in ranges.items() if one.low < one.high]


def notes(ranges: Ranges, places: Any) -> dict[str, Any]:
    return {DRAWN + name: place for name, place in zip(ranges, places, strict=True)}


def disturbance(ranges: Ranges, name: str, places: Any) -> Any:
    return (
        ranges[name].at(places[list(ranges).index(name)]) if name in ranges else DISTURBANCES[name]
    )


def looked_up(root: Any, name: str) -> Any:
    """A parameter by its dotted name: numbers, in attributes or under keys."""
    for step in name.split("."):
        if step in root if isinstance(root, Mapping) else hasattr(root, step):
            root = root[step] if isinstance(root, Mapping) else getattr(root, step)
            continue
        fields = root if isinstance(root, Mapping) else getattr(root, "_fields", dir(root))
        known = [str(field) for field in fields if not str(field).startswith("_")]
        hint = "The environment has none like it." if len(known) > 30 else ""
        raise unknown("parameter", step, [*known, *DISTURBANCES], hint)
    if isinstance(root, list | tuple) or np.asarray(root).dtype.kind not in "iuf":
        raise PlayoutError(f"The parameter {name} is {root!r}, not a number or an array of them.")
    return root


def noisy_parts(spaces: Spaces) -> list[int]:
    """Images and discrete parts get no noise."""
    return [i for i, part in enumerate(spaces.observations) if part.space.dtype.kind == "f"]


def require_fit(ranges: Ranges, spaces: Spaces, can_push: bool, signature: str) -> None:
    if "sensor_noise" in ranges and not noisy_parts(spaces):
        raise PlayoutError("sensor_noise needs observations that are real numbers.")
    if "action_delay" in ranges and spaces.masked:
        raise PlayoutError("action_delay cannot go with masks: a late action may be illegal.")
    if "push" in ranges and not can_push:
        raise PlayoutError(
            f"To be pushed, the environment needs a method {signature}, which adds a kick of "
            f"{KICK} numbers to its speeds."
        )
