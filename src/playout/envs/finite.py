"""Between finite MDPs and Gymnasium: playing an MDP, and finding the MDP behind an environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from playout.envs.parts import Named
from playout.exact import worlds
from playout.exact.mdp import MDP


class MDPEnv(gymnasium.Env[int, int]):
    """Observations and actions are indices. Its copies share one model."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.max_steps = mdp, mdp.episode_limit
        self.observation_space, self.action_space = _space(mdp.states), _space(mdp.actions)
        self.masked = len(mdp.rewards) < np.sum(~mdp.terminal) * len(mdp.actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.time = self._draw(self.mdp.sampler.starts), 0
        return self.state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        sampler = self.mdp.sampler
        first, last = sampler.outcomes[self.state, action]
        i = first + self._draw(sampler.cumulative[first:last])
        self.state, self.time = int(sampler.successor[i]), self.time + 1
        terminated, truncated = bool(sampler.terminal[i]), self.time >= self.max_steps
        return self.state, float(sampler.reward[i]), terminated, truncated, self._info()

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative[:-1].searchsorted(self.np_random.random(), "right"))

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.mdp.legal[self.state].astype(np.int8)} if self.masked else {}


def _space(names: Sequence[Any]) -> Any:
    return gymnasium.spaces.Discrete(len(names)) if isinstance(names, range) else Named(names)


def model_of(env: Any) -> MDP | None:
    """Only where it is sure to be what `step` does: no subclass, and no wrapper that matters."""
    if isinstance(env, MDPEnv):
        return env.mdp
    base, limits = env, []
    while type(base) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        limits += [base._max_episode_steps] if isinstance(base, TimeLimit) else []
        base = base.env
    is_toy_text = type(base).__module__.startswith("gymnasium.envs.toy_text")
    if not (is_toy_text and worlds.has_table(base)) or getattr(base, "fickle_passenger", False):
        return None
    listed = worlds.toy_text(base, getattr(base, "action_mask", None))
    listed["max_steps"] = min(limits, default=None)
    return MDP.from_outcomes(**listed)
