"""The actor and the critic, with the scaling that lets them work in the environment's units."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.backend import on_cpu
from playout.control.distributions import Choices, Gaussian, Joint
from playout.control.normalisers import Moments
from playout.envs.parts import Part, width_of
from playout.envs.spaces import Spaces

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "swish": jax.nn.swish,
}
INPUT_LIMIT = 10.0  # in standard deviations


class Layer(NamedTuple):
    weight: Any  # [inputs, outputs]
    bias: Any


def init_layers(rng: np.random.Generator, widths: Sequence[int], last_gain: float) -> list[Layer]:
    """Orthogonal (Saxe et al. 2014), in NumPy so that starting a run compiles nothing."""
    gains = [math.sqrt(2)] * (len(widths) - 2) + [last_gain]
    layers = []
    for (inputs, outputs), gain in zip(itertools.pairwise(widths), gains, strict=True):
        q, r = np.linalg.qr(rng.normal(size=(max(inputs, outputs), min(inputs, outputs))))
        weight = gain * q * np.sign(np.diag(r))
        weight = weight if inputs >= outputs else weight.T
        layers.append(Layer(np.asarray(weight, np.float32, order="C"), np.zeros(outputs, "f")))
    return layers


def apply_layers(layers: Sequence[Layer], x: Array, activation: str) -> Array:
    """[rows, inputs] -> [rows, outputs]"""
    product = _cpu_product if on_cpu() else jnp.matmul
    for layer in layers[:-1]:
        x = ACTIVATIONS[activation](product(x, layer.weight) + layer.bias)
    return product(x, layers[-1].weight) + layers[-1].bias


@jax.custom_vjp
def _cpu_product(x: Array, weight: Array) -> Array:
    return x @ weight


def _cpu_product_gradients(inputs: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    """XLA's fast CPU kernels refuse a transposed left side, so the narrower one is made real."""
    x, weight = inputs
    if x.shape[1] <= upstream.shape[1]:
        return upstream @ weight.T, jax.lax.optimization_barrier(x.T) @ upstream
    return upstream @ weight.T, (jax.lax.optimization_barrier(upstream.T) @ x).T


_cpu_product.defvjp(lambda x, weight: (x @ weight, (x, weight)), _cpu_product_gradients)


class Actor(NamedTuple):
    layers: list[Layer]
    log_std: Any  # [controls]


class Weights(NamedTuple):
    """All that a saved policy holds."""

    actor: Actor
    critic: list[Layer]
    observations: Moments  # of the observation's continuous entries
    returns: Moments  # the critic predicts returns on this scale


class ActorCritic:
    """Two separate perceptrons over one input. Arrays have one leading axis, of rows."""

    def __init__(self, spaces: Spaces, hidden: Sequence[int], activation: str) -> None:
        self.spaces, self.hidden, self.activation = spaces, hidden, activation
        self.counts, self.controls = spaces.actions.counts, spaces.actions.controls
        self.noise_size = len(self.counts) * max(self.counts, default=0) + self.controls

    def init(self, rng: np.random.Generator, std: float) -> Weights:
        parts = self.spaces.observations
        widths = [width_of(parts), *self.hidden]
        # Faint last layers start the policy close to uniform, whatever the inputs' units.
        layers = init_layers(rng, [*widths, sum(self.counts) + self.controls], 0.01)
        actor = Actor(layers, np.full(self.controls, math.log(std), np.float32))
        critic = init_layers(rng, [*widths, 1], 0.01)
        measured = sum(part.size for part in parts if not part.discrete)
        return Weights(actor, critic, Moments.start((measured,)), Moments.start(()))

    def measurements(self, observation: Sequence[Array]) -> Array:
        """The continuous entries, side by side and still in their own units."""
        rows, parts = len(observation[0]), zip(self.spaces.observations, observation, strict=True)
        columns = [x.reshape(rows, -1).astype(jnp.float32) for p, x in parts if not p.discrete]
        return jnp.concatenate(columns, axis=1) if columns else jnp.zeros((rows, 0), jnp.float32)

    def inputs(self, weights: Weights, observation: Sequence[Array]) -> Array:
        scaled = weights.observations.scale(self.measurements(observation))
        # Without statistics there is no telling what is an outlier.
        limit = jnp.where(weights.observations.batches > 0, INPUT_LIMIT, jnp.inf)
        parts = zip(self.spaces.observations, observation, strict=True)
        one_hot = [_one_hot(part, x) for part, x in parts if part.discrete]
        return jnp.concatenate([scaled.clip(-limit, limit), *one_hot], axis=1)

    def distribution(self, actor: Actor, inputs: Array, mask: Array) -> Joint:
        outputs, options = apply_layers(actor.layers, inputs, self.activation), sum(self.counts)
        parts: list[Choices | Gaussian] = []
        if self.counts:
            parts.append(Choices.of(outputs[:, :options], mask, self.counts))
        if self.controls:
            parts.append(Gaussian(outputs[:, options:], actor.log_std))
        return Joint(parts)

    def scaled_value(self, critic: list[Layer], inputs: Array) -> Array:
        return apply_layers(critic, inputs, self.activation)[:, 0]

    def policy(self, weights: Weights, observation: Sequence[Array], mask: Array) -> Joint:
        return self.distribution(weights.actor, self.inputs(weights, observation), mask)

    def value(self, weights: Weights, observation: Sequence[Array]) -> Array:
        """In the environment's reward units."""
        scaled = self.scaled_value(weights.critic, self.inputs(weights, observation))
        return weights.returns.unscale(scaled)


def _one_hot(part: Part, values: Array) -> Array:
    """[rows, *shape] -> [rows, sum(counts)]"""
    entries = (values - part.start).reshape(len(values), -1)
    entry = np.repeat(np.arange(part.size), part.counts)
    option = np.concatenate([np.arange(count, dtype=np.int32) for count in part.counts])
    return ((entries[:, entry] if part.size > 1 else entries) == option).astype(jnp.float32)
