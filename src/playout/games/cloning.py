"""The first step of AlphaGo's recipe (Silver et al. 2016): imitate recorded games."""

import hashlib
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from playout.control import backend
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
STEPS_A_ROUND = 16
HELD_OUT, MOST_HELD_OUT = 10, 2048  # one game in so many; positions
TOGETHER = 256  # games that are replayed side by side

Brain = alphazero.Brain


class Job(GameJob):
    """The player is the network that did best on the games that it was not shown."""

    follow = "accuracy"

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        assert arena.rules
        games = _games(self.settings.demonstrations, arena, config)
        positions, each = sum(len(one.moves) for one in games), arena.rules.first.observation.nbytes
        require_memory(3 * positions * (each + 1024), "These games", "number of them")
        parts = [games[first : first + TOGETHER] for first in range(0, len(games), TOGETHER)]
        rows = _joined([_replayed(part, arena.rules, self.spec) for part in parts])
        held = rows.pop("game") % HELD_OUT == HELD_OUT - 1
        self.taught = {name: x[~held] for name, x in rows.items()}
        unseen = self.rng(LEARNING, 0, 1).permutation(np.flatnonzero(held if held.any() else ~held))
        self.unseen = {name: x[unseen[:MOST_HELD_OUT]] for name, x in rows.items()}
        self.symmetries = checker.symmetries(arena.rules)
        self.round_steps = STEPS_A_ROUND * self.settings.batch_size
        self.state |= {"latest": self.state["player"], "best": np.float64("inf")}
        self._tested = backend.jit(lambda weights, rows: alphazero.loss(brain, weights, rows)[1])

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        return alphazero.loss(self.brain, weights, alphazero.turned(batch, self.symmetries))

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        rng, shape = self.rng(LEARNING, step), (STEPS_A_ROUND, self.settings.batch_size)
        order, state = rng.integers(len(self.taught["moves"]), size=shape), self.state
        batches = {name: x.take(order, axis=0) for name, x in self.taught.items()}
        batches["symmetry"] = rng.integers(len(self.symmetries.cells), size=shape)
        state["latest"], state["optimiser"], row = self.learner.fit(
            state["latest"], state["optimiser"], batches, progress[0]
        )
        tested = self._tested(state["latest"], self.unseen)
        if (loss := np.float64(tested["policy_loss"])) < state["best"]:
            state |= {"player": state["latest"], "best": loss}
        return [row | {"held_out_loss": float(loss), "accuracy": float(tested["accuracy"])}]


def _games(source: Any, arena: Arena, config: Config) -> list[records.Record]:
    """Notes in `config` where they are and what they were."""
    if source is None:
        raise PlayoutError("clone needs recorded games: playout clone FILE GAME.")
    if isinstance(source, str) and source == UNNAMED:
        raise PlayoutError("This run's games were given in Python. Clone again, with it as `init`.")
    if isinstance(source, str | os.PathLike):
        config.settings["demonstrations"] = str(Path(source).expanduser().resolve())
    found = [one for one in records.read(source, arena.label, arena.actions) if one.moves]
    games, others = ([one for one in found if bool(one.objection) == x] for x in (False, True))
    example = f" For one, {others[0].where} {others[0].objection}." if others else ""
    if not games:
        where = config.settings["demonstrations"]
        raise PlayoutError(f"There are no games of {arena.label} in {where}.{example}")
    if others:
        warnings.warn(
            f"{len(others):,} of {len(found):,} games are left out.{example}", stacklevel=1
        )
    digest = hashlib.sha256(repr([one[1:] for one in games]).encode()).hexdigest()
    if config.details.setdefault("games", digest) != digest:
        raise PlayoutError(f"{source} has changed since this run began. Clone again, with --init.")
    return games


def _joined(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _replayed(games: list[records.Record], rules: Rules, spec: Spec) -> Rows:
    """Each position in which a player moved, with that move and what they went on to earn."""
    boards, steps = rules.start(len(games)), []
    for i in range(max(len(one.moves) for one in games)):
        actions = np.array([_move(rules, boards, row, one, i) for row, one in enumerate(games)])
        if len(rows := np.flatnonzero((actions != STAY) & (boards.mover >= 0))):
            here, moves = boards.rows(rows), listed(boards.legal[rows])
            thought = Thought(actions[rows], moves, 1.0 * (moves == actions[rows, None]), rows)
            facts = dict(
                game=rows, mover=here.mover, lead=lead(here.score), observation=here.observation
            )
            steps.append(facts | alphazero.policy_target(thought, spec))
        boards = rules.step(boards.state, actions)
    if not steps:
        raise PlayoutError(f"{games[0].where}: no player moves in these games.")
    # People resign, agree draws and take dead stones off, so their result beats the board's.
    win = spec.best_lead if math.isfinite(spec.best_lead) else spec.reward_scale
    told = np.array([np.nan if one.result is None else win * one.result for one in games])
    by_rules = (boards.mover == OVER) & ~np.array([one.refereed for one in games])
    seen, final = _joined(steps), np.where(by_rules, lead(boards.score), told)
    target = side(seen.pop("mover")) * (final[seen["game"]] - seen.pop("lead"))
    return seen | {"target": np.nan_to_num(target).astype(np.float32), "scored": ~np.isnan(target)}


def _move(rules: Rules, boards: Boards, row: int, game: records.Record, i: int) -> int:
    if i >= len(game.moves) or (game.refereed and boards.mover[row] == OVER):
        return STAY
    try:
        return rules.read_move(boards.rows(slice(row, row + 1)), game.moves[i])
    except PlayoutError as error:
        raise PlayoutError(f"{game.where}, move {i + 1}: {error}") from None
