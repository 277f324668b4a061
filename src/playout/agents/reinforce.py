"""REINFORCE (Williams 1992): the policy gradient from whole returns."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from playout.agents.a2c import A2C
from playout.agents.policy_gradient import PolicyGradientSettings
from playout.control.trajectory import Trajectory
from playout.envs.spaces import Spaces
from playout.maths.returns import lambda_returns
from playout.runs.settings import changed, setting


@dataclass(frozen=True)
class ReinforceSettings(PolicyGradientSettings):
    learning_rate: float = changed(PolicyGradientSettings, "learning_rate", 3e-3)
    rollout_steps: int = changed(PolicyGradientSettings, "rollout_steps", 64)
    baseline: bool = setting(True, "subtract a learned value from each return")


class Reinforce(A2C):
    """Where a round or a time limit cuts an episode, the baseline stands in for the rest of it."""

    Settings = ReinforceSettings
    STEPS = 3_000_000

    @classmethod
    def defaults(cls, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
        """With no baseline, a return ends with its round, so rounds are long."""
        long = {} if given.get("baseline", True) else {"num_envs": 4, "rollout_steps": 1024}
        return super().defaults(spaces, given) | long

    def __init__(self, spaces: Spaces, settings: ReinforceSettings) -> None:
        super().__init__(spaces, settings)
        self.learns_values = settings.baseline

    def advantages(self, trajectory: Trajectory, value: Array, next_value: Array) -> Array:
        path, gamma = trajectory, self.settings.gamma
        returns = lambda_returns(path.reward, next_value, path.terminated, path.truncated, gamma, 1)
        return returns - value
