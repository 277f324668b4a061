"""Rules that are written in plain Python."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from playout.games.padding import for_any_rows
from playout.games.rules.batched import Boards, Rules, Step, fault, user_code
from playout.games.rules.contract import CHANCE

# What notes a row's (number, state, viewer), and what then makes one array given all the viewers.
Observer = tuple[Callable[[int, Any, int], None], Callable[[np.ndarray], np.ndarray]]


class HostRules(Rules):
    def _first_state(self) -> np.ndarray:
        with user_code():
            return np.fromiter([self.game.start()], object)

    def unpacked(self, state: Any) -> Any:
        return state

    def glance(self, states: np.ndarray, actions: np.ndarray, viewers: np.ndarray) -> Boards:
        return self._moved(states, actions, viewers, keep=False)

    def _moved(self, states: np.ndarray, actions: np.ndarray, viewers: Any, keep: bool) -> Boards:
        """Each state is read as soon as it is made, and perhaps freed, while it is in the cache."""
        game, after, movers, scores = self.game, [], [], []
        play, mover_of, scores_of = game.play, game.mover, game.scores
        with user_code():
            look, collect = self.observer(len(states))
            rows = zip(states.tolist(), actions.tolist(), viewers.tolist(), strict=True)
            for row, (state, action, viewer) in enumerate(rows):
                state = state if action < 0 else play(state, action)
                movers.append(mover := mover_of(state))
                scores.append(scores_of(state))
                look(row, state, viewer if viewer >= 0 else int(mover) if mover > 0 else 0)
                if keep:
                    after.append(state)
            mover = _stacked(game.mover, movers, (), np.int32)
            score = _stacked(game.scores, scores, (game.players,), np.float32)
            seen = collect(np.where(viewers >= 0, viewers, mover.clip(0)))
        return Boards(np.fromiter(after, object), mover, None, None, score, seen)

    def _step(self, states: np.ndarray, actions: np.ndarray) -> Boards:
        game, boards = self.game, self._moved(states, actions, np.full(len(states), -1), keep=True)
        legal = np.zeros((len(states), game.actions), bool)
        chances = np.zeros((len(states), game.outcomes), np.float32)
        with user_code():
            rows = np.flatnonzero(boards.mover >= 0)
            listed = [self._numbers(game.legal(state)) for state in boards.state[rows]]
            moves = np.array(list(itertools.chain.from_iterable(listed)))
            if len(moves) and not (moves.dtype.kind in "iu" and moves.min() >= 0):
                raise fault(game.legal, "must give booleans, or whole numbers from 0")
            if len(moves) and moves.max() >= game.actions:
                raise fault(game.legal, f"gave {moves.max()}, but `actions` is {game.actions}")
            legal[rows.repeat([len(one) for one in listed]), moves.astype(int)] = True
            if np.count_nonzero(legal) < len(moves):
                raise fault(game.legal, "gave a move twice. A mask must be booleans, not 0 and 1")
            if len(rows := np.flatnonzero(boards.mover == CHANCE)) and game.outcomes:
                odds = map(game.chances, boards.state[rows])
                chances[rows] = _stacked(game.chances, odds, (game.outcomes,), np.float32)
        return boards._replace(legal=legal, chances=chances)

    def observer(self, count: int) -> Observer:
        seen, observe = list[Any](), self.game.observe

        def collect(viewers: np.ndarray) -> np.ndarray:
            rows = _stacked(observe, seen, self._sample.shape, None)
            if self._sample.dtype == bool and rows.dtype != bool:
                raise fault(observe, "gave numbers, though it gave booleans at the start")
            rows = rows if self._sample.dtype == bool else rows.astype(np.float32)
            return rows if rows.ndim > 1 else rows[:, None]

        # Copied at once, since a game may fill the same array each time.
        return lambda _, state, viewer: seen.append(np.array(observe(state, viewer))), collect

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        return np.asarray(self.game.observe(self.game.start(), 0))

    def _judging(self, network: Callable[[Any, Any], Any]) -> Step:
        judge = for_any_rows(network)

        def step(weights: Any, states: np.ndarray, actions: np.ndarray) -> tuple[Boards, Any]:
            boards = self.step(states, actions)
            return boards, judge(weights, boards.observation)

        return step

    def _numbers(self, options: Any) -> list[Any]:
        if not isinstance(options, list):
            options = options.tolist() if hasattr(options, "tolist") else list(options)
        if not (options and isinstance(options[0], bool | np.bool_)):
            return options
        if len(options) != self.game.actions:
            raise fault(self.game.legal, f"gave {len(options)} flags for {self.game.actions} moves")
        return list(itertools.compress(itertools.count(), options))


def _stacked(method: Any, results: Iterable[Any], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    rows = list(results)
    try:
        array = np.array(rows)
    except ValueError:
        array = np.array(None)
    if array.shape[1:] != shape or array.dtype.kind not in "biuf":
        wanted = f"numbers of shape {shape}" if shape else "one number"
        raise fault(method, f"must give {wanted} in every state")
    return array if dtype is None else array.astype(dtype)
