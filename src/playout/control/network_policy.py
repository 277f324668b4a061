"""The policy of a deep Agent."""

from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent
from playout.control.policy import Parts, Policy
from playout.control.trajectory import GREEDY, Memory, blank_for
from playout.errors import PlayoutError


class NetworkPolicy(Policy):
    """Only `act` moves its memory on; `probabilities` and `value` leave it as it is."""

    def __init__(self, agent: Agent, weights: Any, longest_episode: int) -> None:
        super().__init__(agent.model.spaces, agent.settings, longest_episode)
        self.agent, self.model, self.weights = agent, agent.model, jax.device_put(weights)
        self.noise_size, self.blank = self.model.noise_size, self.model.torso.blank
        self._act, self._value = backend.jit(self._step), backend.jit(self._values)
        self._chances = backend.jit(self._flat_chances)
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        super().reset(seed)
        self._memory = blank_for((1,), self.blank)

    def raw_actions(self, parts: Parts, mask: Any, noise: np.ndarray | None) -> np.ndarray:
        action, self._memory = self.step(parts, mask, self._memory, noise)
        return action

    def step(
        self, parts: Parts, mask: Any, memory: Memory, noise: Any
    ) -> tuple[np.ndarray, Memory]:
        action, memory = self._act(self.weights, memory, parts, mask, noise)
        return np.asarray(action), {name: np.asarray(x) for name, x in memory.items()}

    def chances(self, parts: Parts, mask: Any) -> np.ndarray:
        return np.asarray(self._chances(self.weights, self._memory, parts, mask))

    def values(self, parts: Parts, mask: Any = None) -> np.ndarray:
        if not self.agent.learns_values:
            raise PlayoutError("This policy learned no values. Fine-tune it with ppo and `init`.")
        return np.asarray(self._value(self.weights, self._memory, parts, mask))

    def value(self, observation: Any, mask: Any = None) -> float:
        if mask is None and self.weights.networks.actor is None:  # it is the best legal action's
            self._mask(mask)
        return super().value(observation, mask)

    def _mask(self, mask: Any) -> np.ndarray | None:
        if mask is None and self.spaces.masked:
            raise PlayoutError(
                "This policy trained with action masks, so it never learned what is illegal. "
                "Give the mask, as in act(observation, info['action_mask']); all ones allows all."
            )
        return super()._mask(mask)

    def _step(self, weights: Any, memory: Memory, parts: Any, mask: Any, noise: Any) -> Any:
        if noise is None:
            noise = np.full((len(parts[0]), self.noise_size), GREEDY, np.float32)
        return self.model.act(weights, memory, parts, _or_empty(mask, parts), noise)

    def _flat_chances(self, weights: Any, memory: Memory, parts: Any, mask: Any) -> Array:
        features = self.model.look(weights, memory, parts)[0]
        policy = self.model.policy(weights, features, _or_empty(mask, parts))
        return policy.probabilities(self.spaces.actions.counts)

    def _values(self, weights: Any, memory: Memory, parts: Any, mask: Any) -> Array:
        features = self.model.look(weights, memory, parts)[0]
        return self.model.value(weights, features, _or_empty(mask, parts))


def _or_empty(mask: Any, parts: Parts) -> Any:
    return np.ones((len(parts[0]), 0), bool) if mask is None else mask
