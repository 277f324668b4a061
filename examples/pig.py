"""A game in JAX, with dice and repeated turns. Roll as often as you dare: a 1 loses the turn's
points, holding banks them, and the first to the goal wins.

playout train td-gammon examples/pig.py:Pig --steps 500000
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

import playout

ROLL, HOLD = 0, 1


class State(NamedTuple):
    banked: Any  # [2]
    risked: Any
    turn: Any
    rolling: Any


class Pig(playout.JaxGame):
    actions, outcomes = 2, 6
    goal = 20

    def start(self):
        return State(jnp.zeros(2, int), 0, 0, False)

    def mover(self, state):
        playing = jnp.where(state.rolling, self.CHANCE, state.turn)
        return jnp.where(self.won(state), self.OVER, playing)

    def legal(self, state):
        return jnp.array([True, state.risked > 0])

    def chances(self, state):
        return jnp.full(6, 1 / 6)

    def play(self, state, action):
        holds, busts = ~state.rolling & (action == HOLD), state.rolling & (action == 0)
        return State(
            banked=state.banked + holds * state.risked * (jnp.arange(2) == state.turn),
            risked=jnp.where(holds | busts, 0, state.risked + state.rolling * (action + 1)),
            turn=state.turn ^ (holds | busts),
            rolling=~state.rolling & (action == ROLL),
        )

    def scores(self, state):
        return self.won(state) * jnp.where(jnp.arange(2) == state.turn, 1, -1)

    def observe(self, state, player):
        own, other = state.banked[player], state.banked[1 - player]
        points = jnp.array([own, other, state.risked]) / self.goal
        return jnp.append(points, jnp.array([state.turn == player, state.rolling]))

    def draw(self, state, player):
        return (
            f"You {state.banked[player]}, they {state.banked[1 - player]}; {state.risked} at risk"
        )

    def name(self, state, action):
        return f"a {action + 1}" if state.rolling else ["roll", "hold"][action]

    def won(self, state):
        return state.banked[state.turn] + state.risked >= self.goal
