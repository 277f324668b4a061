"""Atari through ale-py's vector environment, which does the standard preprocessing in C++."""

import importlib
import re
from typing import Any

import gymnasium

from playout.errors import require_extra

FRAME_SKIP = 4


def is_game(env_id: str) -> bool:
    """ALE/Pong-v5, or an older id such as PongNoFrameskip-v4. Asking registers the games."""
    known = gymnasium.registry.get(env_id)
    if not re.fullmatch(r"ALE/.*|\w*NoFrameskip-v\d", env_id) or (
        known and "game" not in known.kwargs
    ):
        return False
    require_extra(env_id, "atari", "ale_py")
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    return env_id in gymnasium.registry


def most_steps(env_id: str) -> int:
    return gymnasium.spec(env_id).kwargs["max_num_frames_per_episode"] // FRAME_SKIP


def make(env_id: str, count: int) -> Any:
    """Four grey 84x84 frames, up to 30 no-ops at reset, and a whole game's own score."""
    from ale_py.vector_env import AtariVectorEnv

    class Games(AtariVectorEnv):
        metadata = {}  # noqa: RUF012  # or ale-py writes into that of every vector environment

        def close_extras(self, **_: Any) -> None:
            del self.ale  # it stops only when freed, and ale-py reports any that is left at exit

    chosen = gymnasium.spec(env_id).kwargs
    kept = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
    return Games(
        chosen["game"],
        count,
        frameskip=FRAME_SKIP,
        reward_clipping=False,  # a learner's `clip_rewards` leaves the logged score true
        autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
        **{name: chosen[name] for name in kept},
    )
