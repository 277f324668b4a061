"""The policy of a tabular learner, and how spaces become a table's rows and columns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from playout.control.policy import Parts, Policy
from playout.envs.actions import Actions
from playout.envs.parts import Named
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.machine import require_memory


def greedy_chances(values: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """[states, actions]: 1 for the first of each state's best legal actions."""
    best = np.where(legal, values, -np.inf).argmax(axis=1)
    return 1.0 * (best[:, None] == np.arange(legal.shape[1]))


class Layout:
    """A state's row counts through the observation's entries, the last fastest."""

    def __init__(self, spaces: Spaces) -> None:
        parts = spaces.observations
        if (
            not all(p.discrete for p in parts)
            or spaces.actions.size != 1
            or spaces.actions.controls
        ):
            raise PlayoutError(
                "A tabular learner needs discrete observations and one discrete action, not "
                f"{spaces.observation_space} and {spaces.action_space}. ppo takes any spaces."
            )
        self.spaces = spaces
        self.counts = np.concatenate([part.counts for part in parts]).astype(np.int64)
        self.starts = np.concatenate([part.start.ravel() for part in parts]).astype(np.int64)
        self.shape = math.prod(self.counts.tolist()), spaces.actions.counts[0]
        require_memory(50 * math.prod(self.shape), "The table", "number of states, or use ppo")

    def rows(self, parts: Parts) -> np.ndarray:
        entries = np.hstack([x.reshape(len(x), -1) for x in parts]) - self.starts
        return np.ravel_multi_index(tuple(entries.T), tuple(self.counts), mode="clip")

    def observations(self) -> list[Any]:
        entries = np.indices(tuple(self.counts)).reshape(len(self.counts), -1).T
        return Actions(self.spaces.observation_space).decode_each(entries)

    def names(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """Of the states and the actions."""
        seen, done = self.spaces.observation_space, self.spaces.action_space
        actions = self.spaces.actions.decode_each(np.arange(self.shape[1])[:, None])
        states = seen.names if isinstance(seen, Named) else self.observations()
        return states, done.names if isinstance(done, Named) else actions


class TablePolicy(Policy):
    """`table` is what was learned: [states, actions], or [states, 1] when predicting."""

    noise_size = 1

    def __init__(
        self,
        layout: Layout,
        settings: Any,
        table: np.ndarray,
        legal: np.ndarray,
        behaviour: np.ndarray,
        longest_episode: int,
    ) -> None:
        super().__init__(layout.spaces, settings, longest_episode)
        self.layout, self.table, self.legal, self.behaviour = layout, table, legal, behaviour
        self.predicts = bool(behaviour.size)

    def raw_actions(self, parts: Parts, mask: Any, noise: np.ndarray | None) -> np.ndarray:
        chances = self.chances(parts, mask)
        if noise is None or not self.predicts:
            return chances.argmax(axis=1)[:, None].astype(np.float32)
        added = chances.cumsum(axis=1)
        return (added <= noise * added[:, -1:]).sum(axis=1, keepdims=True).astype(np.float32)

    def chances(self, parts: Parts, mask: Any) -> np.ndarray:
        rows = self.layout.rows(parts)
        legal = self.legal[rows] if mask is None else mask
        legal = legal | ~legal.any(axis=1, keepdims=True)  # a terminal state must answer too
        if self.predicts:
            chances = self.behaviour[rows] * legal
            return np.where(chances.any(axis=1, keepdims=True), chances, legal)
        return greedy_chances(self.table[rows], legal)

    def values(self, parts: Parts, mask: Any = None) -> np.ndarray:
        rows = self.layout.rows(parts)
        legal = self.legal[rows] if mask is None else mask
        best = np.where(legal, self.table[rows], -np.inf).max(axis=1)
        return np.where(legal.any(axis=1), best, 0.0)
