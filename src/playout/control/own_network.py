"""A user's own network: `make(example, key)` gives a callable tree of arrays, as in Equinox."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, jaxpr_as_fun

from playout.control.backend import on_cpu
from playout.control.convolution import convolve
from playout.envs.parts import nest
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe


class OwnNetwork:
    """Its floating-point arrays are trained and saved. All else in it is made anew on loading."""

    def __init__(self, make: Callable[..., Any], spaces: Spaces, shapes: Sequence[Any]) -> None:
        self.make, self.spaces = make, spaces
        self.example = [np.zeros(shape, np.float32) for shape in shapes]
        self.leaves, self.structure = jax.tree.flatten(self._made(0))
        self.trained = [i for i, leaf in enumerate(self.leaves) if _is_weight(leaf)]
        if not self.trained:
            raise PlayoutError(
                "The network holds no arrays to train. Make it an equinox.Module, or return "
                "jax.tree_util.Partial(function, weights)."
            )
        weights = [self.leaves[i] for i in self.trained]
        try:
            self.width: int = jax.eval_shape(self._one, weights, self.example).size
        except Exception as error:
            raise PlayoutError(
                f"On one observation, to give one array, the network raised {describe(error)}"
            ) from error
        self.products = sum(weight.size for weight in weights)  # at least

    def init(self, rng: np.random.Generator) -> list[np.ndarray]:
        leaves = jax.tree.leaves(self._made(int(rng.integers(2**31))))
        return [np.asarray(leaves[i], np.float32) for i in self.trained]

    def apply(self, weights: list[Array], parts: list[Array]) -> Array:
        """[rows, width]"""
        batched = jax.vmap(self._one, in_axes=(None, 0))
        if not on_cpu():
            return batched(weights, parts)
        traced = jax.make_jaxpr(batched)(weights, parts)
        return _with_our_convolutions(traced, *weights, *parts)[0]

    def _made(self, seed: int) -> Any:
        try:
            return self.make(self._nested(self.example), jax.random.key(seed))
        except Exception as error:
            raise PlayoutError(
                f"Cannot make the network from (example observation, key): {describe(error)}"
            ) from error

    def _one(self, weights: list[Array], parts: list[Array]) -> Array:
        given = dict(zip(self.trained, weights, strict=True))
        leaves = [given.get(i, leaf) for i, leaf in enumerate(self.leaves)]
        network = jax.tree.unflatten(self.structure, leaves)
        return jnp.ravel(network(self._nested(parts))).astype(jnp.float32)

    def _nested(self, parts: Sequence[Any]) -> Any:
        return nest(self.spaces.observation_space, self.spaces.observations, parts)


def _is_weight(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _with_our_convolutions(traced: Any, *arguments: Any) -> list[Any]:
    """Runs a traced function, whose own convolutions would train 40 times slower on a CPU."""
    program = traced.jaxpr
    names, given = [*program.constvars, *program.invars], [*traced.consts, *arguments]
    values = dict(zip(names, given, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [one.val if isinstance(one, Literal) else values[one] for one in variables]

    for step in program.eqns:
        inputs = read(step.invars)
        if step.primitive.name == "jit":
            results = _with_our_convolutions(step.params["jaxpr"], *inputs)
        elif step.primitive.name == "conv_general_dilated" and _is_plain(**step.params):
            results = [_convolved(*inputs, **step.params)]
        else:
            alone = traced.replace(jaxpr=_alone(program, step), consts=[])
            results = jaxpr_as_fun(alone)(*(values[one] for one in alone.jaxpr.invars))
        values |= zip(step.outvars, results, strict=True)
    return read(program.outvars)


def _alone(program: Any, step: Any) -> Any:
    needed = list(dict.fromkeys(one for one in step.invars if not isinstance(one, Literal)))
    return program.replace(constvars=[], invars=needed, eqns=[step], outvars=step.outvars)


def _is_plain(lhs_dilation: Any, rhs_dilation: Any, feature_group_count: int, **_: Any) -> bool:
    return (*lhs_dilation, *rhs_dilation, feature_group_count) == (1, 1, 1, 1, 1)


def _convolved(
    x: Array, kernel: Array, window_strides: Any, padding: Any, dimension_numbers: Any, **_: Any
) -> Array:
    """Each of `dimension_numbers` lists an array's two other axes, then its height and width."""
    (rows, channels, *plane), (outputs, inputs, *window), result = dimension_numbers
    x = x.transpose(rows, *plane, channels)
    x = jax.lax.pad(
        x, np.zeros((), x.dtype), [(0, 0, 0), *((a, b, 0) for a, b in padding), (0, 0, 0)]
    )
    y = convolve(x, kernel.transpose(*window, inputs, outputs), tuple(window_strides))
    return jnp.moveaxis(y, (0, 3, 1, 2), result)
