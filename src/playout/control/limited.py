"""Limits and rate limits, inside the compiled loop."""

from typing import Any

import jax
import jax.numpy as jnp

from playout.control.safety import Limits
from playout.envs.compiled import CompiledEnv, Wrapped
from playout.envs.contract import Step
from playout.envs.rig import Safety


class Limited(Wrapped):
    """Its state is the inner one and the last action taken."""

    def __init__(self, inner: CompiledEnv, safety: Safety) -> None:
        super().__init__(inner)
        self.limits = Limits(safety, self.action_space)

    def reset(self, key: jax.Array, params: Any) -> Step:
        step = self.env.reset(key, params)
        return step._replace(state=(step.state, jnp.asarray(self.limits.rest)))

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        taken = action.clip(*self.limits.around(state[1]))
        step = self.env.step(key, state[0], taken, params)
        info = dict(step.info or {}) | {"intervened": (taken != action).any()}
        return step._replace(state=(step.state, taken), info=info)
