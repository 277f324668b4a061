"""The three kinds of policy: heads on a torso, working in the environment's own units."""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.distributions import Choices, EpsilonGreedy, Gaussian, Joint, Squashed
from playout.control.layers import Layer, activation, apply_layers, init_layers
from playout.control.normalisers import Moments
from playout.control.senses import Observation
from playout.control.settings import NetworkSettings
from playout.control.torso import Torso
from playout.control.trajectory import Memory
from playout.envs.spaces import Spaces
from playout.maths.returns import best_value

FAINT = 0.01  # such a last layer starts a policy close to uniform, whatever the inputs' units
LOG_STD_RANGE = (-7.0, 1.0)  # of a squashed policy


class Actor(NamedTuple):
    layers: list[Layer]
    noise: Any  # the log of each control's spread or, for a soft actor, of its temperature


class Networks(NamedTuple):
    """All that gradients train."""

    torso: dict[str, Any]
    actor: Any  # an Actor, or None
    critics: list[Any]  # lists of layers


class Weights(NamedTuple):
    """All that a saved policy holds."""

    networks: Networks
    observations: Moments
    returns: Moments  # critics predict returns on this scale
    epsilon: Any = None


class Model(ABC):
    """Arrays have one leading axis, of rows."""

    noise_size: int
    head_products: int  # multiplications for one row

    def __init__(self, spaces: Spaces, settings: NetworkSettings, steps: int = 1) -> None:
        self.spaces, self.torso = spaces, Torso(spaces, settings, steps)
        self.counts, self.controls = spaces.actions.counts, spaces.actions.controls
        self.hidden = settings.hidden
        self.activate = activation(settings.activation, settings.layer_norm)
        widths = itertools.pairwise([self.torso.width, *self.hidden, 1])
        self.head_products = sum(inputs * outputs for inputs, outputs in widths)

    @abstractmethod
    def init(self, rng: np.random.Generator) -> Weights: ...

    @abstractmethod
    def policy(self, weights: Weights, features: Array, mask: Array) -> Any:
        """A distribution over raw actions."""

    @abstractmethod
    def value(self, weights: Weights, features: Array, mask: Array) -> Array:
        """In the environment's reward units."""

    def look(self, weights: Weights, memory: Memory, observation: Observation) -> Any:
        return self.torso.look(weights.networks.torso, weights.observations, memory, observation)

    def act(
        self, weights: Weights, memory: Memory, observation: Observation, mask: Array, noise: Array
    ) -> tuple[Array, Memory]:
        """Raw actions. `noise` is uniform [rows, noise_size], and greedy where all of it is 0.5."""
        features, memory = self.look(weights, memory, observation)
        return self.policy(weights, features, mask).sample(noise), memory

    def _head(self, rng: Any, outputs: int, gain: float, more_inputs: int = 0) -> list[Layer]:
        return init_layers(rng, [self.torso.width + more_inputs, *self.hidden, outputs], gain)

    def _weights(self, rng: np.random.Generator, actor: Any, critics: list[Any]) -> Weights:
        networks = Networks(self.torso.init(rng), actor, critics)
        return Weights(networks, self.torso.senses.initial_scales(), Moments.start(()))


class ActorCritic(Model):
    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return len(self.counts) * max(self.counts, default=0) + self.controls

    def init(self, rng: np.random.Generator, std: float = 0.5) -> Weights:
        layers = self._head(rng, sum(self.counts) + self.controls, FAINT)
        actor = Actor(layers, np.full(self.controls, math.log(std), np.float32))
        return self._weights(rng, actor, [self._head(rng, 1, FAINT)])

    def distribution(self, actor: Actor, features: Array, mask: Array) -> Joint:
        outputs, options = apply_layers(actor.layers, features, self.activate), sum(self.counts)
        parts: list[Choices | Gaussian] = []
        if self.counts:
            parts.append(Choices.of(outputs[:, :options], mask, self.counts))
        if self.controls:
            parts.append(Gaussian(outputs[:, options:], actor.noise))
        return Joint(parts)

    def for_training(self, weights: Weights, rng: Any, critics: int, drawn: int) -> Weights:
        """With that many critics, and after them each one's weights for the values of a drawn
        world. A loaded policy has neither, so its `value` is for the middle of the ranges."""
        layers = [
            weights.networks.critics[0],
            *(self._head(rng, 1, FAINT) for _ in range(1, critics)),
        ]
        informed = [np.zeros((drawn, len(one[0].bias)), np.float32) for one in layers if drawn]
        return weights._replace(networks=weights.networks._replace(critics=[*layers, informed]))

    def scaled_value(
        self, networks: Networks, features: Array, drawn: Any = None, which: int = 0
    ) -> Array:
        first, *others = networks.critics[which]
        if drawn is not None:
            first = first._replace(weight=jnp.vstack([first.weight, networks.critics[-1][which]]))
            features = jnp.hstack([features, drawn])
        return apply_layers([first, *others], features, self.activate)[:, 0]

    def policy(self, weights: Weights, features: Array, mask: Array) -> Joint:
        return self.distribution(weights.networks.actor, features, mask)

    def value(self, weights: Weights, features: Array, mask: Any = None) -> Array:
        return weights.returns.unscale(self.scaled_value(weights.networks, features))


