"""The contract for an environment written in JAX, which trains inside the compiled loop."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium
import jax


class Step(NamedTuple):
    """What `reset` and `step` return, for a single copy of the environment."""

    state: Any  # any tree of arrays
    observation: Any  # of `state`, also when the episode has just ended
    reward: Any = 0.0
    terminated: Any = False  # the task is over, and nothing more can be earned
    truncated: Any = False  # the episode is cut short, though the task would go on
    mask: Any = None  # [options], true where an action is legal in `state`
    cost: Any = None  # of the step, for a limit on safety
    info: Any = None  # numbers by name: `success` and other measures, read at an episode's end


class Env(ABC):
    """Two pure functions. Batching, resetting and the time limit are added around them."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    params: Any = None  # handed to every call; its entries can be randomised
    max_steps: int | None = None  # episodes are truncated after this many steps

    @abstractmethod
    def reset(self, key: jax.Array, params: Any) -> Step: ...

    @abstractmethod
    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step: ...
