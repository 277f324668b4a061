"""Gradient steps on a stack of minibatches, in one compiled call."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from playout.control import backend
from playout.control.optimiser import Optimiser, flattened
from playout.errors import PlayoutError
from playout.games.settings import Learning

Loss = Callable[..., tuple[Array, dict[str, Array]]]  # (weights, batch, *more) -> loss, measures
WARM_UP = 50  # gradient steps
GOING_ON = 0.1  # of the first learning rate, for a finished run that is given more to do


class Learner:
    def __init__(self, loss: Loss, settings: Learning) -> None:
        self.loss, self.settings = loss, settings
        warming = optax.scale_by_schedule(lambda count: jnp.minimum(1, (count + 1) / WARM_UP))
        self.optimiser = Optimiser(5.0, optax.chain(optax.scale_by_adam(b2=0.99), warming))
        self._fit = backend.jit(self._steps)

    def fit(
        self, weights: Any, state: Any, batches: Any, progress: float, *more: Any
    ) -> tuple[Any, Any, dict[str, float]]:
        """`batches` is a tree of [steps, batch, ...]. Gives weights, optimiser and measures."""
        rate = np.float32(self.settings.learning_rate * (1 - progress or GOING_ON))
        weights, state, measures = self._fit(weights, state, batches, rate, more)
        for name in (name for name, x in measures.items() if not np.isfinite(x)):
            raise PlayoutError(
                f"Training diverged: {name} is no longer finite. Lower the learning rate."
            )
        return weights, state, {name: float(x) for name, x in measures.items()}

    def _steps(self, weights: Any, state: Any, batches: Any, rate: Array, more: Any) -> Any:
        flat, unflatten = flattened(weights)

        def step(carry: Any, batch: Any) -> Any:
            gradient, measures = jax.grad(self.loss, has_aux=True)(
                unflatten(carry[0]), batch, *more
            )
            shrunk = [x * (1 - rate * self.settings.weight_decay) for x in carry[0]]
            return self.optimiser.step(shrunk, carry[1], gradient, rate, shared=False)[0], measures

        (flat, state), measures = jax.lax.scan(step, (flat, state), batches)
        return unflatten(flat), state, jax.tree.map(jnp.mean, measures)
