"""Gradient steps on a stack of minibatches, in one compiled call."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import PartitionSpec

from playout.control import backend
from playout.control.backend import ENVS, SHARED, Grid
from playout.control.optimiser import Optimiser, flattened
from playout.errors import PlayoutError
from playout.games.settings import Learning
from playout.runs import team

Loss = Callable[..., tuple[Array, dict[str, Array]]]  # (weights, batch, *more) -> loss, measures
BY_ROW = PartitionSpec(None, ENVS)  # [steps, batch, ...]
WARM_UP = 50  # gradient steps
GOING_ON = 0.1  # of the first learning rate, for a finished run that is given more to do


class Learner:
    def __init__(self, loss: Loss, settings: Learning) -> None:
        self.loss, self.settings = loss, settings
        warming = optax.scale_by_schedule(lambda count: jnp.minimum(1, (count + 1) / WARM_UP))
        self.optimiser = Optimiser(5.0, optax.chain(optax.scale_by_adam(b2=0.99), warming))
        self.grid, self._fit = Grid(team.current().size), backend.jit(self._steps)
        if self.grid.size > 1:
            layouts = SHARED, SHARED, BY_ROW, SHARED, SHARED
            self._spread, self._fit = self.grid.spread(self._steps, layouts, SHARED), self._shared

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

    def _shared(self, weights: Any, state: Any, batches: Any, rate: Any, more: Any) -> Any:
        """Each process takes its part of every minibatch, which is filled up to divide evenly."""
        grid, rows = self.grid, jax.tree.leaves(batches)[0].shape[1]
        order = np.arange(rows + -rows % grid.size) % rows
        parts = grid.put(jax.tree.map(lambda x: x[:, order], batches), BY_ROW)
        weights, state, more = grid.put((weights, state, more), SHARED)
        results = jax.block_until_ready(self._spread(weights, state, parts, rate, more))
        return backend.on_one_device(results)

    def _steps(self, weights: Any, state: Any, batches: Any, rate: Array, more: Any) -> Any:
        (flat, unflatten), shared = flattened(weights), self.grid.size > 1

        def step(carry: Any, batch: Any) -> Any:
            gradient, measures = jax.grad(self.loss, has_aux=True)(
                unflatten(carry[0]), batch, *more
            )
            shrunk = [x * (1 - rate * self.settings.weight_decay) for x in carry[0]]
            return self.optimiser.step(shrunk, carry[1], gradient, rate, shared)[0], measures

        (flat, state), measures = jax.lax.scan(step, (flat, state), batches)
        means = jax.tree.map(jnp.mean, measures)
        return unflatten(flat), state, backend.average(means) if shared else means
