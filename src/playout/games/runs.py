"""From a method, a game and settings to a Job, and from a run folder to a player."""

import contextlib
import dataclasses
import importlib.metadata
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from playout import agents, games
from playout.control import backend, rigging, trees
from playout.envs.rig import Rig
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.games import arena as arenas
from playout.games.arena import Arena, Spec
from playout.games.brain import Brain
from playout.games.defaults import settings_for
from playout.games.environments import Seats
from playout.games.player import Player
from playout.games.settings import Shape
from playout.runs.config import Config, Environment, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job
from playout.runs.plan import Plan
from playout.runs.settings import build, declared, to_json
from playout.runs.sitting import earlier_run

LIBRARIES = ("jax", "numpy", "open-spiel", "pgx")
PLAIN = ("alphazero", "clone")  # their networks are a policy and a value, and nothing else


@contextlib.contextmanager
def new_job(
    algorithm: str, env: Any, setup: Setup, plan: Plan, given: dict[str, Any]
) -> Iterator[tuple[Job, Config]]:
    build(games.settings_class(algorithm), given)  # refuse a bad one before anything slow
    if setup.seeds > 1:
        raise PlayoutError(f"{algorithm} trains one seed at a time. Give each run its own --seed.")
    with arenas.opened(env, setup.engine == "auto") as arena:
        given = given | (rig := rigging.chosen(given, {}) if algorithm == "muzero" else {})
        arena = arenas.rigged(arena, build(Rig, rig))
        method, spec = games.method(algorithm), arena.survey()
        if objection := method.Brain.objection(spec, arena):
            raise PlayoutError(f"On {arena.label}, {algorithm} {objection}")
        preset = agents.preset_for(algorithm, arena.name or "") if setup.preset else {}
        plan = plan.or_steps(preset.pop("steps", method.STEPS))
        if "init" in given:
            spec, given = _inherited(algorithm, arena, spec, given)
        settings = settings_for(algorithm, arena, spec, plan, preset, given)
        details: dict[str, Any] = {"game": dataclasses.asdict(spec)}
        if arena.source:
            details["spaces"] = arena.source.spaces.to_json()
        if arena.seats:
            details["seats"] = arena.seats.to_json()
        config = Config(
            algorithm,
            Environment.trusted(arena.label, arena.name),
            setup,
            plan,
            to_json(settings),
            details,
            {name: importlib.metadata.version(name) for name in LIBRARIES},
        )
        config.sign(settings)
        brain = method.Brain(spec, settings)
        yield method.Job(brain, arena, config, _start(brain)), config


@contextlib.contextmanager
def resumed_job(
    folder: RunFolder, config: Config, env: Any, trust: bool, **again: Any
) -> Iterator[Job]:
    with arenas.opened(env, config.setup.engine == "auto") as arena:
        brain = brain_of(folder, config)
        brain.spec.require_match(arena, "This run")
        brain.settings = config.with_code(brain.settings, again, trust)
        config.sign(brain.settings)
        arena = arenas.rigged(arena, brain.settings)
        if not (isinstance(env, str) and env == config.environment.name):
            config.environment = Environment.trusted(arena.label, arena.name)
        start = None if folder.checkpoint_file.exists() else _start(brain)
        yield games.method(config.algorithm).Job(brain, arena, config, start)


def load(
    folder: RunFolder, config: Config, env: Any, trust: bool, which: str = "player", **again: Any
) -> Any:
    """A Player or, for an environment, a Policy."""
    brain = brain_of(folder, config)
    brain.settings = config.with_code(brain.settings, again, trust)
    weights = weights_of(folder, brain, which)
    with folder.reading(folder.config_file):
        if "spaces" in config.details:
            spaces = Spaces.from_json(config.details["spaces"])
            return games.method(config.algorithm).Planner(brain, jax.device_put(weights), spaces)
        seats = {name: Spaces.from_json(saved) for name, saved in config.details.get("seats", ())}

    def open_arena() -> Arena:
        return arenas.resolve(config.environment.loadable(trust) if env is None else env)

    return Player(brain, weights, open_arena, Seats(seats) if seats else None)


def brain_of(folder: RunFolder, config: Config) -> Brain:
    backend.configure()
    if not games.made(config):
        raise PlayoutError(f"{folder.path} is a run of {config.algorithm}, and not a game's.")
    with folder.reading(folder.config_file):
        settings = build(games.settings_class(config.algorithm), config.settings)
        spec = Spec.from_json(config.details["game"])
        return games.method(config.algorithm).Brain(spec, settings)


def weights_of(folder: RunFolder, brain: Brain, which: str = "player") -> Any:
    like = {which: brain.init(np.random.default_rng(0))}
    return trees.from_arrays(like, folder.load(f"{which}.")[1])[which]


def _start(brain: Brain) -> Any:
    if brain.settings.init is None:
        return None
    folder = RunFolder(brain.settings.init)
    earlier = brain_of(folder, folder.read_config())
    weights = weights_of(folder, earlier)
    return weights if type(earlier) is type(brain) else brain.adopt(weights)


def _inherited(algorithm: str, arena: Arena, spec: Spec, given: dict[str, Any]) -> Any:
    """The scales and the network's shape come with the weights."""
    folder = earlier_run(given["init"])
    config = folder.read_config()
    brain = brain_of(folder, config)
    brain.spec.require_match(arena, str(folder.path))
    plain = config.algorithm in PLAIN and algorithm in (*PLAIN, "league")
    if config.algorithm != algorithm and not plain:
        raise PlayoutError(
            f"{algorithm} cannot go on from {folder.path}, a run of {config.algorithm}."
        )
    fixed = {name: getattr(brain.settings, name) for name in declared(Shape)}
    for name in (name for name in fixed if given.get(name, fixed[name]) != fixed[name]):
        raise PlayoutError(f"{name} is {fixed[name]} in {folder.path}, and cannot change.")
    scales = {name: getattr(brain.spec, name) for name in ("reward_scale", "observation_scale")}
    given = given | fixed | {"init": str(folder.path.resolve())}
    return dataclasses.replace(spec, **scales), given
