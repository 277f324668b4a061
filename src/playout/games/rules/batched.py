"""A Game's rules for many positions at once."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError, describe, unknown, where_defined
from playout.games.rules.contract import CHANCE, OVER, Game

STAY = -1  # the action that leaves a position as it is
MOST_ROLLS = 10_000  # in a row


class Boards(NamedTuple):
    """Positions. What does not apply to one, such as its legal moves when it is over, is zero."""

    state: Any  # [rows, ...], which only its Rules can read
    mover: Any  # [rows]
    legal: Any  # bool [rows, actions]
    chances: Any  # [rows, outcomes]
    score: Any  # [rows, players]
    observation: Any  # [rows, ...], the mover's

    def rows(self, index: Any) -> "Boards":
        return Boards(*(x[index] for x in self))

    def options(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and number of every move that a player or chance can make, row by row."""
        rows, moves = np.nonzero(self.legal)
        rolled, outcomes = np.nonzero(self.chances)
        order = np.argsort(rows := np.append(rows, rolled), kind="stable")
        return rows[order], np.append(moves, outcomes)[order]


Step = Callable[[Any, np.ndarray, np.ndarray], tuple[Boards, Any]]


class Rules(ABC):
    def __init__(self, game: Game) -> None:
        self.game, self._judged = game, dict[Any, Step]()

    @abstractmethod
    def _first_state(self) -> np.ndarray: ...

    @abstractmethod
    def _step(self, states: np.ndarray, actions: np.ndarray) -> Boards: ...

    @abstractmethod
    def _judging(self, network: Callable[[Any, Any], Any]) -> Step: ...

    @abstractmethod
    def glance(self, states: np.ndarray, actions: np.ndarray, viewers: np.ndarray) -> Boards:
        """Like `step`, but seen by `viewers`, and without the slow parts: states and options."""

    @abstractmethod
    def unpacked(self, state: Any) -> Any:
        """One row's state, as the Game knows it."""

    @functools.cached_property
    def first(self) -> Boards:
        return self.step(self._first_state(), np.full(1, STAY))

    def start(self, count: int) -> Boards:
        return self.first.rows(np.zeros(count, int))

    def step(self, states: np.ndarray, actions: np.ndarray) -> Boards:
        """`actions` must be legal, or STAY."""
        boards, game = self._step(states, actions), self.game
        if ((boards.mover < OVER) | (boards.mover >= game.players)).any():
            raise fault(game.mover, f"gave a mover that is not a player below {game.players}")
        if ((boards.mover >= 0) & ~boards.legal.any(axis=1)).any():
            raise fault(game.legal, "left the mover no move. End the game, or allow a pass")
        odds = boards.chances[boards.mover == CHANCE]
        if len(odds) and not ((odds >= 0).all() and np.allclose(odds.sum(axis=1), 1, atol=1e-4)):
            raise fault(game.chances, f"must give {game.outcomes=} probabilities that add up to 1")
        for method, values in (game.scores, boards.score), (game.observe, boards.observation):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise fault(method, "gave NaN or infinity")
        return boards

    def judged(self, network: Callable[[Any, Any], Any]) -> Step:
        """(weights, states, actions) -> the next positions, and the network's view of them."""
        if network not in self._judged:
            self._judged[network] = self._judging(network)
        return self._judged[network]

    def draw(self, boards: Boards, player: int) -> str:
        with user_code():
            return str(self.game.draw(self.unpacked(boards.state[0]), player))

    def names(self, boards: Boards, notation: Any = None) -> dict[int, str]:
        """Of the moves that can be made in the first row."""
        state, moves = self.unpacked(boards.state[0]), boards.rows([0]).options()[1].tolist()
        with user_code():
            return {move: str((notation or self.game.name)(state, move)) for move in moves}

    def read_move(self, boards: Boards, move: Any) -> int:
        """A legal move in the first row, from its number or its name."""
        if boards.mover[0] == OVER:
            raise PlayoutError(f"{move!r} comes after the end of the game.")
        if isinstance(move, str) and move.strip().isdecimal() and len(move) < 20:
            # Where a game numbers its moves in its own way, text is never taken for our numbers.
            own = (name.isdecimal() and name != str(m) for m, name in self.names(boards).items())
            move = move if any(own) else int(move)
        if isinstance(move, int | np.integer):
            options = boards.chances[0] if boards.mover[0] == CHANCE else boards.legal[0]
            if 0 <= move < len(options) and options[move]:
                return int(move)
            whose = "chance's outcomes" if boards.mover[0] == CHANCE else "the legal moves"
            listing = ", ".join(map(str, np.flatnonzero(options)[:40]))
            raise PlayoutError(f"{move} is not among {whose}, which count from 0: {listing}.")
        if not isinstance(move, str):
            raise PlayoutError(f"A move is a whole number or a name, not {move!r}.")
        return self._named(boards, move)

    def _named(self, boards: Boards, name: str) -> int:
        """As it is spelt if that is a move, since b4 and B4 may differ; or else loosely."""
        for same in str.strip, self.game.gist:
            for notation in self.game.name, getattr(self.game, "engine_name", None):
                names = self.names(boards, notation) if notation else {}
                found = [move for move, text in names.items() if same(text) == same(name)]
                if len(found) > 1:  # as with two dice, in either order
                    seen = self.step(boards.state[[0] * len(found)], np.array(found)).observation
                    if (seen != seen[0]).any():
                        raise PlayoutError(f"{name!r} could be any of {found}. Give the number.")
                if found:
                    return found[0]
        raise unknown("or illegal move", name, self.names(boards).values())

    def follow(self, moves: Sequence[Any]) -> Iterator[tuple[Boards, int]]:
        """Each position of one game with the move made in it, and then the last with STAY."""
        boards = self.first
        for i, move in enumerate(moves):
            try:
                action = self.read_move(boards, move)
            except PlayoutError as error:
                raise PlayoutError(f"Move {i + 1}: {error}") from None
            yield boards, action
            boards = self.step(boards.state, np.array([action]))
        yield boards, STAY


def fault(method: Callable[..., Any], text: str) -> PlayoutError:
    return PlayoutError(f"The game's `{method.__name__}` {text}.{where_defined(method)}")


@contextlib.contextmanager
def user_code() -> Iterator[None]:
    try:
        yield
    except PlayoutError:
        raise
    except Exception as error:
        raise PlayoutError(f"The game raised {describe(error)}") from error


def draw_from(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """A column for each row, in proportion to its weight and never one that has none."""
    sums = weights.cumsum(axis=1, dtype=np.float64)
    return (sums > uniform[:, None] * sums[:, -1:]).argmax(axis=1)


def side_by_side(rows: np.ndarray, values: np.ndarray, count: int, blank: Any) -> np.ndarray:
    """[count, the most in a row], from values that are listed row by row."""
    columns = np.arange(len(rows)) - np.searchsorted(rows, np.arange(count))[rows]
    table = np.full((count, columns.max(initial=0) + 1), blank, values.dtype)
    table[rows, columns] = values
    return table


def listed(legal: np.ndarray) -> np.ndarray:
    """[rows, width]: each row's legal moves, and then STAY."""
    rows, moves = np.nonzero(legal)
    return side_by_side(rows, moves, len(legal), STAY)


def lead(score: np.ndarray) -> np.ndarray:
    """[..., players] -> what the first player plays for, and a second one against."""
    return score[..., 0] if score.shape[-1] == 1 else (score[..., 0] - score[..., 1]) / 2


def side(mover: Any) -> Any:
    """What turns the first player's value into the mover's, and back."""
    return 1 - 2 * (mover == 1).astype(np.float32)
