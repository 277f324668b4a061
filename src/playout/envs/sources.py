"""Turns whatever a user calls an environment into something that a collector can run.

JAX is imported only for an environment that is written in it.
"""

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from playout.envs import applications, atari, copying, timing, vector, workers
from playout.envs.copying import Maker
from playout.envs.host import Copies, HostEnvs, spaces_of
from playout.errors import PlayoutError, describe, unknown
from playout.exact import names
from playout.runs import code

TWINS = {
    "CartPole-v1": "CartPole",
    "Acrobot-v1": "Acrobot",
    "MountainCar-v0": "MountainCar",
    "MountainCarContinuous-v0": "MountainCarContinuous",
    "Pendulum-v1": "Pendulum",
}  # id -> its class in envs/classic.py
MINATAR = [
    f"minatar-{game}" for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
]
ONLOOKERS = ("TimeLimit", "RecordEpisodeStatistics", "Monitor", "SyncVectorEnv")


class CompiledSource:
    fixed_count, is_instance = None, False
    model: Any = None

    def __init__(self, label: str, name: str | None, env: Any) -> None:
        from playout.envs.compiled import CompiledEnv

        self.label = label  # for people
        self.name = name  # for another process to load it by, where there is such a name
        self.env = CompiledEnv(env)
        self.spaces, self.max_steps = self.env.spaces, env.max_steps

    def open(
        self, count: int, worker_count: int | None, steps: float, guard: Any = None
    ) -> HostEnvs:
        """For a learner that is not written in JAX."""
        from playout.envs.compiled import OnHost

        return OnHost(self.env, count)

    def close(self) -> None:
        pass


class HostSource:
    """Starts as one copy, or as all of a vector environment, and grows when it is opened."""

    def __init__(self, label: str, name: str | None, env: Any, make: Maker | None) -> None:
        self.label, self.name, self.env, self.is_instance = label, name, env, make is None
        self.max_steps = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.envs: HostEnvs
        _refuse_unsaved_statistics(env)
        if isinstance(env, VectorEnv):
            self.envs = vector.adapt(env, borrowed=self.is_instance)
        else:
            self.envs = Copies([env], spaces_of(env), [env] if self.is_instance else [])
        self.spaces, self._recipe = self.envs.spaces, make
        self.spaces.stacked = _frames_stacked(env)
        self.opened: list[HostEnvs] = []
        self.wrapper: Any = None

    def wrap(self, wrapper: Any) -> None:
        """Before it is opened: each copy will be `wrapper(copy)`."""
        self.wrapper = wrapper
        self.envs = Copies([wrapper(self.env, borrowed=self.is_instance)], self.spaces)

    @functools.cached_property
    def make(self) -> Maker | None:
        """Asked only when a second copy is wanted, since a simulator may not bear one."""
        if isinstance(self.env, VectorEnv):
            return None
        recipe = self._recipe
        if recipe and code.call(functools.partial(copying.makes_fresh_copies, recipe, self.env)):
            return recipe
        return copying.copier(self.env)

    @property
    def fixed_count(self) -> int | None:
        return None if self.make else self.envs.count

    @functools.cached_property
    def model(self) -> Any:
        """Its MDP, where that is known."""
        if self.wrapper or not isinstance(self.spaces.observation_space, gymnasium.spaces.Discrete):
            return None
        from playout.envs.finite import model_of

        return model_of(self.env)

    def open(
        self, count: int, worker_count: int | None, steps: float, guard: Any = None
    ) -> HostEnvs:
        """`count` copies, or the fixed number that there are, for about `steps` steps in all.

        A second call gives copies of its own, unless their number is fixed.
        """
        if count == 1 or self.make is None:
            return self.envs
        make = functools.partial(_wrapped, self.wrapper, self.make) if self.wrapper else self.make
        if worker_count is None:
            with contextlib.closing(Copies([code.call(make)], self.spaces)) as scratch:
                chosen = timing.workers_worth_starting(scratch, count, steps, guard)
            # One that cannot travel to a worker, or be built there, still trains here.
            with contextlib.suppress(PlayoutError):
                return self._spread(make, count, chosen)
        return self._spread(make, count, min(worker_count or 0, count - 1))

    def close(self) -> None:
        for envs in self.opened or [self.envs]:
            envs.close()

    def _spread(self, make: Maker, count: int, worker_count: int) -> HostEnvs:
        *shares, own = (len(share) for share in np.array_split(range(count), worker_count + 1))
        with workers.launched(make, self.spaces, shares) as started:
            envs = [] if self.opened else list(vars(self.envs)["envs"])
            envs += [code.call(make) for _ in range(own - len(envs))]
        local = Copies(envs, self.spaces, [self.env] if self.is_instance else [])
        self.opened.append(workers.Pool(local, started) if started else local)
        return self.opened[-1]


def _wrapped(wrapper: Any, make: Maker) -> Any:
    return wrapper(make())


class AtariSource(HostSource):
    """ale-py runs any number of copies in threads of its own."""

    fixed_count = None

    def __init__(self, env_id: str) -> None:
        make = functools.partial(atari.make, env_id, 1)
        super().__init__(env_id, env_id, make(), make)
        self.max_steps = atari.most_steps(env_id)
        self.opened.append(self.envs)

    def open(
        self, count: int, worker_count: int | None, steps: float, guard: Any = None
    ) -> HostEnvs:
        self.opened.append(vector.adapt(atari.make(self.label, count), borrowed=False))
        return self.opened[-1]


Source = CompiledSource | HostSource


