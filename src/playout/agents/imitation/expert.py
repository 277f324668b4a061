"""Asking a user's expert function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from playout.control.demonstrations import faults, illegal
from playout.envs.host import HostEnvs, parts_in
from playout.envs.parts import nest
from playout.errors import PlayoutError, describe, where_defined


class Expert:
    """A user's function of one observation alone, which may also take its mask."""

    def __init__(self, function: Callable[..., Any], envs: HostEnvs) -> None:
        self.function, self.envs, self.spaces = function, envs, envs.spaces
        second = list(inspect.signature(function).parameters.values())[1:2]
        wanted = any("mask" in one.name or one.default is one.empty for one in second)
        self.takes_mask = self.spaces.masked and wanted

    def respond(self, records: np.ndarray, memory: Any, noise: np.ndarray) -> Any:
        raw = np.zeros((len(records), self.spaces.actions.size), np.float32)
        live = ~np.broadcast_to(self.envs.about_to_skip, len(records))
        if live.any():
            raw[live] = self.actions(parts_in(records["observation"][live]), records["mask"][live])
        return raw, memory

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
            for _, cause in faults(actions.parts, columns, bounded=False):
                raise PlayoutError(cause)
            raw = actions.encode(columns)
            for _, cause in illegal(actions, raw, masks):
                raise PlayoutError(cause)
        except (ValueError, TypeError) as error:
            raise PlayoutError(
                f"In the expert's answer, {error}.{where_defined(self.function)}"
            ) from None
        return raw
