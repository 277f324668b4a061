"""Making independent copies of a user's environment, or finding out that there can be none."""

import contextlib
import copy
import functools
import inspect
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

Maker = Callable[[], Any]


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, then the environment."""
    yield env
    ours = getattr(type(env), "wraps", None) is True
    if ours or isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)


def reseed_own_generators(env: Any, seed: int) -> None:
    """With `self.rng = default_rng(42)`, every copy would otherwise play the same episodes."""
    owned = [x for layer in layers(env) for x in getattr(layer, "__dict__", {}).values()]
    for i, generator in enumerate(owned):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)([seed, i]).state
        elif isinstance(generator, np.random.RandomState):
            generator.seed([seed, i])
        elif type(generator) is random.Random:
            generator.seed(f"{seed} {i}")


def makes_fresh_copies(make: Maker, env: Any) -> bool:
    """`lambda: env` does not: stepping its results side by side would scramble episodes."""
    if inspect.isclass(make) or isinstance(make, functools.partial):
        return True
    other = make()
    if getattr(other, "unwrapped", other) is getattr(env, "unwrapped", env):
        return False
    with contextlib.suppress(Exception):
        other.close()
    return True


def copier(env: Any) -> Maker | None:
    """Copies of an instance, or None where they would not be faithful and it must train alone."""
    try:
        copied: dict[int, Any] = {}
        template = copy.deepcopy(env, copied)
        if _a_function_holds(env, copied):
            return None
        # These copy themselves from their constructor's arguments, forgetting later changes.
        rebuilt = isinstance(getattr(env, "unwrapped", env), EzPickle)
        if rebuilt and not data_equivalence(_first_steps(env), _first_steps(template)):
            return None
    except Exception:
        return None
    return functools.partial(copy.deepcopy, template)


def _a_function_holds(env: Any, copied: dict[int, Any]) -> bool:
    """Copies share functions, so one that closes over the environment would act on the original."""
    own = set(map(id, layers(env)))
    holders = (x for x in copied.get(id(copied), []) if isinstance(x, dict | list | tuple))
    for holder in holders:
        for item in holder.values() if isinstance(holder, dict) else holder:
            if isinstance(item, types.FunctionType):
                seen = inspect.getclosurevars(item)
                if not own.isdisjoint(map(id, [*seen.nonlocals.values(), *seen.globals.values()])):
                    return True
    return False


def _first_steps(env: Any) -> list[Any]:
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    for _ in range(50):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen += [copy.deepcopy(observation), reward]
        if terminated or truncated:
            break
    return seen
