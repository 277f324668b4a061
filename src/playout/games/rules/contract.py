"""The contract for a game: pure functions of a state, in plain Python or in JAX."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

CHANCE, OVER = -1, -2  # what `mover` gives when no player is to move


class Game(ABC):
    """Players move one at a time, in any order. Dice and cards are moves too, made by CHANCE."""

    CHANCE, OVER = CHANCE, OVER

    actions: int  # a player's move is a number below this
    players = 2
    outcomes = 0  # chance's move is a number below this
    hidden = False  # whether a state holds anything that some player cannot see
    best_score: float | None = None  # that a player can end with; lets a search stop at a sure win
    max_moves = 2_000  # a game is cut off after this many, which is not a draw

    @abstractmethod
    def start(self) -> Any:
        """The first state, always the same."""

    @abstractmethod
    def mover(self, state: Any) -> Any:
        """A player from 0, CHANCE or OVER."""

    @abstractmethod
    def legal(self, state: Any) -> Any:
        """The mover's options: a boolean for each action or, in plain Python, their numbers."""

    @abstractmethod
    def play(self, state: Any, action: Any) -> Any:
        """A new state. The old one stays as it is."""

    @abstractmethod
    def scores(self, state: Any) -> Any:
        """What each player has earned so far. A move's rewards are the change in it."""

    @abstractmethod
    def observe(self, state: Any, player: Any) -> Any:
        """All that `player` knows, from their own side. A board is [rows, columns, planes]."""

    def chances(self, state: Any) -> Any:
        """The probability of each outcome, where CHANCE is to move."""
        raise NotImplementedError("a game in which CHANCE moves needs `chances`")

    def symmetries(self, observation: Any, policy: Any) -> Iterable[tuple[Any, Any]]:
        """The same position and the same [actions] policy, turned or mirrored, in NumPy."""
        return ()

    def draw(self, state: Any, player: int) -> str:
        """What a person in that seat is shown."""
        return str(np.asarray(self.observe(state, player)) if self.hidden else state)

    def name(self, state: Any, action: int) -> str:
        """What a person calls a move."""
        return str(action)

    def gist(self, name: str) -> Any:
        """Equal for two ways of writing one move."""
        return name.casefold().strip(" +#!?")


class JaxGame(Game):
    """Its state is a tree of arrays of fixed shapes, and its rules are compiled.

    All of them are traced for every state, so they may return anything where they do not apply.
    """


def square_symmetries(observation: Any, policy: Any) -> Iterable[tuple[Any, Any]]:
    """For a square board whose first actions are its cells, row by row."""
    side = len(observation)
    cells, others = policy[: side * side].reshape(side, side), policy[side * side :]
    for board, moves in (observation, cells), (observation.swapaxes(0, 1), cells.T):
        for turns in range(4):
            yield np.rot90(board, turns), np.append(np.rot90(moves, turns), others)
