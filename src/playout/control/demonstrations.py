"""Episodes kept as rows: recorded from a policy, or checked on their way in from a file."""

import collections
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from playout.control.host_player import PLAY_STEPS, HostPlayer
from playout.control.trajectory import Endings
from playout.envs.actions import Actions
from playout.envs.parts import Part
from playout.envs.spaces import Spaces
from playout.runs.job import Stop
from playout.runs.machine import require_memory

SLACK = 1e-4  # of a control's range, by which rounding may have put it out of bounds


@dataclass(frozen=True)
class Demonstrations:
    """Every array starts [rows]. An episode's rows are together and in order."""

    observation: tuple[np.ndarray, ...]
    mask: np.ndarray
    action: np.ndarray  # raw
    age: np.ndarray  # steps since the episode began
    in_episodes: bool = True  # else no row is known to follow on from another
    reward: Any = None  # these two are known where the episodes were played here
    terminated: Any = None

    @classmethod
    def none(cls, spaces: Spaces) -> "Demonstrations":
        parts: Any = tuple(np.zeros((0, *part.shape), part.dtype) for part in spaces.observations)
        mask, action = (
            np.zeros((0, spaces.mask_size), bool),
            np.zeros((0, spaces.actions.size), "f"),
        )
        return cls(parts, mask, action, np.zeros(0, int))

    def __len__(self) -> int:
        return len(self.age)

    @property
    def digest(self) -> int:
        arrays = (*self.observation, self.mask, self.action, self.age)
        return zlib.crc32(np.array([zlib.crc32(np.ascontiguousarray(x).data) for x in arrays]).data)

    def at(self, rows: np.ndarray, frames: int) -> tuple[Any, np.ndarray, np.ndarray]:
        """The observation, stacked as a policy would have it, the mask and the action."""
        back = np.minimum(np.arange(frames)[::-1], self.age[rows, None])
        shown = rows[:, None] - back if frames > 1 else rows
        return tuple(part[shown] for part in self.observation), self.mask[rows], self.action[rows]


def faults(
    parts: Sequence[Part], columns: Sequence[np.ndarray], bounded: bool
) -> list[tuple[int, str]]:
    """For each part with a value outside its space: the first such row, and what is wrong."""
    found = []
    for part, values in zip(parts, columns, strict=True):
        bad, cause = part.invalid(values), part.complaint
        if part.discrete:
            bad = bad | (values != np.round(values))
        elif not bad.any() and (bounded or part.dtype is np.uint8):
            low, high = part.space.low.astype(float), part.space.high.astype(float)
            slack = np.nan_to_num(SLACK * (high - low), posinf=0)
            bad = (values < low - slack) | (values > high + slack)
            cause = f"{part.name} is outside its space {part.space}"
            if part.dtype is np.uint8 and values.dtype.kind == "f" and not bad.any():
                bad, cause = (
                    values % 1 != 0,
                    f"{part.name} must be whole numbers, as in {part.space}",
                )
        rows = np.flatnonzero(bad.reshape(len(values), -1).any(axis=1))
        found += [
            (int(row), f"{cause}: {np.array2string(values[row], threshold=20)}") for row in rows[:1]
        ]
    return found


def illegal(actions: Actions, raw: np.ndarray, mask: np.ndarray) -> list[tuple[int, str]]:
    if not mask.shape[1]:
        return []
    firsts = np.cumsum([0, *actions.counts[:-1]])
    allowed = np.take_along_axis(mask, firsts + raw[:, : len(firsts)].astype(int), axis=1)
    return [
        (int(row), "the mask forbids the action") for row in np.flatnonzero(~allowed.all(1))[:1]
    ]


class Recorder:
    """A Player that keeps the episodes which evaluation counts."""

    def __init__(self, player: HostPlayer) -> None:
        self.player, self.step_cost = player, player.step_cost
        self.seeds, self.num_envs = player.seeds, player.num_envs
        self.kept: list[list[list[np.ndarray]]] = [[] for _ in self.seeds]  # each episode's columns
        self.steps = [0] * len(self.seeds)

    def restart(self, *entropy: int) -> None:
        self.player.restart(*entropy)
        self.tape: dict[int, list[list[np.ndarray]]] = collections.defaultdict(list)

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        player = self.player
        path, skipped = player.collect(policy, PLAY_STEPS, player.draws(sample), stop)
        columns = [path.mask, path.action, path.reward, path.terminated, *path.observation]
        for copy, real in enumerate(~skipped.T):
            self.tape[copy].append([column[real, copy] for column in columns])
        return player.endings(path)

    def keep(self, seed: int, env: int, length: int) -> None:
        """That copy's earliest episode not yet kept."""
        copy = seed * self.num_envs + env
        columns = [np.concatenate(pieces) for pieces in zip(*self.tape[copy], strict=True)]
        self.kept[seed].append([column[:length].copy() for column in columns])
        self.tape[copy] = [[column[length:] for column in columns]]
        self.steps[seed] += length
        row_bytes = sum(column[0].nbytes for column in columns)
        require_memory(3 * sum(self.steps) * row_bytes, "Keeping these episodes", "number of them")

    def demonstrations(self, seed: int) -> Demonstrations:
        episodes = self.kept[seed]
        mask, action, reward, terminated, *parts = map(np.concatenate, zip(*episodes, strict=True))
        age = np.concatenate([np.arange(len(episode[0])) for episode in episodes])
        return Demonstrations(tuple(parts), mask, action, age, True, reward, terminated)
