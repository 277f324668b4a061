"""Pgx's games under our contract."""

import functools
import string
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pgx

from playout.errors import PlayoutError, unknown
from playout.games.rules.contract import CHANCE, OVER, JaxGame, square_symmetries

# Pgx draws dice and cards inside `step`, where a search cannot see them. These have none.
WITHOUT_CHANCE = (
    "animal_shogi", "chess", "connect_four", "gardner_chess", "go_9x9", "go_19x19", "hex",
    "othello", "shogi", "tic_tac_toe",
)  # fmt: skip


class State(NamedTuple):
    inner: Any
    first: Any  # Pgx's number for the player who starts, whom we call 0
    score: Any
    record: Any = ()  # the moves so far, where Pgx forgets some that matter


class Pgx(JaxGame):
    best_score: float | None = 1.0

    def __init__(self, name: Any) -> None:
        self.env = pgx.make(name)
        self.actions = len(jax.eval_shape(self.start).inner.legal_action_mask)

    def start(self) -> State:
        inner = self.env.init(jax.random.key(0))
        return State(inner.replace(observation=jnp.zeros(0)), inner.current_player, jnp.zeros(2))

    def mover(self, state: State) -> Any:
        return jnp.where(state.inner.terminated, OVER, state.inner.current_player ^ state.first)

    def legal(self, state: State) -> Any:
        return state.inner.legal_action_mask

    def play(self, state: State, action: Any) -> State:
        inner = self.env.step(state.inner, action).replace(observation=jnp.zeros(0))
        rewards = jnp.where(state.first, inner.rewards[::-1], inner.rewards)
        return state._replace(inner=inner, score=state.score + rewards)

    def scores(self, state: State) -> Any:
        return state.score

    def observe(self, state: State, player: Any) -> Any:
        return self.env._observe(state.inner, player ^ state.first)

    def draw(self, state: State, player: int) -> str:
        raise PlayoutError("This game of Pgx's has no drawing. Use `best_move` from Python.")


def named(name: str) -> Pgx:
    if name not in WITHOUT_CHANCE:
        raise unknown("game of Pgx's without chance", name, WITHOUT_CHANCE)
    return Pgx(name)


class Stones(Pgx):
    """A board whose first two planes are each side's stones, and whose moves are its cells."""

    side: int
    extra, slant = "pass", 0  # the move after the cells; the spaces by which each row is set in

    @property
    def columns(self) -> str:
        return string.ascii_lowercase[: self.side]

    def draw(self, state: State, player: int) -> str:
        planes = np.asarray(self.observe(state, 0))
        rows = np.where(planes[..., 0], "X", np.where(planes[..., 1], "O", "."))
        lines = [
            f"{' ' * i * self.slant}{self.label(i):>2} {' '.join(r)}" for i, r in enumerate(rows)
        ]
        return "\n".join(["   " + " ".join(self.columns), *lines])

    def label(self, row: int) -> str:
        return str(row + 1)

    def name(self, state: State, action: int) -> str:
        row, column = divmod(action, self.side)
        return f"{self.columns[column]}{row + 1}" if row < self.side else self.extra

    def symmetries(self, observation: Any, policy: Any) -> Iterable[tuple[Any, Any]]:
        return square_symmetries(observation, policy)


class TicTacToe(Stones):
    side = 3

    def __init__(self) -> None:
        super().__init__("tic_tac_toe")


class Othello(Stones):
    side = 8

    def __init__(self) -> None:
        super().__init__("othello")


class Hex(Stones):
    side, extra, slant = 11, "swap", 1

    def __init__(self) -> None:
        super().__init__("hex")

    def symmetries(self, observation: Any, policy: Any) -> Iterable[tuple[Any, Any]]:
        yield observation[::-1, ::-1], np.append(policy[-2::-1], policy[-1])


class ConnectFour(Stones):
    columns = "0123456"

    def __init__(self) -> None:
        super().__init__("connect_four")

    def label(self, row: int) -> str:
        return ""

    def name(self, state: State, action: int) -> str:
        return str(action)

    def symmetries(self, observation: Any, policy: Any) -> Iterable[tuple[Any, Any]]:
        yield observation[:, ::-1], policy[::-1]


