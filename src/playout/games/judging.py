"""Scores a saved player against the opponent that a user names."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from playout import games
from playout.errors import PlayoutError, unknown
from playout.games import arena as arenas
from playout.games import engines, exploitability, match, opponents, runs
from playout.games.job import JUDGING
from playout.games.player import Player
from playout.games.settings import Matchplay
from playout.runs.config import Evaluation
from playout.runs.folder import RunFolder

MOVE_SECONDS = 0.05


def score(
    player: Player, folder: RunFolder | None, how: Evaluation, terms: Matchplay
) -> match.MatchScore:
    arena, brain, against = player.arena, player.brain, terms.against or "random"
    if brain.spec.players == 1 and terms.against is not None:
        raise PlayoutError(f"{arena.label} has one player, so there is nobody to play against.")
    if brain.spec.outcomes and terms.opening:
        raise PlayoutError(f"Chance varies {arena.label} already. Leave opening out.")
    usual = 0 if against == "random" else match.usual_opening(brain.spec)
    opening = usual if terms.opening is None else terms.opening
    ours = _contestant(player, player, terms)
    with _opponent(against, player, folder, terms) as theirs:
        rng = np.random.default_rng([how.seed, JUDGING])
        result = match.play(arena, ours, theirs, how.episodes, opening, rng)[0]
    if brain.SAMPLES:
        tree = exploitability.tree_of(arena.rules, exploitability.MOST_NODES)
        result = exploitability.added(result, tree, brain, player.weights)
    name = os.fspath(against) if isinstance(against, str | os.PathLike) else "the other player"
    return dataclasses.replace(result, against=name)


def _contestant(one: Player, ours: Player, terms: Matchplay) -> match.Contestant:
    """By our rules, so another run's code is never loaded."""
    one.brain.spec.require_match(ours.arena, "The opponent")
    if objection := one.brain.objection(ours.brain.spec, ours.arena):
        raise PlayoutError(f"On {ours.arena.label}, the opponent {objection}")
    return opponents.of_brain(
        one.brain, one.weights, ours.arena.rules, one.effort(terms.simulations)
    )


@contextlib.contextmanager
def _opponent(
    against: Any, player: Player, folder: RunFolder | None, terms: Matchplay
) -> Iterator[match.Contestant]:
    arena, spec = player.arena, player.brain.spec
    kind, _, detail = against.partition(":") if isinstance(against, str) else ("", "", "")
    if kind in engines.GAMES:
        seconds = terms.move_seconds or MOVE_SECONDS
        with engines.opened(against, arena.label, arena.rules, seconds) as engine:
            yield engine
    elif kind == "random":
        yield opponents.random
    elif kind == "mcts":
        if spec.hidden or spec.players != 2 or arena.rules is None:
            raise PlayoutError("mcts is for two players who see everything.")
        if detail and not (detail.isdecimal() and 0 < int(detail) <= 10**6):
            raise PlayoutError(f"Give mcts its simulations as in mcts:1000, not {against}.")
        yield opponents.plain_search(spec, arena.rules, int(detail or opponents.MCTS_SIMULATIONS))
    else:
        yield _contestant(_other(against, folder), player, terms)


def _other(against: Any, folder: RunFolder | None) -> Player:
    which = "player"
    if against == "start":
        if folder is None:
            raise PlayoutError("To play its own start, give the run's folder and not its player.")
        against, which = folder.path, "start"
    if isinstance(against, str | os.PathLike) and (other := RunFolder(against)).path.exists():
        against = runs.load(other, other.read_config(), None, False, which)
    if not isinstance(against, Player):
        names = ["random", "mcts", "start", *engines.GAMES]
        hint = f"Give a game's run or one of: {', '.join(names)}."
        raise unknown("opponent", str(against), names, hint)
    return against


def examine(game: Any) -> dict[str, Any]:
    with arenas.opened(game) as arena:
        spec = arena.survey()
    able = [name for name in games.METHODS if not games.method(name).Brain.objection(spec, arena)]
    facts = {name: getattr(spec, name) for name in ("players", "actions", "shape", "length")}
    return {"game": arena.label, **facts, "methods": able}
