"""What the solvers do to an MDP: back values up, and evaluate a policy roughly or exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from playout.exact import sweeps
from playout.exact.mdp import MDP
from playout.exact.sweeps import Rows
from playout.runs.machine import in_threads

EPSILON = float(np.finfo(float).eps)
MAX_BAND = 2 * 10**8  # entries
BAND_SWEEPS = 1000  # a banded solve is used if it costs fewer sweeps than this
KRYLOV_STEPS = 200


class Change(NamedTuple):
    """What one backup did."""

    low: float
    high: float
    rounding: float  # the most by which floats can have got any state's value wrong
    choices: int  # how many changed


class Bellman:
    def __init__(self, mdp: MDP, gamma: float) -> None:
        self.mdp, self.gamma, self.rows = mdp, float(gamma), Rows.of(mdp)
        self.count, self.work = len(mdp.states), mdp.transitions.nnz + len(mdp.rewards)
        self.policy = np.full(self.count, -1)
        shares = np.array(
            in_threads(sweeps.survey, self.count, self.work, mdp.first_pair, self.rows)
        )
        self.down, self.up, self.longest = shares.max(axis=0).tolist()
        self.largest_reward = max(mdp.rewards.max(), -mdp.rewards.min())
        band = self.count * (2 * self.down + self.up + 1)
        arithmetic = self.count * (self.down + 1) * (self.down + self.up + 1)
        a_sweep = self.count * (1 + mdp.transitions.nnz / max(len(mdp.rewards), 1))
        self.backup_sweeps = self.work / a_sweep  # what each costs, in sweeps of one policy
        self.band_sweeps = 10 + arithmetic / a_sweep if band <= MAX_BAND else np.inf
        self._room = Rows(
            np.empty(self.count + 1, "u4"), np.empty(0, "u4"), np.empty(0), np.empty(self.count)
        )

    def backup(
        self, values: np.ndarray, policy: np.ndarray | None = None
    ) -> tuple[np.ndarray, Change]:
        """Also makes `policy`, or else our own, greedy."""
        better, policy = np.empty_like(values), self.policy if policy is None else policy
        inputs = self.mdp.first_pair, self.rows, self.gamma, values, better, policy
        low, high, size, choices = zip(
            *in_threads(sweeps.backup, self.count, self.work, *inputs), strict=True
        )
        # The episode's end is one more state, whose value never changes.
        ending = [0.0] * self.mdp.can_end
        least, most = min(*low, *ending, np.inf), max(*high, *ending, -np.inf)
        scale = max(size) + max(most, -least) + self.largest_reward
        return better, Change(least, most, (self.longest + 3) * EPSILON * scale, sum(choices))

    def settle(self, order: np.ndarray, values: np.ndarray, margin: float = 0.0) -> float:
        inputs = self.mdp.first_pair, self.rows, self.gamma, values, self.policy, margin
        return sweeps.settle(order, *inputs)

    def chosen(self, order: np.ndarray | None = None) -> Rows:
        """The policy's row for each state, in room that the next call reuses."""
        pairs, room = self.policy if order is None else self.policy[order], self._room
        sweeps.lay_out(self.rows, pairs, room.first)
        size = int(room.first[-1])
        if size > len(room.chance):
            spare = size + size // 8
            room = self._room = room._replace(
                successor=np.empty(spare, "u4"), chance=np.empty(spare)
            )
        chosen = room._replace(successor=room.successor[:size], chance=room.chance[:size])
        in_threads(sweeps.gather, self.count, size, self.rows, pairs, chosen)
        return chosen

    def follow(
        self, chosen: Rows, values: np.ndarray, most: int, span: float
    ) -> tuple[np.ndarray, list[float]]:
        """Sweeps until the change's span is `span` or less. Also returns each sweep's span."""
        spare, work, spans = np.empty_like(values), len(chosen.chance) + self.count, [np.inf]
        while len(spans) <= most and spans[-1] > span:
            shares = in_threads(sweeps.follow, self.count, work, chosen, self.gamma, values, spare)
            low, high = zip(*shares, strict=True)
            values, spare = spare, values
            spans.append(max(high) - min(low))
        return values, spans[1:]

    def matrix(self, chosen: Rows) -> sparse.csr_array:
        entries = chosen.chance, chosen.successor.view(np.int32), chosen.first.view(np.int32)
        return sparse.csr_array(entries, shape=(self.count, self.count))

    def solver(self, chosen: Rows) -> Callable[[np.ndarray], np.ndarray]:
        """Gives a policy's exact values under any rewards: (I - gamma P)^-1 r."""
        if self.band_sweeps <= BAND_SWEEPS:
            from scipy.linalg import lapack

            band = np.zeros((self.count, 2 * self.down + self.up + 1))
            sweeps.fill_band(chosen, self.gamma, self.down + self.up, band)
            factors, pivots, _ = lapack.dgbtrf(band.T, self.down, self.up, overwrite_ab=True)
            return lambda rewards: lapack.dgbtrs(factors, self.down, self.up, rewards, pivots)[0]
        return _SparseSolver(
            sparse.eye_array(self.count, format="csr") - self.gamma * self.matrix(chosen)
        )


class _SparseSolver:
    """Well-mixed chains fill an LU's factors but suit Krylov methods; other chains, the reverse."""

    def __init__(self, system: sparse.csr_array) -> None:
        self.system = system
        self.factored: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, rewards: np.ndarray) -> np.ndarray:
        from scipy.sparse import linalg

        if self.factored is None:
            values = np.zeros_like(rewards)
            for _ in range(2):  # the second pass solves for what the first left over
                left = rewards - self.system @ values
                scale = abs(left).max() or 1.0
                with np.errstate(all="ignore"):
                    more, failed = linalg.lgmres(
                        self.system, left / scale, rtol=1e-8, maxiter=KRYLOV_STEPS // 30
                    )
                if failed:
                    break
                values += scale * more
            else:
                return values
            self.factored = linalg.splu(self.system.tocsc()).solve
        return self.factored(rewards)
