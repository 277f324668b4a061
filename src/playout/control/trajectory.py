"""What collectors give to learners and to evaluation."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from playout.runs.job import Stop

TRAINING, CHECKING, JUDGING = range(1, 4)  # the first entropy of unrelated streams of episodes
GREEDY = 0.5  # actions are drawn with uniform noise, and this value gives the best one


class Trajectory(NamedTuple):
    """Every array starts [time, envs], and every entry is a real transition."""

    observation: tuple[Any, ...]  # one array per part of the space
    mask: Any  # bool [..., options] of `observation`; no options if there are no masks
    action: Any  # raw, float32 [..., size]
    reward: Any
    terminated: Any
    truncated: Any  # the next entry does not follow on from this one, though the task went on
    successor: tuple[Any, ...]  # the true next observation, never that of a reset
    # For the log and for evaluation, not for learning:
    ended: Any  # an episode ended here
    length: Any  # its steps so far, this one included
    total: Any  # its rewards so far


class Endings(NamedTuple):
    """The part of a trajectory that evaluation reads: [seeds, time, envs]."""

    ended: np.ndarray
    length: np.ndarray
    total: np.ndarray


class Player(Protocol):
    """Runs `num_envs` copies of an environment for each seed."""

    seeds: tuple[int, ...]
    num_envs: int
    step_cost: float  # of playing a step, as a share of training on one

    def restart(self, *entropy: int) -> None:
        """Begins fresh episodes, which are the same for the same `entropy`."""

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        """Takes a few more steps, without learning."""
