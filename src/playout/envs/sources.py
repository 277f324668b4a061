"""Turns whatever a user calls an environment into something that a collector can run."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from playout.envs import vector, workers
from playout.envs.classic import TWINS
from playout.envs.compiled import CompiledEnv
from playout.envs.contract import Env
from playout.envs.gymnax import Gymnax, is_gymnax
from playout.envs.host import Copies, HostEnvs, spaces_of
from playout.errors import PlayoutError, describe, unknown
from playout.runs import code

Maker = Callable[[], Any]


class CompiledSource:
    fixed_count = None

    def __init__(self, label: str, name: str | None, env: Env) -> None:
        self.label = label  # for people
        self.name = name  # for another process to load it by, where there is such a name
        self.env = CompiledEnv(env)
        self.spaces, self.max_steps = self.env.spaces, env.max_steps

    def close(self) -> None:
        pass


class HostSource:
    """Starts as one copy, or as all of a vector environment, and can grow once."""

    def __init__(self, label: str, name: str | None, env: Any, make: Maker | None) -> None:
        self.label, self.name, self.env, self.is_instance = label, name, env, make is None
        self.max_steps = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.envs: HostEnvs
        if isinstance(env, VectorEnv):
            self.envs, self.make = vector.adapt(env, borrowed=self.is_instance), None
        else:
            self.envs = Copies([env], spaces_of(env), [env] if self.is_instance else [])
            self.make = make or _copier(env)
        self.spaces = self.envs.spaces
        self.fixed_count = None if self.make else self.envs.count

    def open(self, count: int, worker_count: int | None, steps: float) -> HostEnvs:
        """`count` copies, or the fixed number that there are, for about `steps` steps in all."""
        if self.make is None or count == 1:
            return self.envs
        if worker_count is None:
            with contextlib.closing(Copies([_call(self.make)], self.spaces)) as scratch:
                chosen = workers.workers_worth_starting(scratch, count, steps)
            # One that cannot travel to a worker, or be built there, still trains here.
            with contextlib.suppress(PlayoutError):
                return self._spread(self.make, count, chosen)
        return self._spread(self.make, count, min(worker_count or 0, count - 1))

    def close(self) -> None:
        self.envs.close()

    def _spread(self, make: Maker, count: int, worker_count: int) -> HostEnvs:
        *shares, own = (len(share) for share in np.array_split(range(count), worker_count + 1))
        with workers.launched(make, self.spaces, shares) as started:
            envs = [self.env, *(_call(make) for _ in range(own - 1))]
        local = Copies(envs, self.spaces, [self.env] if self.is_instance else [])
        self.envs = workers.Pool(local, started) if started else local
        return self.envs


Source = CompiledSource | HostSource


def resolve(env: Any, engine: str = "auto") -> Source:
    """`engine="gymnasium"` passes over a compiled twin."""
    if isinstance(env, str) and code.is_code(env):
        name = code.absolute(env)
        where, _, attribute = name.rpartition(":")
        module = code.load_module(where)
        if hasattr(module, attribute):
            return _from_object(getattr(module, attribute), attribute, name, engine)
        if attribute not in gymnasium.registry:  # else the import has registered it
            names = [known for known in vars(module) if not known.startswith("_")]
            raise unknown(f"name in {where}:", attribute, names)
        return _from_id(attribute, name)
    if isinstance(env, str):
        if env in TWINS and engine == "auto":
            return _from_object(TWINS[env], env, env, engine)
        return _from_id(env, env)
    label = getattr(env, "__name__", type(getattr(env, "unwrapped", env)).__name__)
    return _from_object(env, label, code.name_of(env), engine)


def _from_id(env_id: str, name: str) -> Source:
    if env_id not in gymnasium.registry:
        if env_id.endswith(".py"):
            raise PlayoutError(f"Name the environment inside the file too: {env_id}:Name.")
        hint = "`playout list` shows the ids; your own goes as file.py:Name."
        newest_last = sorted(gymnasium.registry)
        raise unknown("environment", env_id, [*newest_last, *TWINS], hint)
    # Our own checks cover what these two wrappers look for, at less cost a step.
    spec = dataclasses.replace(
        gymnasium.spec(env_id), order_enforce=False, disable_env_checker=True
    )
    return _from_object(functools.partial(gymnasium.make, spec), env_id, name, "gymnasium")


def _from_object(thing: Any, label: str, name: str | None, engine: str) -> Source:
    is_recipe = inspect.isclass(thing) or (callable(thing) and not hasattr(thing, "step"))
    env = _call(thing) if is_recipe else thing
    if isinstance(env, tuple) and len(env) == 2 and is_gymnax(env[0]):  # as from gymnax.make
        env = Gymnax(*env)
    elif is_gymnax(env):
        env = Gymnax(env)
    for needed in ("reset", "step", "observation_space", "action_space"):
        if getattr(env, needed, None) is None:
            raise PlayoutError(f"{label} is not an environment: it has no `{needed}`.")

    if isinstance(env, Env):
        if engine == "gymnasium":
            raise PlayoutError(f"{label} is written in JAX, so it has no Gymnasium engine.")
        return CompiledSource(label, name, env)
    makes_more = is_recipe and (isinstance(env, VectorEnv) or not _gives_the_same(thing, env))
    return HostSource(label, name, env, thing if makes_more else None)


def _call(make: Maker) -> Any:
    try:
        return make()
    except Exception as error:
        raise PlayoutError(f"Cannot make the environment: {describe(error)}") from error


def _gives_the_same(make: Maker, env: Any) -> bool:
    """`lambda: env` makes no copies: stepping its results side by side would scramble episodes."""
    if inspect.isclass(make) or getattr(make, "func", None) is gymnasium.make:
        return False
    other = _call(make)
    if getattr(other, "unwrapped", other) is getattr(env, "unwrapped", env):
        return True
    with contextlib.suppress(Exception):
        other.close()
    return False


def _copier(env: Any) -> Maker | None:
    """Copies of an instance, or None where they would not be faithful and it must train alone."""
    try:
        template = copy.deepcopy(env)
        # These copy themselves from their constructor's arguments, forgetting later changes.
        rebuilt = isinstance(getattr(env, "unwrapped", env), EzPickle)
        if rebuilt and not data_equivalence(_first_steps(env), _first_steps(template)):
            return None
    except Exception:
        return None
    return functools.partial(copy.deepcopy, template)


def _first_steps(env: Any) -> list[Any]:
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    for _ in range(50):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen += [copy.deepcopy(observation), reward]
        if terminated or truncated:
            break
    return seen
