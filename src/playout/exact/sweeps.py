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
    """Two sums side by side, as each addition must wait for the one before it."""
    i, stop, one = np.uint64(rows.first[row]), np.uint64(rows.first[row + 1]), np.uint64(1)
    even = odd = 0.0
    while i + one < stop:
        even += rows.chance[i] * values[rows.successor[i]]
        odd += rows.chance[i + one] * values[rows.successor[i + one]]
        i += one + one
    if i < stop:
        even += rows.chance[i] * values[rows.successor[i]]
    return rows.reward[row] + gamma * (even + odd)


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

    A state keeps its choice unless another is better by `margin`, so that a tie can never trade
    a way out for an endless loop.
    """
    rise = 0.0
    for state in order:
        before = best = values[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            worth = _worth(rows, pair, gamma, values)
            if worth > best + (0.0 if pair == policy[state] else margin):
                best, policy[state] = worth, pair
        values[state], rise = best, max(rise, best - before)
    return rise


@kernel
def gather(start: int, stop: int, rows: Rows, pairs: np.ndarray, chosen: Rows) -> None:
    """Copies these pairs' rows side by side, where `chosen.first` says."""
    for row in range(start, stop):
        pair, to = pairs[row], np.uint64(chosen.first[row])
        chosen.reward[row] = rows.reward[pair] if pair >= 0 else 0.0
        source = np.uint64(rows.first[pair])
        for i in range(np.uint64(chosen.first[row + 1]) - to):
            chosen.successor[to + i] = rows.successor[source + i]
            chosen.chance[to + i] = rows.chance[source + i]


@kernel
def lay_out(rows: Rows, pairs: np.ndarray, first: np.ndarray) -> None:
    first[0] = used = 0
    for row, pair in enumerate(pairs):
        used += np.int64(rows.first[pair + 1]) - np.int64(rows.first[pair]) if pair >= 0 else 0
        first[row + 1] = used


@kernel
def fold(rows: Rows, rank: np.ndarray, gamma: float) -> float:
    """Readies a policy's rows, sorted by `rank`, for `relax`: renumbers the states, applies the
    discount, and solves for staying put. Returns how much more flows to earlier rows than later."""
    flow = 0.0
    for row in range(len(rows.reward)):
        stay = 0.0
        for i in range(np.uint64(rows.first[row]), np.uint64(rows.first[row + 1])):
            successor = rows.successor[i] = rank[rows.successor[i]]
            stay += rows.chance[i] * (successor == row)
            flow += rows.chance[i] * ((successor < row) - (successor > row))
        scale = 1 / (1 - gamma * stay)
        rows.reward[row] *= scale
        for i in range(np.uint64(rows.first[row]), np.uint64(rows.first[row + 1])):
            rows.chance[i] *= gamma * scale * (rows.successor[i] != row)
    return flow


@kernel
def relax(rows: Rows, values: np.ndarray, times: int, backwards: bool) -> None:
    """Gauss-Seidel sweeps of one policy, in the form that `fold` leaves."""
    count = len(values)
    for _ in range(times):
        for i in range(count):
            row = np.uint32(count - 1 - i if backwards else i)
            values[row] = _worth(rows, row, 1.0, values)


@kernel
def survey(start: int, stop: int, first_pair: np.ndarray, rows: Rows) -> tuple[int, int, int]:
    """How far transitions reach down and up the states, and the longest row."""
    down = up = longest = 0
    for state in range(start, stop):
        lowest = highest = np.uint32(state)
        for i in range(
            np.uint64(rows.first[first_pair[state]]), np.uint64(rows.first[first_pair[state + 1]])
        ):
            lowest, highest = min(lowest, rows.successor[i]), max(highest, rows.successor[i])
        for pair in range(first_pair[state], first_pair[state + 1]):
            longest = max(longest, np.int64(rows.first[pair + 1]) - np.int64(rows.first[pair]))
        down, up = max(down, state - np.int64(lowest)), max(up, np.int64(highest) - state)
    return down, up, longest


@kernel
def fill_band(rows: Rows, gamma: float, diagonal: int, band: np.ndarray) -> None:
    """I - gamma P in LAPACK's banded storage, transposed: [states, diagonals]."""
    for state in range(len(rows.reward)):
        band[state, diagonal] += 1
        for i in range(rows.first[state], rows.first[state + 1]):
            successor = np.int64(rows.successor[i])
            band[successor, diagonal + state - successor] -= gamma * rows.chance[i]
