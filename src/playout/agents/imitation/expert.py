"""Asking a user's expert function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from playout.control.answers import raw_actions
from playout.envs.host import HostEnvs, parts_in
from playout.errors import PlayoutError, describe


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
        rows = zip(self.spaces.each_observation(parts), masks, strict=True)
        try:
            answers = [self.function(seen, *[mask] * self.takes_mask) for seen, mask in rows]
        except Exception as error:
            raise PlayoutError(f"The expert raised {describe(error)}") from error
        return raw_actions(self.spaces.actions, answers, "expert", self.function, masks)
