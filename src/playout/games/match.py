"""Matches: each opening and each run of luck is played from every seat."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from playout.games.arena import Arena, Spec
from playout.games.rules.batched import STAY, draw_from
from playout.games.rules.contract import OVER
from playout.games.tables import RulesTables, Tables
from playout.maths.intervals import mean_interval, share_interval
from playout.runs.job import Score, Stop, Stopped

# (tables, the rows at which it is to move, a generator) -> an action for each, or RESIGN
Contestant = Callable[[Any, np.ndarray, np.random.Generator], np.ndarray]
RESIGN = -2
MOST_TABLES = 512


@dataclass(frozen=True)
class MatchScore(Score):
    """`mean` is the score in a game. Elo counts a draw as half a win, and is over the opponent."""

    against: str = "random"
    wins: int = 0
    draws: int = 0
    losses: int = 0
    elo: float = 0.0
    elo_low: float = 0.0
    elo_high: float = 0.0
    exploitability: float | None = None

    def report(self) -> str:
        mean = f"{self.mean:z,.3f} a game (95% interval {self.low:z,.3f} to {self.high:z,.3f})"
        lines = [f"Score: {mean}, over {self.episodes} games"]
        if self.wins + self.draws + self.losses:
            lines = [
                f"Against {self.against}: {self.wins} won, {self.draws} drawn, {self.losses} lost",
                f"Score: {mean}",
                f"Elo: {self.elo:+z.0f} "
                f"(95% interval {self.elo_low:+z.0f} to {self.elo_high:+z.0f})",
            ]
        if self.unfinished:
            lines.append(f"{self.unfinished} games were cut off, and count as they stood.")
        if self.exploitability is not None:
            lines.append(f"Exploitability: {self.exploitability:.4g} a game, exactly")
        return "\n".join(lines)

    __str__ = report


def usual_opening(spec: Spec) -> int:
    """Enough to vary the games, and few enough to decide none. Chance varies them by itself."""
    if spec.outcomes or spec.hidden or spec.players == 1:
        return 0
    return int(np.clip(spec.length // 8, 1, 4))


def play(
    arena: Arena,
    ours: Contestant,
    theirs: Contestant,
    games: int,
    opening: int,
    rng: np.random.Generator,
    stop: Stop = bool,
) -> tuple[MatchScore, int]:
    """`games` is rounded up to give every seat as many. Also returns the moves that were made."""
    seats, results = arena.players, []
    rounds, most = math.ceil(games / seats), max(MOST_TABLES // seats, 1)
    for first in range(0, rounds, most):
        count = seats * min(most, rounds - first)
        rules = arena.rules
        tables = RulesTables(rules, count, seats, redeal=False) if rules else arena.tables(count)
        results.append(_sitting(tables, seats, (ours, theirs), opening, rng, stop))
    scores, cut, moves = (np.concatenate(x) for x in zip(*results, strict=True))
    return _summary(scores, int(cut.sum())), int(moves.sum())


def _sitting(
    tables: Tables, seats: int, sides: Any, opening: int, rng: np.random.Generator, stop: Stop
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One game at each table. The scores are [tables, seats], with ours first."""
    tables.restart(rng)
    count = len(tables.length)
    rows = np.arange(count)
    seat, scores = rows % seats, np.zeros((count, seats))
    going, cut, moves = tables.now.mover != OVER, np.zeros(count, bool), np.zeros(count, int)
    if not going.all():
        scores[~going] = tables.now.score[~going]
    while going.any():
        if stop():
            raise Stopped
        actions, mover = np.full(count, STAY), tables.now.mover
        if moves.max() < opening:
            actions[going] = draw_from(tables.now.legal, rng.random(count)[rows // seats])[going]
        else:
            for contestant, turn in zip(sides, (mover == seat, mover != seat), strict=True):
                if len(due := np.flatnonzero(going & turn)):
                    actions[due] = contestant(tables, due, rng)
        resigned = actions == RESIGN
        scores[resigned] = np.where(mover[resigned, None] == np.arange(seats), -1, 1)
        if (going := going & ~resigned).any():
            outcome = tables.step(np.where(going, actions, STAY), rng)
            scores[going] += outcome.reward[going]
            if outcome.cut is not None:
                cut[outcome.cut.rows] = True
            moves, going = moves + going, going & ~outcome.ended
    return np.take_along_axis(scores, (seat[:, None] + np.arange(seats)) % seats, 1), cut, moves


def _summary(scores: np.ndarray, unfinished: int) -> MatchScore:
    games, seats = scores.shape
    mean = mean_interval(scores[:, 0].reshape(-1, seats).mean(axis=1))
    basics = (*mean, games, (mean.mean,), unfinished)
    if seats == 1:
        return MatchScore(*basics)
    result = np.sign(np.round(scores[:, 0] - scores[:, 1:].mean(axis=1), 9))
    share, low, high = share_interval((result + 1) / 2)
    share = min(max(share, 0.5 / games), 1 - 0.5 / games)  # a clean sweep shows no finite lead
    wins, draws, losses = (int((result == r).sum()) for r in (1, 0, -1))
    counts: dict[str, Any] = dict(wins=wins, draws=draws, losses=losses)
    return MatchScore(*basics, **counts, elo=elo(share), elo_low=elo(low), elo_high=elo(high))


def elo(share: float) -> float:
    """The lead at which a player is expected to take this share of the points."""
    if min(share, 1 - share) < 1e-12:
        return math.copysign(math.inf, share - 0.5)
    return 400 * math.log10(share / (1 - share))
