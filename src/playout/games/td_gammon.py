"""TD-Gammon (Tesauro 1995): TD(lambda) on the positions that moves lead to, before the dice.

Its value is the expected score, so gammons count for what they pay.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.games import brain
from playout.games.arena import Spec
from playout.games.from_replay import FromReplay, strayed
from playout.games.network import Network
from playout.games.padding import for_any_rows
from playout.games.replay import Rows
from playout.games.rules.batched import (
    MOST_ROLLS,
    STAY,
    Boards,
    Rules,
    draw_from,
    lead,
    side,
    side_by_side,
)
from playout.games.rules.contract import CHANCE, OVER
from playout.games.search import Thought
from playout.games.tables import Tables

STEPS = 5_000_000
MOST_AT_ONCE = 256  # positions whose moves are all looked at together
RARE = 0.02  # a run of rolls so unlikely goes on by one draw, and not by every outcome


class Brain(brain.Brain):
    PLAYING_SIMULATIONS = 4

    def __init__(self, spec: Spec, settings: Any) -> None:
        super().__init__(spec, settings)
        self.network, self.judge = Network(spec, settings, policy=False), for_any_rows(self.values)

    @classmethod
    def defaults(cls, spec: Spec) -> dict[str, Any]:
        return {} if spec.outcomes else {"epsilon": 0.1, "depth": 1}

    def init(self, rng: np.random.Generator) -> Any:
        return super().init(rng) | {"again": rng.normal(0, 0.1, self.settings.width).astype("f")}

    def values(self, weights: Any, observation: Array, again: Array) -> Array:
        """For a viewer who has just moved, and may be due to move `again`."""
        features = self.network.features(weights, observation, again[:, None] * weights["again"])[0]
        return self.network.heads(weights, features)[1] * self.spec.reward_scale

    def think(
        self, weights: Any, rules: Any, boards: Boards, simulations: int, rng: brain.Rng = None
    ) -> Thought:
        """Beyond its best `simulations` moves, it looks at every roll and the best reply."""
        moves, q = self.rated(weights, rules, boards)
        if simulations:
            ranks = (-q).argsort(axis=1, kind="stable").argsort(axis=1)
            rows, columns = np.nonzero((ranks < simulations) & (moves != STAY))
            after = rules.step(boards.state[rows], moves[rows, columns])
            gain = lead(after.score - boards.score[rows])
            ahead = gain + self._looked_at(weights, rules, after)
            q = np.full(q.shape, -np.inf)
            q[rows, columns] = side(boards.mover[rows]) * ahead
        best = np.arange(q.shape[1]) == q.argmax(axis=1, keepdims=True)
        return Thought(moves[best], moves, best.astype(float), q[best])

    def rated(self, weights: Any, rules: Rules, boards: Boards) -> tuple[np.ndarray, np.ndarray]:
        """[rows, width]: each legal move, and its reward plus the value of where it leads."""
        (rows, actions), count = np.nonzero(boards.legal), len(boards.mover)
        mover = boards.mover[rows]
        after = rules.glance(boards.state[rows], actions, mover)
        value = self.judge(weights, after.observation, after.mover == mover) * (after.mover != OVER)
        q = side(mover) * lead(after.score - boards.score[rows]) + self.settings.gamma * value
        return side_by_side(rows, actions, count, STAY), side_by_side(rows, q, count, -np.inf)

    def _looked_at(self, weights: Any, rules: Rules, boards: Boards) -> np.ndarray:
        """The first player's value: the mean over chance, and then the best move's."""
        value, rng = np.zeros(len(boards.mover)), np.random.default_rng(0)
        origin, odds = np.arange(len(value)), np.ones(len(value))
        for _ in range(MOST_ROLLS):
            moving = np.flatnonzero(boards.mover >= 0)
            for first in range(0, len(moving), MOST_AT_ONCE):
                part = boards.rows(rows := moving[first : first + MOST_AT_ONCE])
                best = side(part.mover) * self.rated(weights, rules, part)[1].max(axis=1)
                np.add.at(value, origin[rows], odds[rows] * self.settings.gamma * best)
            if not (rolling := boards.mover == CHANCE).any():
                break
            chances, rare = boards.chances.copy(), rolling & (odds < RARE)
            drawn = draw_from(chances[rare], rng.random(rare.sum()))
            chances[rare] = drawn[:, None] == np.arange(chances.shape[1])
            rows, outcomes = np.nonzero(chances)
            before, boards = boards.score[rows], rules.step(boards.state[rows], outcomes)
            origin, odds = origin[rows], odds[rows] * chances[rows, outcomes]
            np.add.at(value, origin, odds * lead(boards.score - before))
        return value


class Job(FromReplay):
    brain: Brain
    threaded = False

    def choose(self, tables: Tables, rng: np.random.Generator) -> tuple[Thought, Any, Rows]:
        rules, now = self.arena.rules, tables.now
        assert rules
        thought = self.brain.think(self.state["player"], rules, now, 0)
        thought, astray = strayed(thought, now.legal, self.settings.epsilon, rng)
        after = rules.glance(now.state, thought.action, now.mover)
        record = {
            "observation": after.observation,
            "again": after.mover == now.mover,
            "final": after.mover == OVER,
            "gain": side(now.mover) * lead(after.score - now.score),  # without the dice's
        }
        return thought, astray, record

    def worth(self, boards: Boards) -> np.ndarray:
        return self.brain.think(self.state["player"], self.arena.rules, boards, 0).value

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        value = self.brain.values(weights, batch["observation"], batch["again"])
        onward = jnp.where(batch["turn"] == 1, -1, 1) * batch["after"]
        target = (batch["reward"] - batch["gain"]) / max(self.settings.gamma, 1e-6) + onward
        error = (~batch["final"] * jnp.square((value - target) / self.spec.reward_scale)).mean()
        return error, {"value_loss": error}
