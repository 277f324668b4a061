"""Builds a tabular learner's Job or policies from what a run folder records."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Any

import numba
import numpy as np

from playout import agents
from playout.agents.tabular.jobs import CompiledJob, HostJob, TabularJob
from playout.agents.tabular.learners import Learners
from playout.agents.tabular.policy import Layout
from playout.control.policy import Policy
from playout.envs.sources import Source, copies_for
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.exact.planning import policy_chances
from playout.runs.config import Config, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job
from playout.runs.plan import Plan
from playout.runs.settings import build

VERSIONS = {"numba": numba.__version__}
TWINS = False  # none of them has discrete observations
HOST_STEPS, HOST_COPIES, HOST_ROLLOUT = 500_000, 16, 128
COMPILED_STEPS, STEPS_A_PAIR = 2_000_000, 1000
LONGEST_ROUND, ROUND_EFFORT = 100_000, 10**7  # steps, and updates over all seeds


def prepare() -> None:
    pass


def _default_steps(algorithm: str, source: Source, setup: Setup) -> int:
    if not _runs_compiled(source, setup):
        return HOST_STEPS
    plans = hasattr(agents.settings_class(algorithm), "planning_steps")  # and so needs fewer
    return max(COMPILED_STEPS, STEPS_A_PAIR * len(source.model.rewards)) // (10 if plans else 1)


def configure(
    algorithm: str,
    source: Source,
    setup: Setup,
    plan: Plan,
    given: dict[str, Any],
    preset: dict[str, Any],
) -> tuple[Any, Plan, dict[str, Any]]:
    plan = plan.or_steps(_default_steps(algorithm, source, setup))
    if isinstance(given.get("policy"), os.PathLike | str) and given["policy"] != "random":
        given = {**given, "policy": str(Path(given["policy"]).expanduser().resolve())}
    settings = build(agents.settings_class(algorithm), preset | given)
    Layout(source.spaces)  # refuses spaces that no table can hold, before anything is sized
    steps = plan.steps or math.inf
    if _runs_compiled(source, setup):
        if settings.num_envs not in (None, 1):
            raise PlayoutError("num_envs is for a host environment; an MDP runs one copy a seed.")
        settings = dataclasses.replace(settings, num_envs=None)
        # A round cannot be interrupted, so it is kept short. A power of ten makes totals exact.
        fan_out = source.model.transitions.nnz / len(source.model.rewards)
        effort = setup.seeds * (1 + getattr(settings, "planning_steps", 0) * (1 + fan_out))
        size = np.clip(min(steps / 100, ROUND_EFFORT / effort), 1, LONGEST_ROUND)
        return settings, plan, {"round_steps": 10 ** int(math.log10(size))}
    copies = copies_for(
        source,
        setup.seeds,
        settings.num_envs,
        int(np.clip(steps / 1000, 1, HOST_COPIES // setup.seeds or 1)),
    )
    rollout = int(np.clip(steps / 100 / copies, 1, HOST_ROLLOUT))
    return dataclasses.replace(settings, num_envs=copies), plan, {"round_steps": copies * rollout}


def job(source: Source, config: Config, settings: Any, resuming: bool) -> Job:
    layout, setup, size = Layout(source.spaces), config.setup, config.details["round_steps"]
    compiled = settings.num_envs is None
    if compiled and source.model is None:
        raise PlayoutError(f"The run trained on a known MDP, and {source.label} is none.")
    legal = source.model.legal if source.model else np.ones(layout.shape, bool)
    learners = _learners(layout, settings, setup, legal, "random" if resuming else None)
    if compiled:
        return CompiledJob(learners, layout, size, source.model.sampler)
    copies_for(source, setup.seeds, settings.num_envs, 1)
    steps = setup.seeds * (config.plan.steps or math.inf)
    envs = source.open(setup.seeds * settings.num_envs, setup.workers, steps)
    return HostJob(learners, layout, size, envs, source.max_steps)


def policies(folder: RunFolder, config: Config, spaces: Spaces, settings: Any) -> list[Policy]:
    layout = Layout(spaces)
    learners = _learners(layout, settings, config.setup, np.ones(layout.shape, bool), "random")
    saved = TabularJob(learners, layout, 1)
    saved.restore(0, folder.load()[1])
    return list(saved.policies())


def _runs_compiled(source: Source, setup: Setup) -> bool:
    return source.model is not None and setup.engine == "auto"


def _learners(
    layout: Layout, settings: Any, setup: Setup, legal: np.ndarray, stand_in: str | None
) -> Learners:
    """A checkpoint holds the policy to predict, so a `stand_in` serves until it is restored."""
    behaviour = None
    if hasattr(settings, "policy"):
        policy = stand_in or settings.policy
        names = ((), ()) if isinstance(policy, str) and policy == "random" else layout.names()
        if callable(policy):
            policy = [
                list(names[1]).index(policy(state)) if row.any() else -1
                for state, row in zip(names[0], legal, strict=True)
            ]
        behaviour = policy_chances(policy, legal, *names)
    return Learners(settings, legal, setup.all_seeds, settings.num_envs or 1, behaviour)
