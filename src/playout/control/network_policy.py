"""The policy of a deep Agent."""

import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent
from playout.control.distributions import Choices
from playout.control.policy import Parts, Policy
from playout.control.trajectory import GREEDY


class NetworkPolicy(Policy):
    def __init__(self, agent: Agent, weights: Any, longest_episode: int) -> None:
        super().__init__(agent.model.spaces, agent.settings, longest_episode)
        self.agent, self.weights, self.noise_size = (
            agent,
            jax.device_put(weights),
            agent.model.noise_size,
        )
        self._act, self._value = backend.jit(self._raw_actions), backend.jit(agent.model.value)
        self._chances = backend.jit(self._flat_chances)

    def raw_actions(self, parts: Parts, mask: Any, noise: np.ndarray | None) -> np.ndarray:
        return np.asarray(self._act(self.weights, parts, mask, noise))

    def chances(self, parts: Parts, mask: Any) -> np.ndarray:
        return np.asarray(self._chances(self.weights, parts, mask))

    def values(self, parts: Parts) -> np.ndarray:
        return np.asarray(self._value(self.weights, parts))

    def _mask(self, mask: Any) -> np.ndarray | None:
        if mask is None and self.spaces.masked:
            message = "This policy was trained with action masks; with none, all is legal."
            warnings.warn(message, stacklevel=3)
        return super()._mask(mask)

    def _raw_actions(self, weights: Any, parts: Any, mask: Any, noise: Any) -> Array:
        if noise is None:
            noise = np.full((len(parts[0]), self.noise_size), GREEDY, np.float32)
        return self.agent.act(weights, parts, _or_empty(mask, parts), noise)

    def _flat_chances(self, weights: Any, parts: Any, mask: Any) -> Array:
        choices = self.agent.model.policy(weights, parts, _or_empty(mask, parts)).parts[0]
        assert isinstance(choices, Choices)
        return choices.probabilities(self.spaces.actions.counts)


def _or_empty(mask: Any, parts: Parts) -> Any:
    return np.ones((len(parts[0]), 0), bool) if mask is None else mask