class ActionValues(Model):
    """A value for each combination of the discrete choices."""

    noise_size = 2

    def __init__(self, spaces: Spaces, settings: Any, steps: int = 1) -> None:
        super().__init__(spaces, settings, steps)
        self.dueling: bool = settings.dueling

    def init(self, rng: np.random.Generator) -> Weights:
        critic = self._head(rng, math.prod(self.counts) + self.dueling, gain=0)
        return self._weights(rng, None, [critic])._replace(epsilon=np.float32(0))

    def scaled_values(self, networks: Networks, features: Array) -> Array:
        """[rows, combinations]"""
        outputs = apply_layers(networks.critics[0], features, self.activate)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]  # Wang et al. 2016
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    def taken(self, values: Array, action: Array) -> Array:
        strides = np.cumprod([1, *self.counts[:0:-1]])[::-1].astype(np.float32)
        index = (action * strides).sum(axis=1, keepdims=True)
        return jnp.where(index == np.arange(values.shape[1], dtype="f"), values, 0).sum(axis=1)

    def legal(self, mask: Array) -> Array | None:
        """[rows, combinations], or None if there are no masks."""
        if not mask.shape[-1]:
            return None
        legal, *others = self.spaces.actions.split_mask(mask)
        for other in others:
            legal = (legal[:, :, None] & other[:, None]).reshape(len(mask), -1)
        return legal

    def policy(self, weights: Weights, features: Array, mask: Array) -> EpsilonGreedy:
        values = self.scaled_values(weights.networks, features)
        return EpsilonGreedy(values, self.legal(mask), weights.epsilon, self.counts)

    def value(self, weights: Weights, features: Array, mask: Array) -> Array:
        values = self.scaled_values(weights.networks, features)
        return best_value(weights.returns.unscale(values), values, self.legal(mask))


class SoftActorCritic(Model):
    """A squashed Gaussian actor, and two critics of its continuous actions."""

    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return self.controls

    def init(self, rng: np.random.Generator) -> Weights:
        actor = Actor(self._head(rng, 2 * self.controls, FAINT), np.float32(0))
        return self._weights(rng, actor, [self._head(rng, 1, FAINT, self.controls) for _ in "12"])

    def distribution(self, actor: Actor, features: Array) -> Squashed:
        mean, raw = jnp.split(apply_layers(actor.layers, features, self.activate), 2, axis=1)
        low, high = LOG_STD_RANGE
        log_std = low + (high - low) * jax.nn.sigmoid(raw + math.log(-low / high))  # 0 at 0
        return Squashed(Gaussian(mean, log_std))

    def scaled_values(self, critics: list[Any], features: Array, action: Array) -> list[Array]:
        inputs = jnp.concatenate([features, action], axis=1)
        return [apply_layers(critic, inputs, self.activate)[:, 0] for critic in critics]

    def policy(self, weights: Weights, features: Array, mask: Array) -> Squashed:
        return self.distribution(weights.networks.actor, features)

    def value(self, weights: Weights, features: Array, mask: Array) -> Array:
        action = jnp.tanh(self.policy(weights, features, mask).inner.mean)
        values = self.scaled_values(weights.networks.critics, features, action)
        return weights.returns.unscale(jnp.minimum(*values))


def rescaled(weights: Weights, seen: Moments, memory: float) -> Weights:
    """Moves the scale of returns towards `seen`, and the critics so that they predict what they
    did (van Hasselt et al. 2016). Before there was any scale, they knew nothing worth keeping."""
    new = weights.returns.merge(seen, memory)
    known = weights.returns.batches > 0
    old = jax.tree.map(lambda a, b: jnp.where(known, a, b), weights.returns, new)

    def moved(last: Layer) -> Layer:
        ratio, shift = old.spread / new.spread, new.scale(old.mean)
        return Layer(last.weight * ratio, last.bias * ratio + shift)

    critics = [[*rest, moved(last)] for *rest, last in weights.networks.critics]
    return weights._replace(networks=weights.networks._replace(critics=critics), returns=new)
