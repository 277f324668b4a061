"""A trained policy, as a user's program calls it."""

import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import backend
from playout.control.agent import Agent
from playout.control.distributions import GREEDY, Choices
from playout.errors import PlayoutError


class Policy:
    """Takes one raw observation at a time, and answers in the environment's own terms."""

    def __init__(self, agent: Agent, weights: Any, longest_episode: int) -> None:
        self.agent, self.spaces = agent, agent.model.spaces
        self.weights, self.longest_episode = weights, longest_episode
        self._on_device = jax.device_put(weights)
        self._rng = np.random.default_rng()
        self._all_legal: Any = np.ones((1, sum(self.spaces.actions.counts)), bool)
        self._act, self._value = backend.jit(self._raw_action), backend.jit(agent.model.value)
        self._probabilities = backend.jit(self._flat_probabilities)

    @property
    def observation_space(self) -> Any:
        return self.spaces.observation_space

    @property
    def action_space(self) -> Any:
        return self.spaces.action_space

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode. A `seed` makes the sampled actions repeatable."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The greedy action, or one drawn from the policy, ready for `env.step`."""
        noise = self._rng.random((1, self.agent.model.noise_size), np.float32) if sample else None
        raw = self._act(self._on_device, self._parts(observation), self._mask(mask), noise)
        return self.spaces.actions.decode_each(np.asarray(raw))[0]

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Of each discrete option, laid out like a mask."""
        if not self.spaces.actions.counts:
            raise PlayoutError("This policy's actions are continuous; use act(..., sample=True).")
        flat = self._probabilities(self._on_device, self._parts(observation), self._mask(mask))
        each = self.spaces.actions.split_mask(np.asarray(flat, float)[0])
        return np.concatenate([p / p.sum() for p in each])  # to float64's precision

    def value(self, observation: Any) -> float:
        """The expected discounted return, in the environment's reward units."""
        return float(np.asarray(self._value(self._on_device, self._parts(observation)))[0])

    def _raw_action(self, weights: Any, observation: Any, mask: Any, noise: Any) -> Array:
        if noise is None:
            noise = jax.numpy.full((1, self.agent.model.noise_size), GREEDY, np.float32)
        return self.agent.act(
            weights, observation, self._all_legal if mask is None else mask, noise
        )

    def _flat_probabilities(self, weights: Any, observation: Any, mask: Any) -> Array:
        policy = self.agent.model.policy(
            weights, observation, self._all_legal if mask is None else mask
        )
        assert isinstance(policy.parts[0], Choices)
        return policy.parts[0].probabilities(self.spaces.actions.counts)

    def _parts(self, observation: Any) -> tuple[np.ndarray, ...]:
        arrays = []
        for part in self.spaces.observations:
            array: np.ndarray = np.asarray(part.pick(observation), part.dtype)
            if part.invalid(array).any():
                raise PlayoutError(f"{part.complaint}: {array}")
            arrays.append(array[None])
        return tuple(arrays)

    def _mask(self, mask: Any) -> np.ndarray | None:
        if mask is None:
            if self.spaces.masked:
                message = "This policy was trained with action masks; with none, all is legal."
                warnings.warn(message, stacklevel=3)
            return None
        flat = self.spaces.actions.flat_mask(mask)
        if not all(one.any() for one in self.spaces.actions.split_mask(flat)):
            raise PlayoutError("The action mask leaves no legal action.")
        return flat[None]
