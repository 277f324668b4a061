"""What the Jobs of games share: a network in training, its random numbers, and its score."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from jax import Array

from playout.control import trees
from playout.games import match, opponents
from playout.games.arena import Arena
from playout.games.brain import Brain
from playout.games.learner import Learner
from playout.runs.config import Config
from playout.runs.job import Arrays, Stop, Verdict

# Unrelated streams of random numbers.
STARTING, PLAYING, LEARNING, SEATING, RATING, CHECKING, JUDGING = range(7)
CHECKING_GAMES = 100
COSTLY, FEW_GAMES = 1000, 20  # positions searched in a game, and how many of those fit a last look


class GameJob(ABC):
    """`state` is a tree of arrays that `save` keeps; its `player` is what `load` gives."""

    follow = "elo"  # the measure that progress draws
    round_steps: int

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        self.brain, self.arena, self.seed = brain, arena, config.setup.seed
        self.spec, self.settings = brain.spec, brain.settings
        self.learner = Learner(self.loss, self.settings)
        weights = brain.init(self.rng(STARTING, 0)) if start is None else start
        self.state: dict[str, Any] = {
            "player": weights,
            "start": weights,
            "optimiser": self.learner.optimiser.init(weights),
        }

    @abstractmethod
    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]: ...

    def rng(self, stream: int, step: int, *more: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, step, *more])

    def contestant(self, weights: Any, simulations: int) -> match.Contestant:
        return opponents.of_brain(self.brain, weights, self.arena.rules, simulations)

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        simulations = getattr(self.settings, "simulations", 0)
        ours, rng = self.contestant(self.state["player"], simulations), self.rng(CHECKING, step)
        brief = until is None and self.spec.length * simulations > COSTLY
        games = FEW_GAMES if brief else CHECKING_GAMES
        score, moves = match.play(self.arena, ours, opponents.random, games, 0, rng, stop)
        return Verdict(score, until is not None and score.low >= until, moves)

    def save(self) -> Arrays:
        return trees.to_arrays(self.state)

    def restore(self, step: int, arrays: Arrays | None) -> None:
        if arrays is not None:
            self.state = trees.from_arrays(self.state, arrays)
