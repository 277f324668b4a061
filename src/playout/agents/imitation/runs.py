"""Builds the Job of cloning or of DAgger from what a run folder records."""

import dataclasses
import os
from typing import Any

from playout.agents import deep
from playout.agents.deep import TWINS, VERSIONS, policies, prepare
from playout.agents.imitation import files
from playout.agents.imitation.jobs import CloneJob, DaggerJob
from playout.control.backend import Grid
from playout.control.host_collector import HostCollector
from playout.envs.sources import Source, copies_for
from playout.errors import PlayoutError
from playout.runs.config import Config, Setup
from playout.runs.job import Job
from playout.runs.machine import require_memory
from playout.runs.plan import Plan
from playout.runs.settings import UNNAMED, Given

__all__ = ["TWINS", "VERSIONS", "configure", "job", "policies", "prepare"]

PASSES, FEWEST_ROUNDS = 50, 40  # of cloning, unless it is given a limit
DAGGER_ROUNDS = 20


def configure(
    algorithm: str,
    source: Source,
    setup: Setup,
    plan: Plan,
    given: dict[str, Any],
    preset: dict[str, Any],
) -> tuple[Any, Plan, dict[str, Any]]:
    settings = deep.settings_for(algorithm, source.spaces, given, preset)
    if settings.residual:
        raise PlayoutError(f"{algorithm} copies whole actions, so it cannot learn a residual.")
    copies = copies_for(source, setup.seeds, given.get("num_envs"), settings.num_envs)
    settings = dataclasses.replace(settings, num_envs=copies)
    drawn = settings.batch_size * settings.updates
    size = setup.seeds * drawn * settings.frame_stack * source.spaces.observation_bytes
    require_memory(4 * size, "A round", "batch_size, updates or seeds")
    if algorithm == "dagger":
        if settings.expert is None:
            raise PlayoutError(
                "dagger needs an expert: --expert file.py:name (expert=... in Python)."
            )
        return settings, plan.or_steps(DAGGER_ROUNDS * settings.labels), {}
    if (where := settings.demonstrations) is None:
        raise PlayoutError("clone needs demonstrations: `playout clone DEMONSTRATIONS ENV`.")
    name = files.absolute(where) if isinstance(where, str | os.PathLike) else None
    shown = files.read(name or where, source.spaces)
    if settings.frame_stack > 1 and not shown.in_episodes:
        raise PlayoutError(
            "To stack frames, the demonstrations must show where episodes start: add `episode`."
        )
    settings = dataclasses.replace(settings, demonstrations=Given(shown, name))
    return settings, plan.or_steps(max(PASSES * len(shown), FEWEST_ROUNDS * drawn)), {}


def job(source: Source, config: Config, settings: Any, resuming: bool) -> Job:
    agent, starts = deep.agent_for(source, config, settings, resuming)
    seeds = config.setup.all_seeds
    if config.algorithm == "dagger":
        envs = source.open(len(seeds) * settings.num_envs, config.setup.workers, 0)
        return DaggerJob(agent, HostCollector(envs, agent, seeds, Grid()), source.max_steps, starts)
    shown, again = settings.demonstrations, "Clone again, with this run as `init`."
    if shown == UNNAMED:
        raise PlayoutError(f"This run's demonstrations were given in Python, and are gone. {again}")
    shown = shown.thing if isinstance(shown, Given) else files.read(shown, source.spaces)
    if config.details.setdefault("demonstrations", digest := shown.digest) != digest:
        raise PlayoutError(f"{settings.demonstrations} has changed since this run began. {again}")
    return CloneJob(shown, agent, deep.judge(source, agent, config), source.max_steps, starts)
