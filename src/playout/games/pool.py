"""A league's past players, met the more often the better they do (Vinyals et al. 2019)."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from playout.control import trees


class Pool(NamedTuple):
    weights: Any  # [size, ...]; the oldest member gives way to a new one
    threat: np.ndarray  # [size], from 0 to 1: how each has lately done against the main agent
    joined: np.int64  # how many ever have
    guest: np.int64  # the one that is playing

    @classmethod
    def of(cls, weights: Any, size: int) -> "Pool":
        return cls(trees.stack([weights] * size), np.full(size, 0.5), np.int64(1), np.int64(0))

    @property
    def playing(self) -> Any:
        return jax.tree.map(lambda x: x[self.guest], self.weights)

    def scored(self, edge: float) -> "Pool":
        """`edge` is what the guest won in a game, in units of the reward scale."""
        threat = self.threat.copy()
        threat[self.guest] += 0.2 * (0.5 + 0.5 * math.tanh(4 * edge) - threat[self.guest])
        return self._replace(threat=threat)

    def joined_by(self, member: Any) -> "Pool":
        def placed(whole: np.ndarray, one: Any) -> np.ndarray:
            whole = whole.copy()
            whole[self.joined % len(whole)] = one
            return whole

        weights = jax.tree.map(placed, self.weights, member)
        return Pool(weights, placed(self.threat, 0.5), self.joined + 1, self.guest)

    def redrawn(self, rng: np.random.Generator) -> "Pool":
        odds = np.square(self.threat[: self.joined]) + 1e-3
        return self._replace(guest=np.int64(rng.choice(len(odds), p=odds / odds.sum())))
