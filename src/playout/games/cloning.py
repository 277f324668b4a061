"""The first step of AlphaGo's recipe (Silver et al. 2016): imitate recorded games."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from playout.errors import PlayoutError
from playout.games import alphazero, records
from playout.games.arena import Arena, Spec
from playout.games.job import LEARNING, GameJob
from playout.games.replay import Rows
from playout.games.rules import checker
from playout.games.rules.batched import STAY, Boards, Rules, lead, listed, side
from playout.games.rules.contract import OVER
from playout.games.search import Thought
from playout.runs.config import Config
from playout.runs.job import Row, Stop
from playout.runs.machine import require_memory
from playout.runs.settings import UNNAMED

STEPS = 1_000_000
STEPS_A_ROUND = 32
HELD_OUT, MOST_HELD_OUT = 10, 4096  # one game in so many; positions
TOGETHER = 256  # games that are replayed side by side


Brain = alphazero.Brain


class Job(GameJob):
    """The player is the network that did best on the games that it was not shown."""

    follow = "accuracy"

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        assert arena.rules
        source = self.settings.demonstrations
        if source is None or (isinstance(source, str) and source == UNNAMED):
            raise PlayoutError("clone needs a file of recorded games, or to be given them again.")
        if isinstance(source, str | os.PathLike):
            config.settings["demonstrations"] = str(Path(source).expanduser().resolve())
        games = [one for one in records.read(source, arena.label, self.spec.actions) if one.moves]
        if not games:
            raise PlayoutError(f"There are no games in {config.settings['demonstrations']}.")
        digest = hashlib.sha256(repr([one[1:] for one in games]).encode()).hexdigest()
        if config.details.setdefault("games", digest) != digest:
            raise PlayoutError(
                f"{source} has changed since this run began. Start a new one with --init."
            )
        each = arena.rules.first.observation.nbytes + 8 * alphazero.ALL_KEPT
        require_memory(
            2 * each * sum(len(one.moves) for one in games), "The games", "number of them"
        )
        parts = [games[first : first + TOGETHER] for first in range(0, len(games), TOGETHER)]
        rows = _joined([_replayed(part, arena.rules, self.spec) for part in parts])
        held = rows.pop("game") % HELD_OUT == HELD_OUT - 1
        self.taught = {name: x[~held] for name, x in rows.items()}
        unseen = self.rng(LEARNING, 0, 1).permutation(np.flatnonzero(held if held.any() else ~held))
        self.unseen = {name: x[unseen[:MOST_HELD_OUT]] for name, x in rows.items()}
        self.symmetries = checker.symmetries(arena.rules)
        self.round_steps = STEPS_A_ROUND * self.settings.batch_size
        self.state |= {"latest": self.state["player"], "best": np.float64("inf")}
        self._tested = jax.jit(lambda weights, rows: alphazero.loss(brain, weights, rows)[1])

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        return alphazero.loss(self.brain, weights, alphazero.turned(batch, self.symmetries))

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        rng, state, shape = (
            self.rng(LEARNING, step),
            self.state,
            (STEPS_A_ROUND, self.settings.batch_size),
        )
        order = rng.integers(len(self.taught["moves"]), size=shape)
        batches = {name: x.take(order, axis=0) for name, x in self.taught.items()}
        batches["symmetry"] = rng.integers(len(self.symmetries.cells), size=shape)
        weights, optimiser, row = self.learner.fit(
            state["latest"], state["optimiser"], batches, progress[0]
        )
        state |= {"latest": weights, "optimiser": optimiser}
        loss = np.float64(self._tested(weights, self.unseen)["policy_loss"])
        if loss < state["best"]:
            state |= {"player": weights, "best": loss}
        logits, moves = (
            self.brain.predict(weights, self.unseen["observation"])[0],
            self.unseen["moves"],
        )
        rated = np.where(moves == STAY, -np.inf, np.take_along_axis(logits, moves, axis=1))
        accuracy = float((rated.argmax(axis=1) == 0).mean())  # the recorded move is listed first
        return [row | {"held_out_loss": float(loss), "accuracy": accuracy}]


def _joined(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _replayed(games: list[records.Record], rules: Rules, spec: Spec) -> Rows:
    """Each position in which a player moved, with that move and what they went on to earn."""
    boards, steps = rules.start(len(games)), []
    for i in range(max(len(one.moves) for one in games)):
        actions = np.array([_move(rules, boards, row, one, i) for row, one in enumerate(games)])
        after = rules.step(boards.state, actions)
        rows = np.flatnonzero((actions != STAY) & (boards.mover >= 0))
        if len(rows):
            moves = listed(boards.legal[rows])
            thought = Thought(actions[rows], moves, 1.0 * (moves == actions[rows, None]), rows)
            facts = dict(game=rows, mover=boards.mover[rows], target=lead(boards.score[rows]))
            steps.append(
                facts
                | {"observation": boards.observation[rows]}
                | alphazero.policy_target(thought, spec)
            )
        boards = after
    if not steps:
        raise PlayoutError(f"{games[0].where}: no player moves in these games.")
    seen = _joined(steps)
    # A game that was resigned or agreed has the result that its record gives, if any.
    win = spec.best_lead if math.isfinite(spec.best_lead) else spec.reward_scale
    told = np.array([np.nan if one.result is None else win * one.result for one in games])
    final = np.where(boards.mover == OVER, lead(boards.score), told)[seen["game"]]
    target = side(seen.pop("mover")) * (final - seen["target"])
    return seen | {"target": np.nan_to_num(target).astype(np.float32), "scored": ~np.isnan(target)}


def _move(rules: Rules, boards: Boards, row: int, game: records.Record, i: int) -> int:
    if i >= len(game.moves):
        return STAY
    try:
        return rules.read_move(boards.rows(slice(row, row + 1)), game.moves[i])
    except PlayoutError as error:
        raise PlayoutError(f"{game.where}, move {i + 1}: {error}") from None
