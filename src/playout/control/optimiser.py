"""Gradient steps, and minibatch descent for one network or several independent ones."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from playout.control.backend import ENVS, average, on_cpu

Loss = Callable[[Any, Any], tuple[Array, dict[str, Array]]]  # (network, batch) -> loss, measures

LARGE = 2**17  # weights in an array that costs more to copy than to update by itself

Flat = list[Array]


def flattened(network: Any) -> tuple[Flat, Callable[[Flat], Any]]:
    """Its small arrays as one vector, so that an update is a few operations rather than dozens,
    then its large arrays; and the way back."""
    leaves, structure = jax.tree.flatten(network)
    small, unravel = ravel_pytree([x for x in leaves if x.size < LARGE])

    def unflatten(flat: Flat) -> Any:
        small, large = iter(unravel(flat[0])), iter(flat[1:])
        return jax.tree.unflatten(
            structure, [next(small if x.size < LARGE else large) for x in leaves]
        )

    return [small, *(x for x in leaves if x.size >= LARGE)], unflatten


class Optimiser:
    def __init__(self, max_grad_norm: float, scaling: optax.GradientTransformation) -> None:
        self.direction = optax.chain(optax.clip_by_global_norm(max_grad_norm), scaling)

    def init(self, network: Any) -> Any:
        shapes = jax.eval_shape(lambda x: self.direction.init(flattened(x)[0]), network)
        return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)

    def step(
        self, flat: Flat, state: Any, gradient: Any, rate: Array, shared: bool = True
    ) -> tuple[tuple[Flat, Any], Array]:
        """Also gives the norm of `gradient`, a tree, which devices average if it is `shared`."""
        gradient = flattened(gradient)[0]
        gradient = average(gradient) if shared else gradient
        direction, state = self.direction.update(gradient, state)
        moved = [x - rate * d for x, d in zip(flat, direction, strict=True)]
        return (moved, state), optax.tree.norm(gradient)


class Epochs(Optimiser):
    """Passes over a round's rows in minibatches, which keep each `sequence` of rows together."""

    def __init__(self, batch_size: int, epochs: int, max_grad_norm: float, sequence: int = 1):
        super().__init__(max_grad_norm, optax.scale_by_adam(eps=1e-5))
        self.batch_size, self.epochs, self.sequence = batch_size, epochs, sequence

    def descend(
        self,
        loss: Loss,
        networks: Sequence[Any],
        states: Sequence[Any],
        data: Any,
        key: Array,
        rate: Array,
    ) -> tuple[list[Any], list[Any], dict[str, Array]]:
        """Fits each network to the loss over all devices' `data`, a tree of arrays [rows, ...].

        Devices usually share every minibatch and average their gradients. On a CPU each such
        exchange costs about as much as a small step, so given a core per network, each takes one.
        """
        tables, unpack = _packed(data, self.sequence)
        apart = on_cpu() and jax.lax.axis_size(ENVS) == len(networks) > 1
        if apart:
            tables = jax.lax.all_gather(tables, ENVS, tiled=True)
        size = self.batch_size // self.sequence // (1 if apart else jax.lax.axis_size(ENVS))
        batches = minibatches(key, len(tables[0]), max(size, 1), self.epochs)

        def fit(network: Any, state: Any) -> tuple[Any, Any, dict[str, Array]]:
            flat, unflatten = flattened(network)

            def step(carry: tuple[Flat, Any], rows: Array) -> tuple[Any, dict[str, Array]]:
                batch = unpack([table.at[rows].get(mode="promise_in_bounds") for table in tables])
                gradient, measures = jax.grad(loss, has_aux=True)(unflatten(carry[0]), batch)
                carry, norm = self.step(*carry, gradient, rate, shared=not apart)
                return carry, measures | {"gradient_norm": norm}

            (flat, state), measures = jax.lax.scan(step, (flat, state), batches)
            return unflatten(flat), state, jax.tree.map(jnp.mean, measures)

        tasks = [functools.partial(fit, *one) for one in zip(networks, states, strict=True)]
        fitted, moved, measures = zip(
            *(_one_each(tasks) if apart else [t() for t in tasks]), strict=True
        )
        joined = {name: x for one in measures for name, x in one.items()}
        joined["gradient_norm"] = optax.tree.norm([one["gradient_norm"] for one in measures])
        return list(fitted), list(moved), joined


def _one_each(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Device i runs task i, and all of them get every result."""

    def if_mine(i: int, task: Any) -> Any:
        shapes = task.eval_shape()
        blank = functools.partial(jax.tree.map, lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return jax.lax.cond(jax.lax.axis_index(ENVS) == i, task, blank)

    flat, unflatten = ravel_pytree([if_mine(i, jax.jit(task)) for i, task in enumerate(tasks)])
    return unflatten(jax.lax.psum(flat, ENVS))


def _packed(data: Any, sequence: int) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """Tables [sequences, ...] and their inverse. Floats and flags share one, to be one gather."""
    leaves, structure = jax.tree.flatten(data)
    count = len(leaves[0]) // sequence
    flat = [x.reshape(count, x.size // count) for x in leaves]
    joined = [i for i, x in enumerate(leaves) if x.dtype in (np.float32, bool)]
    others = [i for i in range(len(leaves)) if i not in joined]
    edges = np.cumsum([flat[i].shape[1] for i in joined])[:-1]

    def unpack(tables: list[Array]) -> Any:
        columns = [*jnp.split(tables[0], edges, axis=1), *tables[1:]]
        found, rows = dict(zip(joined + others, columns, strict=True)), len(tables[0]) * sequence
        each = [found[i].reshape(rows, *x.shape[1:]).astype(x.dtype) for i, x in enumerate(leaves)]
        return jax.tree.unflatten(structure, each)

    table = jnp.concatenate([flat[i].astype(jnp.float32) for i in joined], axis=1)
    return [table, *(flat[i] for i in others)], unpack


def minibatches(key: Array, rows: int, batch_size: int, epochs: int) -> Array:
    """Indices [steps, at most batch_size], in which each epoch covers all `rows`.

    Each run of consecutive rows is dealt to the epoch's minibatches from a random start. That
    mixes the minibatches without the sort that makes a full shuffle slow on a CPU.
    """
    count = math.ceil(rows / batch_size)
    size = math.ceil(rows / count)
    starts = (jax.random.uniform(key, (epochs, 1, size)) * count).astype(jnp.int32)
    dealt: Any = np.arange(size) * count + (np.arange(count)[:, None] + starts) % count
    return dealt.reshape(-1, size) % rows
