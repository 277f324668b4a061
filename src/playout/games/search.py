"""The one search: PUCT or Gumbel, over real rules or a learned model, many positions at once."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError
from playout.games import tree
from playout.games.rules.batched import MOST_ROLLS, STAY, Boards, draw_from, lead, side
from playout.games.tree import Rule
from playout.runs.machine import require_memory

CONSIDERED = 16  # of the root's moves, by Gumbel search
NOISE_SHARE, NOISE_TOTAL = 0.25, 10.0  # PUCT's Dirichlet noise; alpha is the total over the moves
USUAL_MOVES = 64  # a node's edges, at first; trees that need more are given it


class Leaves(NamedTuple):
    """New positions, one for each tree."""

    state: Any  # [trees, ...]
    mover: Any
    legal: Any  # bool [trees, actions]
    chances: Any  # [trees, outcomes]
    score: Any  # the first player's lead so far
    discount: Any  # on all that comes after
    logits: Any  # [trees, actions]
    value: Any  # for the mover

    @classmethod
    def of(cls, boards: Boards, gamma: float, logits: Any, value: Any) -> "Leaves":
        discount = np.full(len(value), gamma, np.float32)
        return cls(*boards[:4], lead(boards.score), discount, logits, value)


class Thought(NamedTuple):
    action: np.ndarray  # [rows]
    moves: np.ndarray  # [rows, width]: the legal ones, and STAY as padding
    policy: np.ndarray  # [rows, width]
    value: np.ndarray  # [rows], for the mover
    proven: Any = False  # [rows]: the value is exact

    def by_action(self, actions: int) -> np.ndarray:
        """The policy, as [rows, actions]."""
        wide = np.zeros((len(self.moves), actions + 1))  # STAY is the last column
        np.put_along_axis(wide, self.moves, self.policy, axis=1)
        return wide[:, :-1]


Expand = Callable[[np.ndarray, np.ndarray], Leaves]  # (states, actions or STAY)


class Search:
    def __init__(
        self, roots: Leaves, expand: Expand, rule: Rule, rng: np.random.Generator | None = None
    ) -> None:
        """With `rng` it explores, as self-play must. Without, it is deterministic."""
        count, self.rule, self.rng = len(roots.mover), rule, rng
        self.widest = widest = max(roots.legal.shape[1], roots.chances.shape[1])
        # A simulation adds a node, and one for each roll on its way there.
        size = self.most_nodes = 1 + rule.simulations
        if roots.chances.size:
            size, self.most_nodes = 2 * size, 16 * size + MOST_ROLLS
        edges = size * min(widest, USUAL_MOVES) + widest
        each = size * (tree.NODE.itemsize + roots.state[:1].nbytes) + edges * tree.EDGE.itemsize
        require_memory(count * each, "The search", "simulations")
        self.nodes = np.empty((count, size), tree.NODE)
        self.edges = np.empty((count, edges), tree.EDGE)
        self.tips = np.zeros(count, tree.TIP)
        self.states = np.empty((size, *roots.state.shape), roots.state.dtype)
        self.rows = np.arange(count)
        self._add(roots)
        self.width = self.tips["edges"].max()
        self.real = np.arange(self.width) < self.tips["edges"][:, None]  # the roots' own edges
        self._add_noise()
        schedule, ratings = halving_schedule(rule.simulations * rule.gumbel), np.empty(widest)
        while True:
            tree.descend(self.nodes, self.edges, self.tips, rule, schedule, ratings)
            if (actions := self.tips["action"].copy()).max() == STAY:
                break
            self._add(expand(self.states[self.tips["node"], self.rows], actions))

    def root(self, field: str, blank: Any = 0) -> np.ndarray:
        """[trees, width] of an edge's field."""
        return np.where(self.real, self.edges[field][:, : self.width], blank)

    def thought(self) -> Thought:
        visits, q, root = self.root("visits"), self.root("q"), self.nodes[:, 0]
        if not np.isfinite(root["value"]).all():
            raise PlayoutError(
                "The search met NaN or infinity. Check the game's `scores` and `observe`, or "
                "lower the learning rate."
            )
        sound = self._sound(q)
        if self.rule.gumbel:
            logits = np.full(q.shape, -np.inf)
            tree.improved_logits(self.nodes, self.edges, self.rule, logits)
            policy = softmax(logits, sound)
            finalist = sound & (visits == np.where(sound, visits, 0).max(axis=1, keepdims=True))
            choice = np.where(finalist, logits + self.root("noise"), -np.inf).argmax(axis=1)
        else:
            policy = sound * (visits + 1e-3 * self.root("prior"))
            policy /= policy.sum(axis=1, keepdims=True)
            choice = policy.argmax(axis=1)
        weights = policy * (visits > 0) + 1e-30 * (visits > 0)
        value = (weights * q).sum(axis=1) / weights.sum(axis=1).clip(1e-30)
        value = np.where(root["solved"], side(root["mover"]) * root["value"], value)
        if self.rng and not self.rule.gumbel:
            choice = draw_from(policy**2, self.rng.random(len(policy)))
        moves = self.root("action", STAY)
        return Thought(moves[self.rows, choice], moves, policy, value, root["solved"] > 0)

    def _sound(self, q: np.ndarray) -> np.ndarray:
        """The moves that no proof rules out, whatever the network thinks of them."""
        root, solved = self.nodes[:, :1], self.root("solved") > 0
        best = solved & (q == np.where(solved, q, -np.inf).max(axis=1, keepdims=True))
        final = side(root["mover"]) * root["score"] + q
        lost = solved & (final <= -tree.SURE * self.rule.best_score)
        return np.where(root["solved"], best, self.real & ~lost)

    def _add(self, leaves: Leaves) -> None:
        growing = self.tips["action"] != STAY
        self.states[self.tips["nodes"][growing], growing] = leaves.state[growing]
        arrays = tuple(map(_uniform, leaves[1:], ("i4", "?", "f4", "f4", "f4", "f4", "f4")))
        most = tree.grow(self.nodes, self.edges, self.tips, self.rule, arrays)
        if most == tree.NO_MOVE:
            raise PlayoutError("The game left a mover no move. End the game, or allow a pass.")
        if most + self.widest > self.edges.shape[1]:
            self.edges = _doubled(self.edges, 1)
        if self.tips["nodes"].max() == len(self.states) < self.most_nodes:
            self.nodes, self.states = _doubled(self.nodes, 1), _doubled(self.states, 0)

    def _add_noise(self) -> None:
        edges, rng = self.edges[:, : self.width], self.rng
        edges["noise"] = rng.gumbel(size=edges.shape) if rng and self.rule.gumbel else 0
        if rng:
            self.tips["dice"] = rng.integers(2**30, size=len(edges))
        if rng and not self.rule.gumbel:
            alpha = NOISE_TOTAL / self.real.sum(axis=1, keepdims=True)
            noise = self.real * (rng.gamma(alpha, size=edges.shape) + 1e-30)
            noise /= noise.sum(axis=1, keepdims=True)
            edges["prior"] = (1 - NOISE_SHARE) * self.root("prior") + NOISE_SHARE * noise


def softmax(logits: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    logits = np.where(allowed, logits, -np.inf)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@functools.cache
def halving_schedule(simulations: int) -> np.ndarray:
    """[moves, simulation]: the visits that the move whose turn it is has had (Karnin et al. 2013).

    Each phase shares an equal part of the budget among the better half of the moves.
    """
    table = np.tile(np.arange(simulations, dtype=np.int32), (CONSIDERED + 1, 1))
    for moves in range(2, CONSIDERED + 1):
        due: list[int] = []
        left, phases = moves, math.ceil(math.log2(moves))
        while len(due) < simulations:
            had, sweeps = due[-1] + 1 if due else 0, max(1, simulations // (phases * left))
            due += np.arange(had, had + sweeps).repeat(left).tolist()
            left = max(2, left // 2)
        table[moves] = due[:simulations]
    return table


def _doubled(array: np.ndarray, axis: int) -> np.ndarray:
    require_memory(4 * array.nbytes, "The search", "simulations")
    return np.concatenate([array, np.empty_like(array)], axis)


def _uniform(array: Any, dtype: str) -> np.ndarray:
    """JAX's arrays are read-only, and Numba would compile again for each mix of kinds."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
