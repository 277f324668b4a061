"""Contestants of our own: a network, the random player, and search without a network."""

from typing import Any

import numpy as np

from playout.games.arena import Spec
from playout.games.brain import Brain
from playout.games.match import Contestant
from playout.games.rules.batched import Boards, Rules, draw_from, lead, side
from playout.games.rules.checker import random_moves
from playout.games.rules.contract import OVER
from playout.games.search import Leaves, Search
from playout.games.tree import Rule

MCTS_SIMULATIONS = 100
MCTS_EXPLORATION = 3.0
ROLLOUT_MOVES = 200  # after which a rollout counts as it stands
MOST_NODES = 2**18  # in the trees that are searched together


def random(tables: Any, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return draw_from(tables.now.legal[rows], rng.random(len(rows)))


def of_brain(brain: Brain, weights: Any, rules: Rules | None, simulations: int) -> Contestant:
    def choose(tables: Any, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        luck, parts = rng if brain.SAMPLES else None, _parts(tables, rows, simulations)
        return np.hstack([brain.think(weights, rules, x, simulations, luck).action for x in parts])

    return choose


def plain_search(spec: Spec, rules: Rules, simulations: int) -> Contestant:
    """Monte Carlo tree search: all moves have one prior, and a leaf is played out at random."""
    rule = Rule(False, simulations, MCTS_EXPLORATION, 2 * spec.reward_scale, spec.best_lead)

    def choose(tables: Any, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        def valued(boards: Boards) -> Leaves:
            value = side(boards.mover) * lead(_played_out(rules, boards, rng) - boards.score)
            logits = 1e-3 * rng.random(boards.legal.shape, np.float32)  # to break ties
            return Leaves.of(boards, 1.0, logits, value)

        def expand(states: np.ndarray, actions: np.ndarray) -> Leaves:
            return valued(rules.step(states, actions))

        parts = _parts(tables, rows, simulations)
        return np.hstack([Search(valued(x), expand, rule).thought().action for x in parts])

    return choose


def _played_out(rules: Rules, boards: Boards, rng: np.random.Generator) -> np.ndarray:
    for _ in range(ROLLOUT_MOVES):
        if (boards.mover == OVER).all():
            break
        boards = rules.step(boards.state, random_moves(boards, rng))
    return boards.score


def _parts(tables: Any, rows: np.ndarray, simulations: int) -> list[Boards]:
    size = max(MOST_NODES // (simulations + 1), 1)
    return [tables.now.rows(rows[first : first + size]) for first in range(0, len(rows), size)]
