"""A control-barrier filter in discrete time (Agrawal and Sreenath 2017; Ames et al. 2019)."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

ROUNDS = 8  # of linearising; margins that are linear in the action need one
NUDGE = 1e-2  # of a control's range: large, since a user's dynamics may round to float32
SLACK_COST = 1e4  # of falling short by a margin's worth of a whole range, beside moving as far
SPARE = 1e-5  # of a range, against rounding


def nearest_safe(
    shortfall: Callable[[np.ndarray], np.ndarray],
    proposed: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    scale: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """The action within `bounds`, nearest to `proposed`, at which no `shortfall` is above 0.

    Where there is none, it gives the one that falls least short, and False.
    """
    action, short, (low, high) = proposed, shortfall(proposed), bounds
    best = action, short.max()
    for _ in range(ROUNDS):
        if short.max() <= 0:
            return action, True
        # Inwards, since the dynamics may clip at the bounds.
        nudges = NUDGE * np.where(high - action >= action - low, 1, -1)
        changes = [shortfall(action + step) - short for step in np.diag(nudges * scale)]
        slopes = np.transpose(changes) / nudges  # [margins, controls], on `scale`
        at_proposal = short + slopes @ ((proposed - action) / scale)
        move = _least_move(slopes, at_proposal, *((x - proposed) / scale for x in bounds))
        moved = np.clip(proposed + scale * move, low, high)
        if np.array_equal(moved, action):
            break
        action, short = moved, shortfall(moved)
        best = min(best, (action, short.max()), key=lambda pair: pair[1])
    return best[0], bool(best[1] <= 0)


def _least_move(
    slopes: np.ndarray, short: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The least x from `low` to `high` with slopes @ x + short <= 0, but for a costly slack.

    The QP is one of least distance, which is non-negative least squares (Lawson and Hanson 1974).
    """
    (count, size), lengths = slopes.shape, np.linalg.norm(slopes, axis=1)
    moves = lengths > 0  # no action mends the others
    slopes, short = slopes[moves] / lengths[moves, None], short[moves] / lengths[moves] + SPARE
    count, box = len(short), np.vstack([np.eye(size), -np.eye(size)])
    rows = np.block([[-slopes, np.eye(count) / SLACK_COST], [box, np.zeros((2 * size, count))]])
    floors = np.concatenate([short.clip(-1e3, 1e3), low.clip(-1e3), -high.clip(None, 1e3)])
    system, goal = np.vstack([rows.T, floors]), np.eye(size + count + 1)[-1]
    residual = system @ nnls(system, goal)[0] - goal
    return -residual[:size] / residual[-1]
