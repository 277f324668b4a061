"""MinAtar (Young and Tian 2019), as Pgx has it in JAX: five Atari games on a 10x10 screen."""

from typing import Any

import gymnasium
import jax
import numpy as np
import pgx

from playout.envs.contract import Env, Step
from playout.errors import require_extra


class MinAtar(Env):
    def __init__(self, name: str) -> None:
        require_extra(name, "minatar", "pgx_minatar")  # its licence keeps it out of Pgx itself
        self.game = pgx.make(name)
        first = jax.eval_shape(self.game.init, jax.random.key(0))
        self.observation_space = gymnasium.spaces.Box(0, 1, first.observation.shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(first.legal_action_mask))

    def reset(self, key: jax.Array, params: Any) -> Step:
        state = self.game.init(key)
        return Step(state, state.observation)

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        state = self.game.step(state, action, key)
        return Step(state, state.observation, state.rewards[0], state.terminated, state.truncated)
