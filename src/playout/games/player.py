"""A game's trained player, as a user's program calls it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from playout.errors import PlayoutError, unknown
from playout.games.arena import Arena, resolve
from playout.games.brain import Brain
from playout.games.environments import Seats, boards_of
from playout.games.rules.batched import Boards, Rules
from playout.games.rules.contract import CHANCE, OVER
from playout.games.search import Thought
from playout.games.settings import Matchplay
from playout.runs.settings import build

Moves = Sequence[int | str]


class Analysis(NamedTuple):
    move: int
    value: float  # the score that the mover can expect from here on
    probabilities: dict[int, float]  # of each legal move, likeliest first


class Player:
    """Takes the moves so far, as numbers from 0 or as names, with chance's among them."""

    def __init__(
        self, brain: Brain, weights: Any, open_arena: Callable[[], Arena], seats: Seats | None
    ) -> None:
        self.brain, self.weights, self.seats = brain, jax.device_put(weights), seats
        self._open_arena, self._rng = open_arena, np.random.default_rng()

    @functools.cached_property
    def arena(self) -> Arena:
        """Opened late, since only playing by the rules needs the user's code."""
        arena = self._open_arena()
        self.brain.spec.require_match(arena, "This player")
        return arena

    def on(self, game: Any) -> "Player":
        """The same player by another game's rules or, given None, by its own."""
        if game is None:
            return self
        return Player(self.brain, self.weights, lambda: resolve(game), self.seats)

    @property
    def rules(self) -> Rules:
        if self.seats or self.arena.rules is None:
            raise PlayoutError("A PettingZoo game has no moves to replay. Use `act` in Python.")
        return self.arena.rules

    def reset(self, seed: int | None = None) -> None:
        """A `seed` repeats its draws."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def best_move(self, moves: Moves = (), simulations: int | None = None) -> int:
        """A league's player draws its move, since always taking the likeliest can be exploited."""
        return self.analyse(moves, simulations).move

    def analyse(self, moves: Moves = (), simulations: int | None = None) -> Analysis:
        boards = self.position(moves)
        if boards.mover[0] == OVER:
            raise PlayoutError("The game is over, so there is no move to make.")
        if boards.mover[0] == CHANCE:
            outcomes = ", ".join(
                f"{k} ({v})" for k, v in list(self.rules.names(boards).items())[:8]
            )
            raise PlayoutError(f"Chance is to move. Add its outcome to the moves, as {outcomes}.")
        luck = self._rng if self.brain.SAMPLES else None
        thought = self.brain.think(self.weights, self.rules, boards, self.effort(simulations), luck)
        order = np.argsort(-thought.policy[0], kind="stable")
        odds = zip(thought.moves[0, order].tolist(), thought.policy[0, order].tolist(), strict=True)
        return Analysis(int(thought.action[0]), float(thought.value[0]), dict(odds))

    def effort(self, simulations: int | None) -> int:
        simulations = build(Matchplay, {"simulations": simulations}).simulations
        return self.brain.PLAYING_SIMULATIONS if simulations is None else simulations

    def position(self, moves: Moves) -> Boards:
        if isinstance(moves, str) or not hasattr(moves, "__len__"):
            raise PlayoutError(f"Give the moves so far as a list, not {moves!r}.")
        *_, (boards, _) = self.rules.follow(moves)
        return boards

    def legal_moves(self, moves: Moves = ()) -> dict[int, str]:
        """Each with its name. They are chance's outcomes in its turn, and none after the end."""
        return self.rules.names(self.position(moves))

    def draw(self, moves: Moves = (), player: int | None = None) -> str:
        """As `player` sees it, or else the mover."""
        boards = self.position(moves)
        return self.rules.draw(boards, max(int(boards.mover[0]), 0) if player is None else player)

    def act(
        self, observation: Any, mask: Any = None, sample: bool | None = None, agent: Any = None
    ) -> Any:
        """The bare network's move. A PettingZoo game's `agent` says whose it is."""
        rng = self._rng if (self.brain.SAMPLES if sample is None else sample) else None
        action = int(self._glance(observation, mask, agent, rng).action[0])
        return self.seats.action(self._seat(agent), action) if self.seats else action

    def probabilities(self, observation: Any, mask: Any = None, agent: Any = None) -> np.ndarray:
        return self._glance(observation, mask, agent).by_action(self.brain.spec.actions)[0]

    def value(self, observation: Any, agent: Any = None) -> float:
        anything = None if self.seats else np.ones(self.brain.spec.actions)
        return float(self._glance(observation, anything, agent).value[0])

    def _seat(self, agent: Any) -> int:
        assert self.seats
        if str(agent) not in self.seats.names:
            raise unknown("agent", str(agent), self.seats.names)
        return self.seats.names.index(str(agent))

    def _glance(self, observation: Any, mask: Any, agent: Any, rng: Any = None) -> Thought:
        spec = self.brain.spec
        if not self.brain.network.actions:
            raise PlayoutError("td-gammon rates the positions that moves lead to. Use best_move.")
        if self.seats:
            observation, mask = self.seats.read(self._seat(agent), observation, mask)
        seen, legal = np.atleast_1d(np.asarray(observation, spec.dtype)), np.asarray(mask) != 0
        if seen.shape != spec.shape or not np.isfinite(seen).all():
            raise PlayoutError(f"An observation is finite numbers of shape {spec.shape}.")
        if legal.shape != (spec.actions,) or not legal.any():
            raise PlayoutError(
                f"Give a mask of {spec.actions} flags, with a legal move among them."
            )
        boards = boards_of(seen[None], np.zeros(1, np.int32), legal[None])
        return self.brain.think(self.weights, None, boards, 0, rng)
