"""Passes over an MDP's states. A policy here is each state's pair, or -1 for none."""

from typing import NamedTuple

import numpy as np

from playout.exact.kernels import inlined, kernel
from playout.exact.mdp import MDP


class Rows(NamedTuple):
    """Rewards and a CSR matrix. Indices are unsigned, which spares a check at every access."""

    first: np.ndarray  # [rows + 1]
    successor: np.ndarray  # [entries]
    chance: np.ndarray
    reward: np.ndarray  # [rows]

    @classmethod
    def of(cls, mdp: MDP) -> "Rows":
        matrix = mdp.transitions
        first, successor = (x.view(np.uint32) for x in (matrix.indptr, matrix.indices))
        return cls(first, successor, matrix.data, mdp.rewards)


@inlined
def _worth(rows: Rows, row: int, gamma: float, values: np.ndarray) -> float:
    ahead = 0.0
    for i in range(np.uint64(rows.first[row]), np.uint64(rows.first[row + 1])):
        ahead += rows.chance[i] * values[rows.successor[i]]
    return rows.reward[row] + gamma * ahead


@kernel
def backup(
    start: int,
    stop: int,
    first_pair: np.ndarray,
    rows: Rows,
    gamma: float,
    values: np.ndarray,
    better: np.ndarray,
    policy: np.ndarray,
) -> tuple[float, float, float, int]:
    """Bellman's operator into `better`, and the greedy policy, which takes the first of equals.

    Returns the least and greatest change, the largest magnitude, and how many choices changed.
    """
    low, high, size, changed = np.inf, -np.inf, 0.0, 0
    for state in range(start, stop):
        best, chosen = 0.0, -1
        for pair in range(first_pair[state], first_pair[state + 1]):
            worth = _worth(rows, pair, gamma, values)
            if chosen < 0 or worth > best:
                best, chosen = worth, pair
        changed += chosen != policy[state]
        better[state], policy[state] = best, chosen
        change = best - values[state]
        low, high, size = min(low, change), max(high, change), max(size, abs(best))
    return low, high, size, changed


@kernel
def follow(
    start: int, stop: int, rows: Rows, gamma: float, values: np.ndarray, better: np.ndarray
) -> tuple[float, float]:
    """One policy's operator, given its row for each state. Returns the range of the change."""
    low, high = np.inf, -np.inf
    for state in range(start, stop):
        better[state] = _worth(rows, state, gamma, values)
        change = better[state] - values[state]
        low, high = min(low, change), max(high, change)
    return low, high


@kernel
def settle(
    order: np.ndarray,
    first_pair: np.ndarray,
    rows: Rows,
    gamma: float,
    values: np.ndarray,
    policy: np.ndarray,
    margin: float,
) -> float:
    """A Gauss-Seidel sweep, which only raises `values`. Returns the greatest rise.

    Staying put is solved for rather than iterated. A state keeps its choice unless another is
    better by `margin`, so that a tie can never trade a way out for an endless loop.
    """
    rise = 0.0
    for state in order:
        before = best = values[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            ahead = stay = 0.0
            for i in range(np.uint64(rows.first[pair]), np.uint64(rows.first[pair + 1])):
                if rows.successor[i] == state:
                    stay += rows.chance[i]
                else:
                    ahead += rows.chance[i] * values[rows.successor[i]]
            worth = rows.reward[pair] + gamma * ahead
            if stay > 0:
                leaves = 1 - gamma * stay
                worth = worth / leaves if leaves > 1e-9 else worth + gamma * stay * before
            if worth > best + (0.0 if pair == policy[state] else margin):
                best, policy[state] = worth, pair
        values[state], rise = best, max(rise, best - before)
    return rise


@kernel
def gather(start: int, stop: int, rows: Rows, policy: np.ndarray, chosen: Rows) -> None:
    """Copies the policy's rows side by side, where `chosen.first` says."""
    for state in range(start, stop):
        pair = policy[state]
        chosen.reward[state] = rows.reward[pair] if pair >= 0 else 0.0
        for i in range(chosen.first[state + 1] - chosen.first[state]):
            chosen.successor[chosen.first[state] + i] = rows.successor[rows.first[pair] + i]
            chosen.chance[chosen.first[state] + i] = rows.chance[rows.first[pair] + i]


@kernel
def lay_out(rows: Rows, policy: np.ndarray, first: np.ndarray) -> None:
    first[0] = 0
    for state, pair in enumerate(policy):
        first[state + 1] = first[state] + (
            rows.first[pair + 1] - rows.first[pair] if pair >= 0 else 0
        )


@kernel
def survey(start: int, stop: int, first_pair: np.ndarray, rows: Rows) -> tuple[int, int, int, int]:
    """How far transitions reach down and up the states, the longest row, and the dead ends."""
    down = up = longest = exits = 0
    for state in range(start, stop):
        lowest = highest = np.uint32(state)
        for i in range(
            np.uint64(rows.first[first_pair[state]]), np.uint64(rows.first[first_pair[state + 1]])
        ):
            lowest, highest = min(lowest, rows.successor[i]), max(highest, rows.successor[i])
        for pair in range(first_pair[state], first_pair[state + 1]):
            longest = max(longest, np.int64(rows.first[pair + 1]) - np.int64(rows.first[pair]))
        down, up = max(down, state - np.int64(lowest)), max(up, np.int64(highest) - state)
        exits += lowest == highest
    return down, up, longest, exits


@kernel
def fill_band(rows: Rows, gamma: float, diagonal: int, band: np.ndarray) -> None:
    """I - gamma P in LAPACK's banded storage, transposed: [states, diagonals]."""
    for state in range(len(rows.reward)):
        band[state, diagonal] += 1
        for i in range(rows.first[state], rows.first[state + 1]):
            successor = np.int64(rows.successor[i])
            band[successor, diagonal + state - successor] -= gamma * rows.chance[i]
