"""Turns whatever a user calls a game into tables to play at, and measures what it is like."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from playout import games
from playout.control import backend, rigging
from playout.envs import copying, sources
from playout.envs.parts import width_of
from playout.envs.rig import Rig
from playout.errors import PlayoutError, unknown
from playout.games import environments
from playout.games.rules import checker
from playout.games.rules.batched import Rules, draw_from, user_code
from playout.games.rules.compiled import CompiledRules
from playout.games.rules.contract import Game, JaxGame
from playout.games.rules.host import HostRules
from playout.games.tables import RulesTables, Tables
from playout.runs import code

SURVEY_TABLES, SURVEY_MOVES, SURVEY_MOST = 32, 50, 1_000


@dataclass(frozen=True)
class Spec:
    """What a network must know of a game. All after `dtype` is measured in random play."""

    players: int
    actions: int
    outcomes: int
    hidden: bool
    best_score: float | None
    shape: tuple[int, ...]  # of an observation
    dtype: str
    length: float  # of a game, in players' moves
    total: float | None  # of all players' scores, if every game had the same
    reward_scale: float
    observation_scale: tuple[float, ...]  # along its last axis

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Spec":
        fields: Any = saved | {name: tuple(saved[name]) for name in ("shape", "observation_scale")}
        return cls(**fields)

    @property
    def best_lead(self) -> float:
        """What a sure win is worth between two rivals."""
        if self.players != 2 or self.best_score is None or self.total is None:
            return math.inf
        return self.best_score - self.total / 2

    def require_match(self, other: "Spec | Arena", what: str) -> None:
        ours, theirs = (
            f"{x.players} player(s), {x.actions} actions and observations {x.shape}"
            for x in (self, other)
        )
        if ours != theirs:
            raise PlayoutError(f"{what} was trained for {ours}, but this game has {theirs}.")


@dataclass
class Arena:
    label: str
    name: str | None  # for another process to load it by
    players: int
    actions: int
    shape: tuple[int, ...]
    tables: Callable[[int], Tables]
    rules: Rules | None = None  # an environment has none: it cannot be asked "what if?"
    source: sources.Source | None = None  # Gymnasium's
    seats: environments.Seats | None = None  # PettingZoo's

    def survey(self) -> Spec:
        tables, rng = self.tables(SURVEY_TABLES), np.random.default_rng(0)
        tables.restart(rng)
        count, seen = len(tables.length), tables.now.observation
        largest, running, finished = np.ones(self.shape[-1]), np.zeros(count), np.zeros(count, bool)
        rewards, totals, so_far, lengths = [], [], [], []
        for move in range(SURVEY_MOST):
            if move >= SURVEY_MOVES and finished.all():
                break
            sizes = np.abs(tables.now.observation.astype(np.float32)).reshape(-1, self.shape[-1])
            largest, length = np.maximum(largest, sizes.max(axis=0)), tables.length + 1
            actions = draw_from(tables.now.legal, rng.random(count))
            reward, ended, cut, _ = tables.step(actions, rng)
            running += reward.sum(axis=1)
            rewards += reward[reward != 0].tolist()
            stopped = np.isin(np.arange(count), cut.rows if cut else [])
            totals += running[ended & ~stopped].tolist()
            so_far += running[stopped].tolist()
            lengths += length[ended].tolist()
            running[ended], finished = 0, finished | ended
        scale = math.sqrt(np.mean(np.square(rewards or [1.0])))
        totals = totals or so_far or running.tolist()
        game = self.rules and self.rules.game
        return Spec(
            self.players,
            self.actions,
            int(game.outcomes) if game else 0,
            bool(game.hidden) if game else self.seats is not None,
            float(game.best_score) if game and game.best_score is not None else None,
            self.shape,
            seen.dtype.name,
            float(np.mean(lengths or [SURVEY_MOST])),
            float(np.mean(totals)) if np.ptp(totals) <= 1e-4 * scale else None,
            scale,
            tuple(largest.tolist()),
        )


@contextlib.contextmanager
def opened(env: Any, twins: bool = True) -> Iterator[Arena]:
    backend.configure()  # before the user's code can start JAX
    arena = resolve(env, twins)
    try:
        yield arena
    finally:
        if arena.source:
            arena.source.close()


def resolve(env: Any, twins: bool = True) -> Arena:
    if isinstance(env, str) and games.is_named(env):
        return _of_rules(env, env, _built_in(env))
    label, name = getattr(env, "__name__", type(env).__name__), code.name_of(env)
    if isinstance(env, str) and code.is_code(env):
        label, name = env.rpartition(":")[2], code.absolute(env)
    elif isinstance(env, str) and not (env.endswith(".py") or sources.is_known(env)):
        hint = "`playout list` shows the games; your own goes as file.py:Name."
        raise unknown("game", env, [*games.NAMES, *gymnasium.registry], hint)
    thing = games.loaded(env)
    made = code.call(thing) if sources.is_recipe(thing) else thing
    if isinstance(made, Game):
        checker.check_attributes(made)
        rules = CompiledRules(made) if isinstance(made, JaxGame) else HostRules(made)
        checker.check(rules)
        return _of_rules(label, name, rules)
    if hasattr(made, "possible_agents"):
        return _of_zoo(label, name, made, copying.copier(made) if made is thing else thing)
    if games.has_rules(made):
        raise PlayoutError(f"{label} must be a subclass of playout.Game or playout.JaxGame.")
    if made is not thing and hasattr(made, "close"):
        made.close()
    return _of_source(sources.resolve(env, twins))


@functools.cache
def _built_in(name: str) -> Rules:
    """Kept, so that each is compiled once."""
    library, _, inside = name.partition("/")
    module, maker = (games.NAMES.get(name) or games.LIBRARIES[library]).split(":")
    home = importlib.import_module(f"playout.games.rules.{module}")
    make = getattr(home, maker)
    game = make() if name in games.NAMES else make(inside)
    checker.check_attributes(game)
    return CompiledRules(game) if isinstance(game, JaxGame) else home.SpielRules(game)


def _of_rules(label: str, name: str | None, rules: Rules) -> Arena:
    game, shape = rules.game, rules.first.observation.shape[1:]
    tables = functools.partial(RulesTables, rules)
    return Arena(label, name, int(game.players), int(game.actions), shape, tables, rules)


def _of_zoo(label: str, name: str | None, env: Any, make: Any) -> Arena:
    if make is None:
        raise PlayoutError(f"{label} cannot be copied. Give a function that makes one.")
    with user_code():
        seats = environments.Seats.of(env)
    tables = functools.partial(environments.ZooTables, make, seats)
    return Arena(label, name, len(seats.names), seats.actions, (seats.width,), tables, seats=seats)


def rigged(arena: Arena, settings: Any) -> Arena:
    if not (isinstance(settings, Rig) and (settings.randomise or settings.filtered)):
        return arena
    if arena.source is None:
        raise PlayoutError(f"{arena.label} is a game. Ranges and filters are for environments.")
    return _of_source(rigging.rigged(arena.source, settings))


def _of_source(source: sources.Source) -> Arena:
    spaces = source.spaces
    environments.require_one_choice(spaces)

    def tables(count: int) -> Tables:
        return environments.EnvTables(source.open(count, 0, 0))

    shape = (width_of(spaces.observations),)
    return Arena(
        source.label, source.name, 1, spaces.actions.counts[0], shape, tables, source=source
    )
