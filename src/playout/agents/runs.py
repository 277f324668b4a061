"""Builds an agent's Job, policy or evaluation from what a run folder records."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import numpy as np

from playout import agents
from playout.control import backend, trees
from playout.control.agent import Agent
from playout.control.backend import Grid
from playout.control.collector import JUDGING, Collector
from playout.control.compiled_collector import CompiledCollector
from playout.control.evaluation import Episodes, episode_limit, play_episodes
from playout.control.host_collector import HostCollector
from playout.control.job import ControlJob
from playout.control.policy import Policy
from playout.envs import sources
from playout.envs.classic import TWINS
from playout.envs.sources import CompiledSource, Source
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.config import Config, Environment, Evaluation, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job, Score
from playout.runs.plan import Plan
from playout.runs.settings import build

DEFAULT_STEPS = 1_000_000
JUDGE_COPIES, HOST_JUDGE_COPIES = 128, 16
MAX_ROUND_BYTES = 2**34


@contextlib.contextmanager
def new_job(
    algorithm: str, env: Any, setup: Setup, plan: Plan, given: dict[str, Any]
) -> Iterator[tuple[Job, Config]]:
    """Settings come from the spaces, then a preset, then the user."""
    cls = agents.agent_class(algorithm)
    build(cls.Settings, given)  # refuse a bad one before anything slow
    with _opened(env, setup.engine) as source:
        preset = dict(agents.presets(algorithm).get(source.name or "", {}) if setup.preset else {})
        steps = preset.pop("steps", DEFAULT_STEPS)
        if plan.steps is None and plan.minutes is None:
            plan = dataclasses.replace(plan, steps=steps)
        settings = build(cls.Settings, cls.defaults(source.spaces) | preset | given)
        settings = _fitted(settings, given, source, setup.seeds, plan.steps or math.inf)
        config = Config(
            algorithm,
            Environment.trusted(source.label, source.name),
            setup,
            plan,
            dataclasses.asdict(settings),
            {"spaces": source.spaces.to_json()},
            {"jax": jax.__version__, "gymnasium": gymnasium.__version__, "numpy": np.__version__},
        )
        yield _job(cls(source.spaces, settings), source, config), config


@contextlib.contextmanager
def resumed_job(folder: RunFolder, config: Config, env: Any) -> Iterator[Job]:
    agent = _agent(folder, config)
    with _opened(env, config.setup.engine) as source:
        agent.model.spaces.require_match(source.spaces)
        if env != config.environment.name:
            config.environment = Environment.trusted(source.label, source.name)
        agent = type(agent)(source.spaces, agent.settings)  # type: ignore[call-arg]
        _fitted(agent.settings, config.settings, source, config.setup.seeds, math.inf)
        yield _job(agent, source, config)


def policies(folder: RunFolder, config: Config) -> list[Policy]:
    """One for each seed."""
    backend.configure()
    agent = _agent(folder, config)
    _, arrays = folder.load(("agent.weights.", "longest_episode"))
    weights = trees.stack([agent.init(np.random.default_rng(0)).weights] * config.setup.seeds)
    like = {"agent": {"weights": weights}, "longest_episode": np.int64(0)}
    saved = trees.from_arrays(like, arrays)
    each = [
        jax.tree.map(lambda x, i=i: x[i], saved["agent"]["weights"])
        for i in range(config.setup.seeds)
    ]
    return [Policy(agent, weights, int(saved["longest_episode"])) for weights in each]


def score(players: list[Policy], env: Any, how: Evaluation) -> Score:
    """On the real Gymnasium environment where one exists."""
    episodes, seed = how.episodes, how.seed
    agent, is_twin = players[0].agent, isinstance(env, str) and env in TWINS
    with _opened(env, "gymnasium" if is_twin else "auto") as source:
        agent.model.spaces.require_match(source.spaces)
        limit = how.max_steps or episode_limit(source.max_steps, players[0].longest_episode)
        judge: Collector
        if isinstance(source, CompiledSource):
            judge = CompiledCollector(
                source.env, agent, (seed,), min(episodes, JUDGE_COPIES), Grid()
            )
        else:
            # An instance plays alone: it may be recording or drawing what happens.
            count = 1 if source.is_instance else min(episodes, HOST_JUDGE_COPIES)
            steps = len(players) * episodes * (players[0].longest_episode or limit)
            judge = HostCollector(source.open(count, None, steps), agent, (seed,), Grid())
        played = [
            play_episodes(
                judge, trees.stack([p.weights]), episodes, limit, (JUDGING, i), sample=how.sample
            )
            for i, p in enumerate(players)
        ]
    returns = np.vstack([one.returns for one in played])
    return Episodes(returns, 0, sum(one.unfinished for one in played)).score()


@contextlib.contextmanager
def _opened(env: Any, engine: str) -> Iterator[Source]:
    backend.configure()  # before the user's code can start JAX
    with contextlib.closing(sources.resolve(env, engine)) as source:
        yield source


def _agent(folder: RunFolder, config: Config) -> Agent:
    cls = agents.agent_class(config.algorithm)
    with folder.reading(folder.config_file):
        spaces = Spaces.from_json(config.details["spaces"])
        return cls(spaces, build(cls.Settings, config.settings))


def _fitted(settings: Any, given: dict[str, Any], source: Source, seeds: int, steps: float) -> Any:
    """Fits a round to the copies that exist and to a short run, where the user left it open."""
    envs, rollout = settings.num_envs, settings.rollout_steps
    if source.fixed_count is not None:
        count, envs = source.fixed_count, source.fixed_count // seeds
        if envs * seeds != count or given.get("num_envs", envs) != envs:
            raise PlayoutError(
                f"{source.label} comes as {count} environment(s) that cannot be copied, which does "
                f"not make {seeds} seed(s) of num_envs={given.get('num_envs', envs or 1)}. "
                "Give a class or a function that makes one environment."
            )
    elif "num_envs" not in given:
        envs = int(min(envs, max(1, steps // given.get("rollout_steps", 8))))
    if "rollout_steps" not in given:
        round_steps = given.get("num_envs", max(envs, settings.num_envs)) * rollout
        rollout = int(max(1, min(round_steps, steps) // envs))
    size = sum(part.size * np.dtype(part.dtype).itemsize for part in source.spaces.observations)
    needed = seeds * envs * rollout * (2 * size + 4 * sum(settings.hidden))
    if needed > MAX_ROUND_BYTES:
        raise PlayoutError(
            f"A round would take {needed / 2**30:,.0f} GB, past the limit of "
            f"{MAX_ROUND_BYTES // 2**30} GB. Lower num_envs, rollout_steps or seeds."
        )
    batch = min(settings.batch_size, envs * rollout)
    return dataclasses.replace(settings, num_envs=envs, rollout_steps=rollout, batch_size=batch)


def _job(agent: Agent, source: Source, config: Config) -> Job:
    seeds, envs = config.setup.all_seeds, agent.settings.num_envs
    grid = Grid.choose(envs, agent.settings.batch_size, config.details.get("devices"))
    config.details["devices"] = grid.size
    if isinstance(source, CompiledSource):
        collector = CompiledCollector(source.env, agent, seeds, envs, grid)
        judge = CompiledCollector(source.env, agent, seeds, JUDGE_COPIES, Grid())
        return ControlJob(agent, collector, judge, grid, source.max_steps)
    steps = len(seeds) * (config.plan.steps or math.inf)
    copies = source.open(len(seeds) * envs, config.setup.workers, steps)
    host = HostCollector(copies, agent, seeds, grid)
    return ControlJob(agent, host, host, grid, source.max_steps)
