"""What is read from every trajectory, whichever collector made it: episodes and flaws."""

import functools
import operator
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from playout.control.agent import Trajectory
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError


def count_episodes(trajectory: Trajectory) -> dict[str, Any]:
    ended, xp = trajectory.ended, array_namespace(trajectory.ended)
    lengths = xp.where(ended, trajectory.length, 0)
    return {
        "episodes": ended.sum(),
        "return": xp.where(ended, trajectory.total, 0).sum(),
        "length": lengths.sum(),
        "longest": lengths.max(),
    }


class Flaws:
    """Finds what no learner should see: NaN, a value outside its space, no legal action."""

    def __init__(self, spaces: Spaces, source_line: str) -> None:
        self.spaces, self.source_line = spaces, source_line
        parts = [part.complaint for part in spaces.observations]
        before = [*parts, *["the action mask leaves no legal action"] * spaces.masked]
        # Each message, with how many steps before the entry's own the environment gave it.
        self.kinds = [(text, 1) for text in before]
        self.kinds += [(text, 0) for text in [*parts, "reward is NaN or infinite"]]

    def first(self, trajectory: Trajectory) -> Any:
        """int [2]: the earliest flaw's kind (from 1; 0 for none) and its episode's length."""
        xp = array_namespace(trajectory.reward)
        flags = self._bad_parts(trajectory.observation)
        if self.spaces.masked:
            stuck = (~one.any(axis=-1) for one in self.spaces.actions.split_mask(trajectory.mask))
            flags.append(functools.reduce(operator.or_, stuck))
        flags += [*self._bad_parts(trajectory.successor), ~xp.isfinite(trajectory.reward)]
        kinds = 0
        for kind, flag in reversed(list(enumerate(flags, 1))):
            kinds = xp.where(flag, kind, kinds)
        kinds = xp.reshape(kinds, (-1,))
        earliest = xp.argmax(kinds > 0)
        return xp.stack([kinds[earliest], xp.reshape(trajectory.length, (-1,))[earliest]])

    def refuse(self, found: np.ndarray) -> None:
        """`found` is what `first` gave, with any leading axes."""
        for kind, length in found[found[..., 0] > 0]:
            text, lag = self.kinds[kind - 1]
            raise PlayoutError(f"{moment(length - lag)}, {text}.{self.source_line}")

    def _bad_parts(self, observation: tuple[Any, ...]) -> list[Any]:
        parts = zip(self.spaces.observations, observation, strict=True)
        return [part.invalid(x).reshape(*x.shape[:2], -1).any(axis=-1) for part, x in parts]


def moment(episode_step: int) -> str:
    return f"At step {episode_step} of an episode" if episode_step else "At reset"
