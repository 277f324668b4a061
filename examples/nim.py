"""A game in plain Python: take one or two stones, and whoever takes the last one wins.

playout train alphazero examples/nim.py:Nim --steps 50000 --out runs/nim
playout play runs/nim
"""

import numpy as np

import playout


class Nim(playout.Game):
    actions = 2  # take one, or two
    best_score = 1
    stones = 10

    def start(self):
        return self.stones, 0  # the pile, and whose turn it is

    def mover(self, state):
        pile, turn = state
        return turn if pile else self.OVER

    def legal(self, state):
        return range(min(state[0], 2))

    def play(self, state, action):
        pile, turn = state
        return pile - 1 - action, 1 - turn

    def scores(self, state):
        pile, turn = state
        return [0, 0] if pile else [-1, 1] if turn == 0 else [1, -1]

    def observe(self, state, player):
        return np.arange(self.stones + 1) == state[0]

    def draw(self, state, player):
        return "o " * state[0]

    def name(self, state, action):
        return ["one", "two"][action]
