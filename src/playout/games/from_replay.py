"""Self-play that learns from replay, as AlphaZero, MuZero and TD-Gammon do."""

from abc import abstractmethod
from typing import Any

import numpy as np

from playout.control import trees
from playout.games.arena import Arena
from playout.games.brain import Brain
from playout.games.job import LEARNING, STARTING
from playout.games.replay import Replay, Rows
from playout.games.rules import checker
from playout.games.rules.batched import Boards, draw_from, lead, side
from playout.games.search import Thought
from playout.games.self_play import SelfPlay, within
from playout.games.tables import Outcome, Tables
from playout.maths.returns import mixed_returns
from playout.runs.config import Config
from playout.runs.job import Arrays, Row, Stop, Stopped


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
