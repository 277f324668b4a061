"""Accepts environments in gymnax's style by duck typing; gymnax itself pins an old JAX."""

import dataclasses
from typing import Any

import gymnasium.spaces
import jax
import jax.numpy as jnp
import numpy as np

from playout.envs.contract import Env, Step

NO_LIMIT = 2**30


class Gymnax(Env):
    """gymnax has one `done` for both kinds of ending, and its `step` hides the last observation.

    Taking the same step with the time limit lifted recovers both: if that step is not done, the
    ending was the limit. The compiler shares the work that the two have in common.
    """

    def __init__(self, env: Any, params: Any = None) -> None:
        self.params = getattr(env, "default_params", None) if params is None else params
        self.observation_space = _space(env.observation_space(self.params))
        self.action_space = _space(env.action_space(self.params))
        self.has_limit = hasattr(self.params, "max_steps_in_episode")
        # Looked up on the class: a wrapper forwards `step_env` to the environment inside it.
        self.resets_itself = not hasattr(type(env), "step_env")
        self.inner_reset = env.reset if self.resets_itself else env.reset_env
        self.inner_step = env.step if self.resets_itself else env.step_env

    def reset(self, key: jax.Array, params: Any) -> Step:
        observation, state = self.inner_reset(key, params)
        return Step(state, observation)

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        observation, after, reward, *endings, _ = self.inner_step(key, state, action, params)
        done = jnp.any(jnp.array(endings))
        if not self.has_limit:
            return Step(after, observation, reward, endings[0], done & ~jnp.bool(endings[0]))
        last, _, _, terminated, *_ = self.inner_step(key, state, action, _without_limit(params))
        if self.resets_itself:
            observation = jax.tree.map(lambda a, b: jnp.where(done, a, b), last, observation)
        return Step(after, observation, reward, done & terminated, done & ~jnp.bool(terminated))


def _without_limit(params: Any) -> Any:
    if hasattr(params, "_replace"):
        return params._replace(max_steps_in_episode=NO_LIMIT)
    return dataclasses.replace(params, max_steps_in_episode=NO_LIMIT)


def _space(space: Any) -> Any:
    if isinstance(space, gymnasium.Space):
        return space
    inner = getattr(space, "spaces", None)
    if isinstance(inner, dict):
        return gymnasium.spaces.Dict({key: _space(one) for key, one in inner.items()})
    if inner is not None:
        return gymnasium.spaces.Tuple(map(_space, inner))
    if hasattr(space, "n"):
        return gymnasium.spaces.Discrete(int(space.n))
    shape = np.empty(space.shape).shape
    low, high = (np.broadcast_to(np.float32(bound), shape) for bound in (space.low, space.high))
    return gymnasium.spaces.Box(low, high)
