"""Checks a JAX environment against its spaces and gives its outputs fixed types."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from playout.envs.contract import Env, Step
from playout.envs.host import parts_in, record_type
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
        self.spaces.noting(second.info)
        # A state such as `0` at reset may be a float some steps later, and a loop needs one type.
        for _ in jax.tree.leaves(first.state):
            if str(first.state) == str(second.state):
                break
            first, second = second, jax.eval_shape(self._step, key, second.state, action)
        self._types, self._structure = jax.tree.flatten(second.state)
        self.shapes: Step = jax.eval_shape(self._packed, second)
        self.reset_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.shapes))

    def reset(self, key: jax.Array) -> Step:
        return self._packed(self._reset(key))._replace(info=None)

    def step(self, key: jax.Array, state: tuple[jax.Array, ...], action: jax.Array) -> Step:
        return self._packed(self._step(key, self.unpacked(state), action))

    def unpacked(self, state: Any) -> Any:
        """As the environment itself knows it."""
        leaves = [
            jax.random.wrap_key_data(x, impl="threefry2x32") if _is_key(like) else x
            for x, like in zip(state, self._types, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)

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
        info = {str(name): x for name, x in dict(step.info or {}).items()}
        info |= {} if step.cost is None else {"cost": step.cost}
        for field, x in [*((name, getattr(step, name)) for name in scalars), *info.items()]:
            if np.size(x) != 1:
                raise PlayoutError(f"{field} has shape {np.shape(x)}, but must be a single value")
        parts, actions = self.spaces.observations, self.spaces.actions
        return Step(
            state=step.state,
            observation=tuple(jnp.asarray(p.pick(step.observation), p.dtype) for p in parts),
            mask=np.ones(0, bool) if step.mask is None else actions.flat_mask(step.mask, jnp),
            info={name: jnp.asarray(x, np.float32).reshape(()) for name, x in info.items()},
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


class Wrapped(Env):
    """An environment around another, with its spaces, parameters and all else that it has."""

    def __init__(self, inner: CompiledEnv) -> None:
        self.env: Any = inner.env
        self.spaces = inner.spaces
        self.params, self.max_steps = self.env.params, self.env.max_steps
        self.inner_step = getattr(self.env, "inner_step", self.env.step)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)


class OnHost:
    """Copies of a JAX environment behind the interface of host environments."""

    about_to_skip = False

    def __init__(self, env: CompiledEnv, count: int) -> None:
        self.env, self.count = env, count
        self.spaces, self.source_line = env.spaces, env.source_line
        self._move = jax.jit(jax.vmap(self._move_one))

    def reset(self, seed: int) -> np.ndarray:
        self.rng = np.random.default_rng(seed)
        self.state = tuple(np.zeros((self.count, *x.shape), x.dtype) for x in self.env.shapes.state)
        self.length = np.full(self.count, -1, np.int32)  # ends at once
        records = self.step(np.zeros((self.count, self.spaces.actions.size), np.float32))
        records["reward"] = records["terminated"] = records["truncated"] = 0
        records["notes"] = np.nan
        return records

    def step(self, actions: np.ndarray) -> np.ndarray:
        keys = self.rng.integers(2**32, size=(self.count, 2, 2), dtype=np.uint32)
        self.state, self.length, fields = self._move(keys, self.state, self.length, actions)
        records = np.zeros(self.count, record_type(self.spaces))
        for name, value in fields.items():
            nested = isinstance(value, tuple)
            columns = parts_in(records[name]) if nested else [records[name]]
            for column, array in zip(columns, value if nested else [value], strict=True):
                column[...] = array
        return records

    def close(self) -> None:
        pass

    def _move_one(self, keys: jax.Array, state: Any, length: jax.Array, action: jax.Array) -> Any:
        step_key, reset_key = jax.random.wrap_key_data(keys, impl="threefry2x32")
        after, length = self.env.step(step_key, state, action), length + 1
        truncated = after.truncated | (length >= (self.env.max_steps or np.inf))
        ended = after.terminated | truncated | (length == 0)
        options = self.env.reset(reset_key), after._replace(info=None)
        now = jax.tree.map(lambda a, b: jnp.where(ended, a, b), *options)
        fields = {"observation": now.observation, "successor": after.observation, "mask": now.mask}
        fields |= {"reward": after.reward, "terminated": after.terminated, "truncated": truncated}
        fields["successor_mask"] = after.mask
        fields["notes"] = jnp.array([after.info.get(name, np.nan) for name in self.spaces.notes])
        return now.state, jnp.where(ended, 0, length), fields


def _is_key(like: jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(like.dtype, jax.dtypes.prng_key)
