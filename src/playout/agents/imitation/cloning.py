"""Behavioural cloning (Pomerleau 1989), which DAgger (Ross et al. 2011) feeds differently."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.agent import Agent, Measures, State
from playout.control.models import ActorCritic, Networks, Weights
from playout.control.optimiser import Epochs
from playout.control.settings import Descent
from playout.control.torso import Sight
from playout.envs.spaces import Spaces
from playout.runs.settings import changed, setting

LEAST_STD = 0.05  # an expert that never wavers must still leave fine-tuning something to try


@dataclass(frozen=True)
class ImitationSettings(Descent):
    learning_rate: float = changed(Descent, "learning_rate", 3e-3)
    final_rate: float = changed(Descent, "final_rate", 0.02)
    batch_size: int = setting(256, "examples in a gradient step", low=1, high=2**20)
    updates: int = setting(64, "gradient steps in a round", low=1, high=2**15)
    num_envs: int = setting(16, "copies of the environment to play in", low=1, high=2**16)


@dataclass(frozen=True)
class CloneSettings(ImitationSettings):
    demonstrations: Any = setting(None, "a table, an npz file or a local Minari data set")


@dataclass(frozen=True)
class DaggerSettings(ImitationSettings):
    updates: int = changed(ImitationSettings, "updates", 256)
    expert: Any = setting(None, "file.py:name of a function from an observation to an action")
    labels: int = setting(
        1000, "states that the expert is asked about in a round", low=1, high=10**7
    )


class Examples(NamedTuple):
    observation: tuple[Any, ...]  # [rows, ...], stacked
    mask: Any
    action: Any  # raw


class Clone(Agent):
    """Its policy has the shape of PPO's, which can therefore go on from it."""

    Settings: ClassVar[Any] = CloneSettings
    Model = ActorCritic
    learns_values = False

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        if spaces.image_planes:
            small = {"learning_rate": 5e-4, "batch_size": 64, "updates": 32}
            return small | ({"hidden": ()} if spaces.only_images else {})
        return {"hidden": (128, 128)} if spaces.large else {}

    def __init__(self, spaces: Spaces, settings: Any) -> None:
        super().__init__(spaces, settings)
        self.model, self.batch_size, self.reuse = (
            ActorCritic(spaces, settings),
            settings.batch_size,
            1,
        )
        self.optimiser = Epochs(settings.batch_size, 1, settings.max_grad_norm)

    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        weights = start or self.model.init(rng)
        return State(weights, [self.optimiser.init(weights.networks._replace(critics=[]))])

    def learn(
        self, state: State, examples: Any, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        weights, model = self.observed(state.weights, examples.observation), self.model

        def loss(networks: Networks, batch: Examples) -> tuple[Array, Measures]:
            features = model.torso.features(
                networks.torso, weights.observations, Sight(batch.observation)
            )
            policy = model.distribution(networks.actor, features, batch.mask)
            surprise = -policy.log_prob(batch.action)
            return surprise.mean(), {"loss": surprise}

        [(torso, actor, _)], optimiser, measures = self.optimiser.descend(
            loss, [weights.networks._replace(critics=[])], state.optimiser, examples, key,
            self.settings.rate(progress),
        )  # fmt: skip
        actor = actor._replace(noise=jnp.maximum(actor.noise, math.log(LEAST_STD)))
        networks = weights.networks._replace(torso=torso, actor=actor)
        return State(weights._replace(networks=networks), optimiser), measures


class Dagger(Clone):
    """Clones the expert's answers about the states that its own policy gets into."""

    Settings = DaggerSettings