class Poker(Pgx):
    """Pgx's betting, with the deal as chance's moves. Cards and bets have OpenSpiel's numbers.

    Pgx's players see only the pot; ours also remember the bets that made it.
    """

    hidden, best_score = True, None
    BETS: ClassVar[dict[str, int]]  # in our order, with Pgx's number for each
    SUITS: ClassVar[int]
    CARDS: ClassVar[int]  # that are dealt
    MOST_BETS: ClassVar[int]

    @functools.cached_property
    def theirs(self) -> np.ndarray:
        return np.array(list(self.BETS.values()))

    def start(self) -> State:
        record = jnp.full(self.CARDS, -1), jnp.full(self.MOST_BETS, -1)
        return super().start()._replace(record=record)

    def due(self, state: State) -> Any:
        """How many cards should be out."""
        return 2

    def folded(self, bets: list[int]) -> bool:
        return bets[-1] == 0 and any(bets)  # in Kuhn too, where that is a pass after a bet

    def mover(self, state: State) -> Any:
        dealing = ((state.record[0] >= 0).sum() < self.due(state)) & ~state.inner.terminated
        return jnp.where(dealing, CHANCE, super().mover(state))

    def legal(self, state: State) -> Any:
        return state.inner.legal_action_mask[self.theirs]

    def chances(self, state: State) -> Any:
        left = (np.arange(self.outcomes)[:, None] != state.record[0]).all(axis=1)
        return left / left.sum()

    def play(self, state: State, action: Any) -> State:
        cards, bets = state.record
        dealt = _appended(cards, action)
        by_seat = jnp.where(state.first, dealt[np.array([1, 0, 2][: self.CARDS])], dealt)
        inner = state.inner.replace(_cards=by_seat // self.SUITS)
        after_deal = state._replace(inner=inner, record=(dealt, bets))
        bet = super().play(state, jnp.asarray(self.theirs)[action])
        after_bet = bet._replace(record=(cards, _appended(bets, action)))
        choose = functools.partial(jnp.where, self.mover(state) == CHANCE)
        return jax.tree.map(choose, after_deal, after_bet)

    def observe(self, state: State, player: Any) -> Any:
        cards, bets = state.record
        ranks = jnp.append(jnp.where(player, cards[1], cards[0]), cards[2:]) // self.SUITS
        seen = ranks[:, None] == np.arange(3), bets[:, None] == np.arange(self.actions)
        return jnp.concatenate([*map(jnp.ravel, seen), player == np.arange(2)])

    def draw(self, state: State, player: int) -> str:
        cards, bets = (x[x >= 0].tolist() for x in state.record)
        shown = {"Your card": player, "On the table": 2}
        if state.inner.terminated and not self.folded(bets):
            shown["The other card"] = 1 - player
        lines = [f"{where}: {self._card(cards[i])}" for where, i in shown.items() if i < len(cards)]
        return "\n".join([*lines, f"Bets: {', '.join(list(self.BETS)[b] for b in bets) or 'none'}"])

    def name(self, state: State, action: int) -> str:
        return self._card(action) if self.mover(state) == CHANCE else list(self.BETS)[action]

    def _card(self, card: int) -> str:
        return "JQK"[card // self.SUITS] + ("sh"[card % 2] if self.SUITS > 1 else "")


class Kuhn(Poker):
    BETS: ClassVar = {"pass": 1, "bet": 0}
    SUITS, CARDS, MOST_BETS, outcomes = 1, 2, 3, 3

    def __init__(self) -> None:
        super().__init__("kuhn_poker")


class Leduc(Poker):
    BETS: ClassVar = {"fold": 2, "call": 0, "raise": 1}
    SUITS, CARDS, MOST_BETS, outcomes = 2, 3, 8, 6

    def __init__(self) -> None:
        super().__init__("leduc_holdem")

    def due(self, state: State) -> Any:
        return 2 + state.inner._round


def _appended(record: Any, move: Any) -> Any:
    return jnp.where(np.arange(len(record)) == (record >= 0).sum(), move, record)
