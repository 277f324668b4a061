"""What collectors give to learners and to evaluation."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from array_api_compat import array_namespace

from playout.runs.job import Stop

TRAINING, CHECKING, JUDGING = range(1, 4)  # the first entropy of unrelated streams of episodes
GREEDY = 0.5  # actions are drawn with uniform noise, and this value gives the best one

# What a policy carries from step to step, by name. All is zero at the start of an episode.
Memory = dict[str, Any]


class Trajectory(NamedTuple):
    """Every array starts [time, envs], and every entry is a real transition."""

    observation: tuple[Any, ...]  # one array per part of the space
    mask: Any  # bool [..., options] of `observation`; no options if there are no masks
    memory: Memory  # the policy's, before it saw `observation`
    first: Any  # this entry does not follow on from the copy's last one
    action: Any  # raw, float32 [..., size]
    reward: Any
    terminated: Any
    truncated: Any  # the next entry does not follow on from this one, though the task went on
    successor: tuple[Any, ...]  # the true next observation, never that of a reset
    successor_mask: Any
    # For the log and for evaluation, not for learning:
    ended: Any  # an episode ended here
    length: Any  # its steps so far, this one included
    total: Any  # its rewards so far
    notes: Any = None  # the step's cost, success and the like, by name; NaN where it gave none


def cleared(memory: Memory, where: Any) -> Memory:
    """Blanks the rows `where` an episode starts."""

    def blanked(x: Any) -> Any:
        xp = array_namespace(x)
        return xp.where(where.reshape(-1, *[1] * (x.ndim - 1)), xp.zeros_like(x), x)

    return {name: blanked(x) for name, x in memory.items()}


def blank_for(shape: tuple[int, ...], blank: Memory) -> Memory:
    """From one copy's blank memory, that of `shape` copies."""
    return {name: np.zeros(shape + x.shape, x.dtype) for name, x in blank.items()}


class Endings(NamedTuple):
    """The part of a trajectory that evaluation reads: [seeds, time, envs]."""

    ended: np.ndarray
    length: np.ndarray
    total: np.ndarray
    notes: dict[str, np.ndarray]


class Player(Protocol):
    """Runs `num_envs` copies of an environment for each seed."""

    seeds: tuple[int, ...]
    num_envs: int
    step_cost: float  # of playing a step, as a share of training on one

    def restart(self, *entropy: int) -> None:
        """Begins fresh episodes, which are the same for the same `entropy`."""

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        """Takes a few more steps, without learning."""
