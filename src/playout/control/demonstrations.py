"""Episodes kept as rows: recorded from a policy, or checked on their way in from a file."""

import collections
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from playout.control.host_player import PLAY_STEPS, HostPlayer
from playout.control.trajectory import Endings
from playout.envs.spaces import Spaces
from playout.runs.job import Stop
from playout.runs.machine import require_memory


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


class Recorder:
    """A Player that keeps the episodes which evaluation counts, with the actions as taken."""

    def __init__(self, player: HostPlayer) -> None:
        self.player, self.step_cost = player, player.step_cost
        self.seeds, self.num_envs = player.seeds, player.num_envs
        self.kept: list[list[list[np.ndarray]]] = [[] for _ in self.seeds]  # each episode's columns
        self.last: list[list[Any]] = [[] for _ in self.seeds]  # and its final observation
        self.steps = [0] * len(self.seeds)

    def restart(self, *entropy: int) -> None:
        self.player.restart(*entropy)
        self.tape: dict[int, list[list[np.ndarray]]] = collections.defaultdict(list)

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        player = self.player
        taken = player.envs.taken = []  # type: ignore[attr-defined]  # by a filter, if there is one
        path, skipped = player.collect(policy, PLAY_STEPS, player.draws(sample), stop)
        columns = [path.mask, np.array(taken) if taken else path.action, path.reward]
        columns += [path.terminated, *path.observation, *path.successor]
        for copy, real in enumerate(~skipped.T):
            self.tape[copy].append([column[real, copy] for column in columns])
        return player.endings(path)

    def keep(self, seed: int, env: int, length: int) -> None:
        """That copy's earliest episode not yet kept."""
        copy = seed * self.num_envs + env
        columns = [np.concatenate(pieces) for pieces in zip(*self.tape[copy], strict=True)]
        parts = len(self.player.envs.spaces.observations)
        self.kept[seed].append([column[:length].copy() for column in columns[:-parts]])
        self.last[seed].append([column[length - 1].copy() for column in columns[-parts:]])
        self.tape[copy] = [[column[length:] for column in columns]]
        self.steps[seed] += length
        row_bytes = sum(column[0].nbytes for column in columns)
        require_memory(3 * sum(self.steps) * row_bytes, "Keeping these episodes", "number of them")

    def taken(self) -> tuple[list[list[np.ndarray]], list[list[Any]]]:
        """The first seed's `kept` and `last`, which it then forgets."""
        found, self.kept[0], self.last[0], self.steps[0] = (self.kept[0], self.last[0]), [], [], 0
        return found

    def demonstrations(self, seed: int) -> Demonstrations:
        episodes = self.kept[seed]
        mask, action, reward, terminated, *parts = map(np.concatenate, zip(*episodes, strict=True))
        age = np.concatenate([np.arange(len(episode[0])) for episode in episodes])
        return Demonstrations(tuple(parts), mask, action, age, True, reward, terminated)
