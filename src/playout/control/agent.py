"""The contract between collectors and algorithms."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from playout.control.models import Model, Weights
from playout.control.replay import Replay
from playout.control.trajectory import Trajectory
from playout.envs.spaces import Spaces

Measures = dict[str, Array]


class State(NamedTuple):
    weights: Weights  # all that the model needs; they become the policy
    optimiser: Any
    reference: Weights | None = None  # of the run that this one is held near
    own: Any = None  # whatever else the algorithm keeps
    replay: Any = None  # each device's share; the collector holds it between calls


class Agent(ABC):
    """Learns from trajectories, and never steps an environment."""

    Settings: ClassVar[Any]
    Model: ClassVar[type[Model]]
    STEPS: ClassVar[int] = 1_000_000  # of a run that was given no limit
    RECURRENT: ClassVar[bool] = False  # whether it can train a memory

    model: Any
    batch_size: int
    reuse: float  # how often a transition is in a gradient step
    replay: Replay | None = None
    learns_values = True

    def __init__(self, spaces: Spaces, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        """What the spaces, and the settings that were given, change in `Settings`."""
        return {}

    @staticmethod
    def objection(spaces: Spaces) -> str | None:
        """Why it cannot serve these spaces, and what can."""
        return None

    @abstractmethod
    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        """From nothing, or from another run's policy."""

    @abstractmethod
    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        """The next state and numbers for the log. Runs on each device's share of the envs."""

    @property
    def busy_cores(self) -> int:
        """How many a gradient step is worth sharing between."""
        return 1

    @property
    def products(self) -> int:
        """About how many multiplications it takes to act on one observation."""
        return self.model.torso.products + self.model.head_products

    def observed(self, weights: Weights, observation: tuple[Array, ...]) -> Weights:
        """Moves the observations' scale, unless that would change a policy that it was given."""
        if not self.settings.scale_observations or self.settings.init is not None:
            return weights
        seen = self.model.torso.senses.scales_of(observation)
        return weights._replace(observations=weights.observations.merge(seen))
