"""The Jobs of games. In a round of self-play, threads play while another learns from the last."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array

from playout.control import trees
from playout.games import match, opponents
from playout.games.arena import Arena
from playout.games.brain import Brain
from playout.games.learner import Learner
from playout.games.padding import padded_sizes
from playout.games.replay import Replay, Rows
from playout.games.rules import checker
from playout.games.rules.batched import STAY, Boards, draw_from, lead, side
from playout.games.rules.compiled import CompiledRules
from playout.games.search import Thought
from playout.games.tables import Outcome, Tables
from playout.maths.returns import mixed_returns
from playout.runs import team
from playout.runs.config import Config
from playout.runs.job import Arrays, Row, Stop, Stopped, Verdict
from playout.runs.machine import cores

# Unrelated streams of random numbers.
STARTING, PLAYING, LEARNING, SEATING, RATING, CHECKING, JUDGING = range(7)
RATING_GAMES, CHECKING_GAMES = 128, 100
PROMOTION = 150  # the lead in Elo at which a network becomes the one to beat
RATING_SHARE = 0.03  # of the positions that training looks at
TABLES_A_THREAD = 128  # with fewer, Python's part of a simulation outweighs the compiled part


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
        score, moves = match.play(self.arena, ours, opponents.random, CHECKING_GAMES, 0, rng, stop)
        return Verdict(score, until is not None and score.low >= until, moves)

    def save(self) -> Arrays:
        return trees.to_arrays(self.state)

    def restore(self, step: int, arrays: Arrays | None) -> None:
        if arrays is not None:
            self.state = trees.from_arrays(self.state, arrays)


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
        rules = self.arena.rules
        for rows in padded_sizes(RATING_GAMES) if rules and self.follow == "elo" else ():
            assert rules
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


class FromReplay(SelfPlay):
    """Self-play between rivals, or alone, in which a value looks ahead and then is learned."""

    span: int | None = None  # moves in a sample

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        self.follow = "elo" if self.spec.players > 1 else "return"
        self.running = np.zeros(self.settings.num_envs)  # the first player's score in each game
        if arena.rules and getattr(self.settings, "symmetries", False):
            self.symmetries = checker.symmetries(arena.rules)
        else:
            self.symmetries = checker.Symmetries(np.zeros((1, 0)), np.zeros((1, 0)))

    @abstractmethod
    def choose(self, tables: Tables, rng: np.random.Generator) -> tuple[Thought, Any, Rows]:
        """A thought, where its move is a random one, and what to record of it."""

    def play(self, share: int, rng: np.random.Generator, stop: Stop, moves: int = 0) -> Rows:
        tables, steps = self.shares[share], []
        for _ in range(moves or self.settings.rollout_steps):
            if stop():
                raise Stopped
            mover = tables.now.mover.copy()
            thought, astray, record = self.choose(tables, rng)
            outcome = tables.step(thought.action, rng)
            trust = self.settings.td_lambda * ~(astray | thought.proven)
            facts = dict(mover=mover, action=thought.action, value=thought.value, trust=trust)
            steps.append(record | facts | self._sequel(tables, outcome))
        return self._with_targets(trees.stack(steps), tables)

    def _sequel(self, tables: Tables, outcome: Outcome) -> Rows:
        """Who moves next and, if the game was cut off, what it was still worth to them."""
        over, next_mover = outcome.ended.copy(), tables.now.mover.copy()
        rest = np.zeros(len(over), np.float32)
        if (cut := outcome.cut) is not None:
            over[cut.rows], next_mover[cut.rows] = False, cut.boards.mover
            rest[cut.rows] = self.worth(cut.boards)
        reward = lead(outcome.reward - outcome.dealt)
        return dict(reward=reward, ended=outcome.ended, over=over, next_mover=next_mover, rest=rest)

    def worth(self, boards: Boards) -> np.ndarray:
        """Of positions, to their movers."""
        return self.brain.predict(self.state["player"], boards.observation)[1]

    def _with_targets(self, path: Rows, tables: Tables) -> Rows:
        """A game that is cut off, or goes on in the next round, counts at its estimated value."""
        mover, next_mover = side(path.pop("mover")), side(path.pop("next_mover"))
        rest, over = path.pop("rest"), path.pop("over")
        rest[-1] = np.where(path["ended"][-1], rest[-1], self.worth(tables.now))
        target, after = mixed_returns(
            path["reward"], mover * path.pop("value"), next_mover * rest, path["ended"],
            self.settings.gamma, path.pop("trust"),
        )  # fmt: skip
        seen = dict(target=mover * target, after=next_mover * after, reward=mover * path["reward"])
        path["turn"] = np.where(over, 2, mover != next_mover).astype("i1")  # again, other, nobody
        path["action"] = path["action"].astype(np.int32)
        return path | {name: x.astype(np.float32) for name, x in seen.items()}

    def learn(self, step: int, progress: float) -> tuple[dict[str, Any], Row]:
        batches = self.replay.sample(rng := self.rng(LEARNING, step), self.batches, self.span)
        batches["symmetry"] = rng.integers(len(self.symmetries.cells), size=self.batches)
        weights, optimiser, row = self.learner.fit(
            self.state["player"], self.state["optimiser"], batches, progress
        )
        return {"player": weights, "optimiser": optimiser}, row

    def keep(self, played: list[Rows], step: int) -> Row:
        rows = {name: np.concatenate([one[name] for one in played], axis=1) for name in played[0]}
        self.replay.add(rows)
        if self.spec.players > 1:
            return {"games": int(rows["ended"].sum())}
        returns = []
        for reward, ended in zip(rows["reward"], rows["ended"], strict=True):
            self.running += reward
            returns += self.running[ended].tolist()
            self.running[ended] = 0
        return {"episodes": len(returns), "return": float(np.mean(returns)) if returns else None}

    def warm_up(self) -> None:
        rng, settings = self.rng(STARTING, 0), self.settings
        shape = settings.rollout_steps, settings.num_envs
        move = self.play(0, rng, bool, moves=1)
        like = {name: np.resize(x, shape + x.shape[2:]) for name, x in move.items()}
        self.replay = Replay(like, settings.buffer_size)
        self.replay.add(like)
        self.learn(0, 0.0)

    def save(self) -> Arrays:
        own = {"replay": self.replay.save(), "running": self.running}
        return {**super().save(), **trees.to_arrays(own)}

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        self.replay.written = 0
        if arrays is not None:
            self.replay.restore(within(arrays, "replay."), step // self.settings.num_envs)
            if self.arena.rules:
                self.running[:] = trees.from_arrays({"running": self.running}, arrays)["running"]
            else:
                self.replay.break_off()


def strayed(
    thought: Thought, legal: np.ndarray, odds: Any, rng: np.random.Generator
) -> tuple[Thought, np.ndarray]:
    """With a random move in place of its own at these odds, and where that happened."""
    uniform = rng.random((2, len(legal)))
    astray = uniform[0] < odds
    action = np.where(astray, draw_from(legal, uniform[1]), thought.action)
    return thought._replace(action=action), astray


def within(arrays: Mapping[str, np.ndarray], prefix: str) -> Rows:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
