"""What DQN and PQN share: the spaces that they serve, and how they start."""

import math
from typing import Any

import numpy as np

from playout.control.models import ActionValues, Weights
from playout.envs.spaces import Spaces

MOST_COMBINATIONS = 4096  # of several choices, since each needs an output
FINE_TUNING_EPSILON = 0.1


def objection(spaces: Spaces) -> str | None:
    actions = spaces.actions
    if actions.controls:
        able = "sac or ppo" if actions.bounded and not actions.counts else "ppo"
        return f"needs discrete actions, and these are {spaces.action_space}. Use {able}."
    if len(actions.counts) > 1 and math.prod(actions.counts) > MOST_COMBINATIONS:
        return (
            f"values each combination of choices, and {spaces.action_space} has more than "
            f"{MOST_COMBINATIONS:,}. Use ppo."
        )
    return None


def defaults(spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
    chosen: dict[str, Any] = {"hidden": ()} if spaces.only_images else {}
    return chosen | ({"initial_epsilon": FINE_TUNING_EPSILON} if "init" in given else {})


def first_weights(
    model: ActionValues, settings: Any, rng: np.random.Generator, start: Weights | None
) -> Weights:
    return (start or model.init(rng))._replace(epsilon=np.float32(settings.initial_epsilon))
