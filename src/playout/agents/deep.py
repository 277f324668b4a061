"""Builds a deep Agent's Job or policies from what a run folder records."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from playout import agents
from playout.agents.scoring import COMPILED_COPIES
from playout.control import backend, trees
from playout.control.backend import Grid
from playout.control.compiled_collector import CompiledCollector
from playout.control.host_collector import HostCollector
from playout.control.job import ControlJob
from playout.control.network_policy import NetworkPolicy
from playout.control.policy import Policy
from playout.envs.parts import width_of
from playout.envs.sources import CompiledSource, Source, copies_for
from playout.envs.spaces import Spaces
from playout.runs.config import Config, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job
from playout.runs.machine import require_memory
from playout.runs.plan import Plan
from playout.runs.settings import build

VERSIONS = {"jax": jax.__version__}
TWINS = True
prepare = backend.configure


def default_steps(algorithm: str, source: Source, setup: Setup) -> int:
    return 1_000_000


def configure(
    algorithm: str,
    source: Source,
    setup: Setup,
    plan: Plan,
    given: dict[str, Any],
    preset: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """Settings come from the spaces, a preset, then the user. Where the user left it open, a round
    is fitted to the copies that exist and to a short run."""
    cls, steps = agents.named_class(algorithm), plan.steps or math.inf
    settings = build(cls.Settings, cls.defaults(source.spaces) | preset | given)
    usual = int(min(settings.num_envs, max(1, steps // given.get("rollout_steps", 8))))
    envs, rollout = (
        copies_for(source, setup.seeds, given.get("num_envs"), usual),
        settings.rollout_steps,
    )
    if "rollout_steps" not in given:
        round_steps = given.get("num_envs", max(envs, settings.num_envs)) * rollout
        rollout = int(max(1, min(round_steps, steps) // envs))
    numbers = 4 * width_of(source.spaces.observations) + 2 * sum(settings.hidden)
    require_memory(
        4 * setup.seeds * envs * rollout * numbers, "A round", "num_envs, rollout_steps or seeds"
    )
    batch = min(settings.batch_size, envs * rollout)
    return dataclasses.replace(settings, num_envs=envs, rollout_steps=rollout, batch_size=batch), {}


def job(source: Source, config: Config, settings: Any, resuming: bool) -> Job:
    agent = agents.named_class(config.algorithm)(source.spaces, settings)
    seeds = config.setup.all_seeds
    envs = copies_for(source, len(seeds), settings.num_envs, 1)
    grid = Grid.choose(envs, settings.batch_size, config.details.get("devices"))
    config.details["devices"] = grid.size
    if isinstance(source, CompiledSource):
        collector = CompiledCollector(source.env, agent, seeds, envs, grid)
        judge = CompiledCollector(source.env, agent, seeds, COMPILED_COPIES, Grid())
        return ControlJob(agent, collector, judge, grid, source.max_steps)
    steps = len(seeds) * (config.plan.steps or math.inf)
    host = HostCollector(
        source.open(len(seeds) * envs, config.setup.workers, steps), agent, seeds, grid
    )
    return ControlJob(agent, host, host, grid, source.max_steps)


def policies(folder: RunFolder, config: Config, spaces: Spaces, settings: Any) -> list[Policy]:
    agent, seeds = agents.named_class(config.algorithm)(spaces, settings), config.setup.seeds
    weights = trees.stack([agent.init(np.random.default_rng(0)).weights] * seeds)
    like = {"agent": {"weights": weights}, "longest_episode": np.int64(0)}
    saved = trees.from_arrays(like, folder.load(("agent.weights.", "longest_episode"))[1])
    each = [jax.tree.map(lambda x, i=i: x[i], saved["agent"]["weights"]) for i in range(seeds)]
    return [NetworkPolicy(agent, weights, int(saved["longest_episode"])) for weights in each]