def copies_for(source: Source, seeds: int, asked: int | None, usual: int) -> int:
    """How many copies each seed gets: as asked, unless the environment comes in a fixed number."""
    alone = seeds == asked == 1 and not isinstance(source.env, VectorEnv)
    if alone or source.fixed_count is None:
        return asked or usual
    each = source.fixed_count // seeds
    if each * seeds != source.fixed_count or asked not in (None, each):
        raise PlayoutError(
            f"{source.label} comes as {source.fixed_count} environment(s) that cannot be copied, "
            f"which does not make {seeds} seed(s) of num_envs={asked or each or 1}. "
            "Give a class or a function that makes one environment."
        )
    return each


def resolve(env: Any, twins: bool = True) -> Source:
    if isinstance(env, os.PathLike) or (isinstance(env, str) and names.is_file(env)):
        path = Path(env).expanduser()
        return _from_object(_mdp(path), path.stem, str(path.resolve()))
    if not isinstance(env, str):
        label = getattr(env, "__name__", type(getattr(env, "unwrapped", env)).__name__)
        return _from_object(env, label, code.name_of(env))
    if atari.is_game(game := env.removeprefix("ale_py:")):
        return AtariSource(game)
    if code.is_code(env):
        name, thing = code.absolute(env), code.load(env, gymnasium.registry)
        label = name.rpartition(":")[2]
        is_id = isinstance(thing, str) and thing == label  # the import has registered it
        return _from_id(label, name) if is_id else _from_object(thing, label, name)
    if env in applications.NAMES:
        return _from_object(applications.maker(env, training=twins), env, env)
    if env in MINATAR:
        from playout.envs.minatar import MinAtar

        return CompiledSource(env, env, MinAtar(env))
    if env in TWINS and twins:
        from playout.envs import classic

        return _from_object(getattr(classic, TWINS[env]), env, env)
    return _from_object(_mdp(env), env, env) if env in names.PROBLEMS else _from_id(env, env)


def is_known(name: str) -> bool:
    """Whether it is an environment's name that is not code."""
    lists = (gymnasium.registry, MINATAR, names.PROBLEMS, applications.NAMES)
    return any(name in known for known in lists) or names.is_file(name) or atari.is_game(name)


def is_recipe(thing: Any) -> bool:
    return inspect.isclass(thing) or (callable(thing) and not hasattr(thing, "step"))


def _mdp(problem: Any) -> Any:
    from playout.exact import sources

    return sources.resolve(problem)


def _from_id(env_id: str, name: str) -> Source:
    if env_id not in gymnasium.registry:
        if env_id.endswith(".py"):
            raise PlayoutError(f"Name the environment inside the file too: {env_id}:Name.")
        hint = "`playout list` shows the ids; your own goes as file.py:Name."
        known = [*gymnasium.registry, *names.PROBLEMS, *MINATAR, *applications.NAMES]
        raise unknown("environment", env_id, known, hint)
    # Our own checks cover what these two wrappers look for, at less cost a step.
    spec = dataclasses.replace(
        gymnasium.spec(env_id), order_enforce=False, disable_env_checker=True
    )
    return _from_object(functools.partial(gymnasium.make, spec), env_id, name)


def _from_object(thing: Any, label: str, name: str | None) -> Source:
    env = code.call(thing) if is_recipe(thing) else thing
    if hasattr(env, "possible_agents") or _is_a(env, "playout.games.rules.contract", "Game"):
        raise PlayoutError(
            f"{label} is a game. Train it with alphazero or league; to clone it, name its class."
        )
    if _is_a(env, "playout.exact.mdp", "MDP"):
        from playout.envs.finite import MDPEnv

        return HostSource(label, name, MDPEnv(env), functools.partial(MDPEnv, env))
    pair = env if isinstance(env, tuple) and len(env) == 2 else (env,)  # as from gymnax.make
    if callable(getattr(pair[0], "action_space", None)):
        from playout.envs.gymnax import Gymnax

        try:
            env = Gymnax(*pair)
        except Exception as error:
            raise PlayoutError(
                f"{label}'s action_space is a method, as in gymnax, but it is no gymnax "
                f"environment. Make its spaces attributes. {describe(error)}"
            ) from error
    for needed in ("reset", "step", "observation_space", "action_space"):
        if getattr(env, needed, None) is None:
            raise PlayoutError(f"{label} is not an environment: it has no `{needed}`.")
    if _is_a(env, "playout.envs.contract", "Env"):
        return CompiledSource(label, name, env)
    return HostSource(label, name, env, thing if is_recipe(thing) else None)


def _is_a(thing: Any, module: str, name: str) -> bool:
    """Without importing the module: if it is not loaded, nothing is of its class."""
    return module in sys.modules and isinstance(thing, getattr(sys.modules[module], name))


def _layers(env: Any) -> list[Any]:
    """From the outside in, and on through the first copy in a vector environment."""
    inner = getattr(env.unwrapped, "envs", []) if isinstance(env, VectorEnv) else []
    return [layer for one in [env, *inner[:1]] for layer in copying.layers(one)]


def _frames_stacked(env: Any) -> int:
    """Of an environment known to shift one frame in at each step; any other wrapper might not."""
    for layer in _layers(env):
        if isinstance(layer, gymnasium.wrappers.FrameStackObservation):
            return layer.stack_size
        if _is_a(layer, "ale_py.vector_env", "AtariVectorEnv"):
            return layer.single_observation_space.shape[0]
        if not (isinstance(layer, gymnasium.RewardWrapper) or type(layer).__name__ in ONLOOKERS):
            break
    return 1


def _refuse_unsaved_statistics(env: Any) -> None:
    for layer in _layers(env):
        if getattr(type(layer), "update_running_mean", None) and layer.update_running_mean:
            raise PlayoutError(
                f"Remove the {type(layer).__name__} wrapper: its statistics would not be saved "
                "with the policy. playout scales observations and rewards itself, and saves that."
            )
