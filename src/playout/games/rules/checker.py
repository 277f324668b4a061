"""Plays a game at random, and refuses rules that would mislead a search or a learner."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError
from playout.games.rules.batched import STAY, Boards, Rules, draw_from, fault, user_code
from playout.games.rules.contract import CHANCE, OVER, Game

GAMES = 32
LIMITS = {
    "players": (1, 64),
    "actions": (1, 10**6),
    "outcomes": (0, 10**6),
    "max_moves": (1, 10**6),
}


class Symmetries(NamedTuple):
    """The first of them changes nothing."""

    cells: np.ndarray  # [count, observation size]: where each entry of an image comes from
    moves: np.ndarray  # [count, actions]: what each action becomes


def check_attributes(game: Game) -> None:
    for name, (low, high) in LIMITS.items():
        value = getattr(game, name, None)
        if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
            raise PlayoutError(
                f"The game's `{name}` must be a whole number from {low} to {high:,}, not {value!r}."
            )


def symmetries(rules: Rules) -> Symmetries:
    game, seen = rules.game, rules.first.observation[0]
    plain = np.arange(seen.size).reshape(seen.shape), np.arange(game.actions)
    with user_code():
        images = [plain, *game.symmetries(*(x.copy() for x in plain))]
        pairs = dict.fromkeys(tuple(tuple(np.ravel(x).tolist()) for x in pair) for pair in images)
    for pair in pairs:
        if [sorted(x) for x in pair] != [x.ravel().tolist() for x in plain]:
            raise fault(game.symmetries, "must only reorder an observation and a policy")
    cells, sources = (np.array(x, np.int32) for x in zip(*pairs, strict=True))
    return Symmetries(cells, sources.argsort(axis=1).astype(np.int32))


def check(rules: Rules) -> None:
    """Every step of `rules` checks shapes, movers and probabilities. These take more."""
    game, rng = rules.game, np.random.default_rng(0)
    _require_same(rules.first, rules.step(rules._first_state(), np.full(1, STAY)), game.start)
    _stepped(rules, rules.first, random_moves(rules.first, rng))  # before games share that state
    mirrors = _Mirrors(rules)
    boards, ended, decided = rules.start(GAMES), False, False
    for _ in range(game.max_moves):
        after = _stepped(rules, boards, actions := random_moves(boards, rng))
        mirrors.follow(after, actions)
        boards, decided = after, decided or bool((boards.mover >= 0).any())
        if game.best_score is not None and boards.score.max() > game.best_score + 1e-6:
            raise fault(game.scores, f"gave {boards.score.max():g}, which is above `best_score`")
        if ended := bool((boards.mover == OVER).all()):
            break
    if not decided:
        raise fault(game.mover, f"never gave a player's turn in {GAMES} random games")
    if not (ended or boards.score.any() or (boards.mover == OVER).any()):
        raise fault(
            game.mover, f"never gave OVER, and nobody scored, in {game.max_moves:,} random moves"
        )


def _stepped(rules: Rules, boards: Boards, actions: np.ndarray) -> Boards:
    after, play = rules.step(boards.state, actions), rules.game.play
    if not _same(boards, rules.step(boards.state, np.full_like(actions, STAY))):
        raise fault(play, "changed the state that it was given. Change a copy instead")
    _require_same(after, rules.step(boards.state, actions), play)
    return after


def random_moves(boards: Boards, rng: np.random.Generator) -> np.ndarray:
    """Chance moves by its own odds, and a finished game stays."""
    uniform, rolling = rng.random(len(boards.mover)), boards.mover == CHANCE
    actions = np.where(boards.mover == OVER, STAY, draw_from(boards.legal, uniform))
    if rolling.any():
        actions[rolling] = draw_from(boards.chances[rolling], uniform[rolling])
    return actions


class _Mirrors:
    """Plays each game again under one of the symmetries that leave the start as it is."""

    def __init__(self, rules: Rules) -> None:
        cells, moves = symmetries(rules)
        first = rules.first.observation.ravel()
        kept = np.flatnonzero((first[cells] == first).all(axis=1))[1:]
        self.rules, self.idle = rules, not len(kept) or rules.game.outcomes > 0
        chosen = np.resize(kept, GAMES)
        self.cells, self.moves, self.boards = cells[chosen], moves[chosen], rules.start(GAMES)

    def follow(self, boards: Boards, actions: np.ndarray) -> None:
        if self.idle:
            return
        rows, going = np.arange(GAMES), actions != STAY
        turned = np.where(going, self.moves[rows, actions], STAY)
        if self.boards.legal[rows, turned][going].all():
            self.boards = mirror = self.rules.step(self.boards.state, turned)
            image = np.take_along_axis(boards.observation.reshape(GAMES, -1), self.cells, axis=1)
            seen = np.allclose(image, mirror.observation.reshape(GAMES, -1))
            if (
                seen
                and (mirror.mover == boards.mover).all()
                and np.allclose(mirror.score, boards.score)
            ):
                return
        raise fault(self.rules.game.symmetries, "gave one under which the game plays differently")


def _same(one: Boards, other: Boards) -> bool:
    return all(map(np.array_equal, one[1:], other[1:]))


def _require_same(one: Boards, other: Boards, method: Any) -> None:
    if not _same(one, other):
        raise fault(method, "gave two results for one question. Let CHANCE make the random moves")
