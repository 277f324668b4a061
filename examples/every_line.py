"""Plays a small game's run against every line that an opponent has.

python examples/every_line.py runs/alphazero-tic-tac-toe
"""

import sys

import numpy as np

import playout
from playout.games.rules.batched import STAY
from playout.games.rules.contract import OVER


def worst_result(player, simulations):
    """The player's lowest score over every line that an opponent can play, from either seat."""
    rules, worst = player.rules, np.inf
    for seat in range(2):
        boards = rules.first
        while len(boards.mover):
            (rows, actions), own = boards.options(), boards.mover == seat
            if own.any():
                chosen = np.full(len(own), STAY)
                thought = player.brain.think(player.weights, rules, boards.rows(own), simulations)
                chosen[own] = thought.action
                kept = ~own[rows] | (actions == chosen[rows])
                rows, actions = rows[kept], actions[kept]
            boards = rules.step(boards.state[rows], actions)
            worst = boards.score[boards.mover == OVER, seat].min(initial=worst)
            boards = boards.rows(boards.mover != OVER)
    return worst


if __name__ == "__main__":
    player = playout.load(sys.argv[1])
    print(worst_result(player, player.effort(int(sys.argv[2]) if sys.argv[2:] else None)))
