"""Minibatch descent with Adam, for one network or several independent ones."""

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


class Optimiser:
    """Each network is one flat vector, so an update is a few large operations, not dozens."""

    def __init__(self, batch_size: int, epochs: int, max_grad_norm: float) -> None:
        self.batch_size, self.epochs = batch_size, epochs
        clip = optax.clip_by_global_norm(max_grad_norm)
        self.direction = optax.chain(clip, optax.scale_by_adam(eps=1e-5))

    def init(self, networks: Sequence[Any]) -> list[Any]:
        sizes = [sum(leaf.size for leaf in jax.tree.leaves(network)) for network in networks]
        flats = [jax.ShapeDtypeStruct((size,), np.float32) for size in sizes]
        shapes = jax.eval_shape(lambda flats: list(map(self.direction.init, flats)), flats)
        return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)

    def descend(
        self,
        losses: Sequence[Loss],
        networks: Sequence[Any],
        states: Sequence[Any],
        data: Any,
        key: Array,
        rate: Array,
    ) -> tuple[list[Any], list[Any], dict[str, Array]]:
        """Fits each network to its loss over all devices' `data`, a tree of arrays [rows, ...].

        Devices usually share every minibatch and average their gradients. On a CPU each such
        exchange costs about as much as a small step, so given a core per network, each takes one.
        """
        table, unpack = _packed(data)
        apart = on_cpu() and jax.lax.axis_size(ENVS) == len(losses) > 1
        if apart:
            table = jax.lax.all_gather(table, ENVS, tiled=True)
        size = self.batch_size // (1 if apart else jax.lax.axis_size(ENVS))
        batches = minibatches(key, len(table), size, self.epochs)

        def fit(loss: Loss, network: Any, state: Any) -> tuple[Any, Any, dict[str, Array]]:
            flat, unflatten = ravel_pytree(network)

            def step(carry: tuple[Array, Any], rows: Array) -> tuple[Any, dict[str, Array]]:
                flat, state = carry
                batch = unpack(table.at[rows].get(mode="promise_in_bounds"))
                gradient, measures = jax.grad(loss, has_aux=True)(unflatten(flat), batch)
                gradient = ravel_pytree(gradient)[0]
                direction, state = self.direction.update(
                    gradient if apart else average(gradient), state
                )
                return (flat - rate * direction, state), measures

            (flat, state), measures = jax.lax.scan(step, (flat, state), batches)
            return unflatten(flat), state, jax.tree.map(jnp.mean, measures)

        tasks = [functools.partial(fit, *one) for one in zip(losses, networks, states, strict=True)]
        fitted, moved, measures = zip(
            *(_one_each(tasks) if apart else [t() for t in tasks]), strict=True
        )
        return list(fitted), list(moved), {name: x for one in measures for name, x in one.items()}


def _one_each(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Device i runs task i, and all of them get every result."""

    def if_mine(i: int, task: Any) -> Any:
        shapes = task.eval_shape()
        blank = functools.partial(jax.tree.map, lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        return jax.lax.cond(jax.lax.axis_index(ENVS) == i, task, blank)

    flat, unflatten = ravel_pytree([if_mine(i, jax.jit(task)) for i, task in enumerate(tasks)])
    return unflatten(jax.lax.psum(flat, ENVS))


def _packed(data: Any) -> tuple[Array, Callable[[Array], Any]]:
    """One float32 table [rows, columns], so that a minibatch is one gather, and its inverse."""
    leaves, structure = jax.tree.flatten(data)
    widths = [math.prod(x.shape[1:]) for x in leaves]
    columns = [
        x.reshape(len(x), n).astype(jnp.float32) for x, n in zip(leaves, widths, strict=True)
    ]

    def unpack(table: Array) -> Any:
        parts = zip(jnp.split(table, np.cumsum(widths)[:-1], axis=1), leaves, strict=True)
        return jax.tree.unflatten(
            structure, (p.reshape(len(p), *x.shape[1:]).astype(x.dtype) for p, x in parts)
        )

    return jnp.concatenate(columns, axis=1), unpack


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
