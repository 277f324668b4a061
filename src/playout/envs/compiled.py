"""Checks a JAX environment against its spaces and gives its outputs fixed types."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from playout.envs.contract import Env, Step
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe, where_defined


class CompiledEnv:
    """One copy that takes raw actions. Its state and observation are tuples of plain arrays."""

    def __init__(self, env: Env) -> None:
        self.env, self.max_steps = env, env.max_steps
        self.source_line = where_defined(getattr(env, "inner_step", env.step))
        self.spaces = Spaces(env.observation_space, env.action_space)
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        action = jax.ShapeDtypeStruct((self.spaces.actions.size,), np.float32)
        first = jax.eval_shape(self._reset, key)
        second = jax.eval_shape(self._step, key, first.state, action)
        self._require_alike(first, second)
        self.spaces = Spaces(env.observation_space, env.action_space, first.mask.size > 0)
        # A state such as `0` at reset may be a float after a step, and a loop needs one type.
        self._types, self._structure = jax.tree.flatten(second.state)
        self.shapes: Step = jax.eval_shape(self._packed, second)
        self.reset_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.shapes))

    def reset(self, key: jax.Array) -> Step:
        return self._packed(self._reset(key))

    def step(self, key: jax.Array, state: tuple[jax.Array, ...], action: jax.Array) -> Step:
        leaves = [
            jax.random.wrap_key_data(x, impl="threefry2x32") if _is_key(like) else x
            for x, like in zip(state, self._types, strict=True)
        ]
        return self._packed(self._step(key, jax.tree.unflatten(self._structure, leaves), action))

    def _packed(self, step: Step) -> Step:
        state = tuple(
            jax.random.key_data(x) if _is_key(like) else jnp.asarray(x, like.dtype)
            for x, like in zip(jax.tree.leaves(step.state), self._types, strict=True)
        )
        return step._replace(state=state)

    def _reset(self, key: jax.Array) -> Step:
        return self._checked("reset", self.env.reset, key)

    def _step(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        return self._checked(
            "step 1", self.env.step, key, state, self.spaces.actions.decode(action)
        )

    def _checked(self, moment: str, method: Callable[..., Step], *arguments: Any) -> Step:
        try:
            step = method(*arguments, self.env.params)
        except Exception as error:
            raise PlayoutError(
                f"At {moment}, as JAX compiled it, the environment raised {describe(error)}"
            ) from error
        try:
            return self._typed(step)
        except PlayoutError as error:
            line = where_defined(method) if moment == "reset" else self.source_line
            raise PlayoutError(f"At {moment}, {error}.{line}") from None

    def _typed(self, step: Step) -> Step:
        if not isinstance(step, Step):
            raise PlayoutError(f"the result is a {type(step).__name__}, not a playout.Step")
        scalars = {"reward": np.float32, "terminated": bool, "truncated": bool}
        for field in scalars:
            if np.size(getattr(step, field)) != 1:
                shape = np.shape(getattr(step, field))
                raise PlayoutError(f"{field} has shape {shape}, but must be a single value")
        parts, actions = self.spaces.observations, self.spaces.actions
        return Step(
            state=step.state,
            observation=tuple(jnp.asarray(p.pick(step.observation), p.dtype) for p in parts),
            mask=np.ones(0, bool) if step.mask is None else actions.flat_mask(step.mask, jnp),
            **{f: jnp.asarray(getattr(step, f), dtype).reshape(()) for f, dtype in scalars.items()},
        )

    def _require_alike(self, first: Step, second: Step) -> None:
        for field in ("state", "mask"):
            shapes = [str(jax.tree.map(np.shape, getattr(one, field))) for one in (first, second)]
            if shapes[0] != shapes[1]:
                raise PlayoutError(
                    f"At step 1, the {field} has shape {shapes[1]}, but after reset it had "
                    f"{shapes[0]}; a compiled loop needs the same.{self.source_line}"
                )


def _is_key(like: jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(like.dtype, jax.dtypes.prng_key)
