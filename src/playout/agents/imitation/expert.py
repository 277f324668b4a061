"""Asking a user's expert function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from playout.control.demonstrations import faults, illegal
from playout.envs.host import parts_in
from playout.envs.parts import nest
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe, where_defined


class Expert:
    """A user's function of an observation and, if it takes one and there is one, a mask."""

    def __init__(self, function: Callable[..., Any], spaces: Spaces) -> None:
        self.function, self.spaces = function, spaces
        self.takes_mask = spaces.masked and len(inspect.signature(function).parameters) > 1

    def respond(self, records: np.ndarray, memory: Any, noise: np.ndarray) -> Any:
        return self.actions(parts_in(records["observation"]), records["mask"]), memory

    def actions(self, parts: Sequence[np.ndarray], masks: np.ndarray) -> np.ndarray:
        spaces, actions = self.spaces, self.spaces.actions
        own = [x.astype(p.space.dtype) for p, x in zip(spaces.observations, parts, strict=True)]
        try:
            answers = [
                self.function(
                    nest(spaces.observation_space, spaces.observations, row),
                    *[mask] * self.takes_mask,
                )
                for *row, mask in zip(*own, masks, strict=True)
            ]
        except Exception as error:
            raise PlayoutError(f"The expert raised {describe(error)}") from error
        try:
            columns = [
                np.array([part.find(one) for one in answers], float) for part in actions.parts
            ]
            columns = [
                part.rows_of(x, len(answers))
                for part, x in zip(actions.parts, columns, strict=True)
            ]
            raw = actions.encode(columns)
            for _, cause in faults(actions.parts, columns, bounded=False) + illegal(
                actions, raw, masks
            ):
                raise PlayoutError(cause)
        except (ValueError, TypeError) as error:
            raise PlayoutError(
                f"In the expert's answer, {error}.{where_defined(self.function)}"
            ) from None
        return raw
