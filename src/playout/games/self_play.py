"""A round of self-play, in which threads play while another learns from the last."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from playout.control import trees
from playout.games import match, opponents
from playout.games.arena import Arena
from playout.games.brain import Brain
from playout.games.job import PLAYING, RATING, STARTING, GameJob
from playout.games.padding import padded_sizes
from playout.games.replay import Rows
from playout.games.rules.batched import STAY
from playout.games.rules.compiled import CompiledRules
from playout.runs import team
from playout.runs.config import Config
from playout.runs.job import Arrays, Row, Stop
from playout.runs.machine import cores

RATING_GAMES = 128
PROMOTION = 150  # the lead in Elo at which a network becomes the one to beat
RATING_SHARE = 0.03  # of the positions that training looks at
TABLES_A_THREAD = 128  # with fewer, Python's part of a simulation outweighs the compiled part


class SelfPlay(GameJob):
    threaded = True  # whether a thread that plays spends its time outside Python
    divisible = True  # whether its tables can be shared out

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        count = self.settings.num_envs
        threads = cores() if self.threaded and isinstance(arena.rules, CompiledRules) else 1
        self.team = team.current()
        fixed = not self.divisible or (arena.source and arena.source.fixed_count)
        hands = 1 if fixed else min(self.team.size, count)
        threads = max(min(threads, count // hands // TABLES_A_THREAD), 1)
        # Recorded, since a run's exact course depends on it.
        shares = config.details.setdefault("threads", self.team.agreed(hands * threads))
        self.shares = [arena.tables(len(one)) for one in np.array_split(range(count), shares)]
        self.own = range(self.team.rank, shares, self.team.size)
        self.round_steps = count * self.settings.rollout_steps
        size = min(self.settings.batch_size, self.round_steps)
        self.batches = math.ceil(self.settings.reuse * self.round_steps / size), size
        # The ladder's top rung, its Elo (NaN while that is the random player), and its next match.
        self.state["ladder"] = self.state["player"], np.float64("nan"), np.int64(0)

    @abstractmethod
    def play(self, share: int, rng: np.random.Generator, stop: Stop) -> Any:
        """A round at one share of the tables. It changes nothing else."""

    @abstractmethod
    def learn(self, step: int, progress: float) -> tuple[dict[str, Any], Row]:
        """What changes in `state`, and measures. It changes nothing itself."""

    @abstractmethod
    def keep(self, played: list[Any], step: int) -> Row:
        """Takes in each share's round."""

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        tasks = [
            functools.partial(self.play, i, self.rng(PLAYING, step, i), stop) for i in self.own
        ]
        with ThreadPoolExecutor(len(tasks) or 1) as pool:
            others = [pool.submit(task) for task in tasks[1:]]
            learning = pool.submit(self.learn, step, progress[0]) if step else None
            played = [*(task() for task in tasks[:1]), *(one.result() for one in others)]
            changes, row = learning.result() if learning else ({}, {})
        ladder, rating = self._rated(self.state | changes, step + self.round_steps, stop)
        self.state |= changes | {"ladder": ladder}  # nothing can fail or stop from here on
        self.standing = self._from_all([self.shares[i].save() for i in self.own])
        return [row | self.keep(self._from_all(played), step) | rating]

    def _from_all(self, own: list[Any]) -> list[Any]:
        """Each share's arrays, whichever process it is with."""
        each = zip(self.own, own, strict=True)
        found = self.team.merged({f"{i}.{name}": x for i, one in each for name, x in one.items()})
        return [within(found, f"{i}.") for i in range(len(self.shares))]

    def strength(self, state: dict[str, Any], step: int, stop: Stop) -> tuple[Any, Row, int]:
        """The ladder, a point of the curve, and the moves that it took.

        The bare network plays the top rung, and becomes a rung once it is well ahead. The first
        is the random player, at 0, so the curve neither floats nor saturates.
        """
        rung, elo, _ = state["ladder"]
        alone, first = self.spec.players == 1, np.isnan(elo)
        theirs = opponents.random if first else self.contestant(rung, 0)
        opening = 0 if first else match.usual_opening(self.spec)
        ours, rng = self.contestant(state["player"], 0), self.rng(RATING, step)
        score, moves = match.play(self.arena, ours, theirs, RATING_GAMES, opening, rng, stop)
        if alone or self.follow != "elo":
            return (rung, elo), {"against_random": score.mean}, moves
        rating = np.float64(score.elo + np.nan_to_num(elo))
        top = (state["player"], rating) if score.elo >= PROMOTION else (rung, elo)
        return top, {"elo": float(rating)}, moves

    def _ready_ratings(self) -> None:
        """A match shrinks as its games end, and each size would compile when it was first met."""
        if not (rules := self.arena.rules) or self.follow != "elo":
            return
        for rows in padded_sizes(RATING_GAMES):
            boards = rules.step(rules.start(rows).state, np.full(rows, STAY, np.int32))
            if self.brain.network.actions:
                self.brain.predict(self.state["player"], boards.observation)

    def _rated(self, state: dict[str, Any], step: int, stop: Stop) -> tuple[Any, Row]:
        if self.arena.source or step < state["ladder"][2]:
            return state["ladder"], {}
        top, row, moves = self.strength(state, step, stop)
        effort = 1 + getattr(self.settings, "simulations", 0) + 3 * self.settings.reuse
        return (*top, np.int64(step + max(step // 20, moves / effort / RATING_SHARE))), row

    def save(self) -> Arrays:
        return {**super().save(), **trees.to_arrays({"tables": self.standing})}

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        self.state["player"] = jax.device_put(self.state["player"])
        for i, tables in enumerate(self.shares):
            tables.restart(self.rng(STARTING, step, i))
        self.warm_up()
        self._ready_ratings()
        for i, tables in enumerate(self.shares):
            tables.restart(self.rng(STARTING, step, i))
            if saved := within(arrays or {}, f"tables.{i}."):
                tables.restore(saved)
        self.standing = [tables.save() for tables in self.shares]

    @abstractmethod
    def warm_up(self) -> None:
        """Compiles playing and learning, so that no round's time includes that."""


def within(arrays: Mapping[str, np.ndarray], prefix: str) -> Rows:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
