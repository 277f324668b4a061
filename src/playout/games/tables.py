"""Games in progress, which roll their own dice and start again when they end."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from playout.errors import PlayoutError
from playout.games.rules.batched import MOST_ROLLS, STAY, Boards, Rules, draw_from, fault
from playout.games.rules.contract import CHANCE, OVER
from playout.runs.job import Arrays


class Cut(NamedTuple):
    """Where games stood when they were cut off, and so what they would still have been worth."""

    rows: np.ndarray
    boards: Any  # as their movers saw them, where there is one mover
    observation: np.ndarray  # [cut, players, ...]
    playing: np.ndarray  # bool [cut, players]


class Outcome(NamedTuple):
    reward: np.ndarray  # [tables, players]
    ended: np.ndarray  # [tables]: over or cut off, and a new game is on the table
    cut: Cut | None = None
    dealt: Any = 0  # of `reward`, what was scored before anyone moved, and so is no move's doing


class Tables(Protocol):
    now: Boards  # a player is to move in each
    length: np.ndarray  # [tables]: the moves that players have made

    def restart(self, rng: np.random.Generator) -> None: ...

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        """A table whose action is STAY stands still."""

    def save(self) -> Arrays: ...

    def restore(self, arrays: Arrays) -> None:
        """After `restart`. Environments cannot be saved, and keep their fresh episodes."""


class RulesTables:
    paid: np.ndarray  # [tables, players]: the scores that have been given as rewards

    def __init__(self, rules: Rules, count: int, alike: int = 1, redeal: bool = True) -> None:
        """Each run of `alike` tables gets the same luck. With `redeal`, a game that chance ends
        before anyone moves is dealt again; a match must count it instead."""
        self.rules, self.count, self.alike, self.redeal = rules, count, alike, redeal

    def restart(self, rng: np.random.Generator) -> None:
        self._clear()
        self._deal(np.arange(self.count), rng)

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        rows, game = np.flatnonzero(actions != STAY), self.rules.game
        dealt = self.now.score - self.paid
        self._apply(rows, actions[rows])
        self.length[rows] += 1
        self._roll(rng)
        reward, self.paid = self.now.score - self.paid, self.now.score.copy()
        over, cut = self.now.mover == OVER, None
        if len(rows := np.flatnonzero(~over & (self.length >= game.max_moves))):
            states, still = self.now.state[rows], np.full(len(rows), STAY)
            views = [self.rules.glance(states, still, still * 0 + p) for p in range(game.players)]
            seen = np.stack([view.observation for view in views], axis=1)
            cut = Cut(rows, self.now.rows(rows), seen, np.ones(seen.shape[:2], bool))
        ended = over | (self.length >= game.max_moves)
        self._deal(np.flatnonzero(ended), rng)
        return Outcome(reward, ended, cut, dealt)

    def history(self, row: int) -> list[int]:
        """Chance's moves too."""
        return self.moves[row, : self.made[row]].tolist()

    def save(self) -> Arrays:
        """A state may be any Python object, so it is kept as the moves that led to it."""
        return {"moves": self.moves[:, : self.made.max()].copy(), "paid": self.paid.copy()}

    def restore(self, arrays: Arrays) -> None:
        self._clear()
        for actions in arrays["moves"].T:
            rows = np.flatnonzero(actions != STAY)
            options = set(zip(*self.now.options(), strict=True))
            if not options.issuperset(zip(rows, actions[rows], strict=True)):
                raise PlayoutError(
                    "The games that were in progress break these rules, so the rules have changed. "
                    "Start a new run from this one's network with --init."
                )
            self.length[rows] += self.now.mover[rows] >= 0
            self._apply(rows, actions[rows])
        self.paid = arrays["paid"].copy()

    def _clear(self) -> None:
        self.now = self.rules.start(self.count)
        self.moves = np.full((self.count, 8), STAY, np.int32)
        self.made, self.length = np.zeros((2, self.count), np.int32)
        self.paid = np.zeros_like(self.now.score)

    def _apply(self, rows: np.ndarray, actions: np.ndarray) -> None:
        if self.made.max() == self.moves.shape[1]:
            self.moves = np.hstack([self.moves, np.full_like(self.moves, STAY)])
        self.moves[rows, self.made[rows]] = actions
        self.made[rows] += 1
        self._put(rows, self.rules.step(self.now.state[rows], actions))

    def _put(self, rows: np.ndarray, boards: Boards) -> None:
        for whole, part in zip(self.now, boards, strict=True):
            whole[rows] = part

    def _roll(self, rng: np.random.Generator) -> None:
        for _ in range(MOST_ROLLS):
            if not len(rows := np.flatnonzero(self.now.mover == CHANCE)):
                return
            luck = rng.random(self.count)[rows // self.alike]
            self._apply(rows, draw_from(self.now.chances[rows], luck))
        raise fault(self.rules.game.mover, f"gave CHANCE {MOST_ROLLS:,} times in a row")

    def _deal(self, rows: Any, rng: np.random.Generator) -> None:
        while len(rows):
            self._put(rows, self.rules.first)
            self.moves[rows], self.made[rows], self.length[rows], self.paid[rows] = STAY, 0, 0, 0
            self._roll(rng)
            rows = np.flatnonzero(self.redeal & (self.now.mover == OVER))
