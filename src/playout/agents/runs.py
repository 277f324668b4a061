"""From an algorithm, an environment and settings to a Job, and from a run folder to policies.

What differs between deep and tabular learners is in their family's module.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from playout import agents
from playout.control.policy import Policy
from playout.envs import sources
from playout.envs.sources import CompiledSource, Source
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.config import Config, Environment, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job
from playout.runs.plan import Plan
from playout.runs.settings import build, to_json


@contextlib.contextmanager
def new_job(
    algorithm: str, env: Any, setup: Setup, plan: Plan, given: dict[str, Any]
) -> Iterator[tuple[Job, Config]]:
    family = agents.family(algorithm)
    build(agents.settings_class(algorithm), given)  # refuse a bad one before anything slow
    with _opened(family, env, setup.engine == "auto") as source:
        compiled = isinstance(source, CompiledSource)
        if compiled and setup.engine == "gymnasium":
            raise PlayoutError(f"{source.label} is written in JAX, so it has no Gymnasium engine.")
        preset = dict(agents.presets(algorithm).get(source.name or "", {}) if setup.preset else {})
        steps = preset.pop("steps", None)
        if plan.steps is None and plan.minutes is None:
            plan = dataclasses.replace(
                plan, steps=steps or family.default_steps(algorithm, source, setup)
            )
        settings, details = family.configure(algorithm, source, setup, plan, given, preset)
        config = Config(
            algorithm,
            Environment.trusted(source.label, source.name),
            setup,
            plan,
            to_json(settings),
            {"spaces": source.spaces.to_json(), "jax_environment": compiled, **details},
            {**family.VERSIONS, "gymnasium": gymnasium.__version__, "numpy": np.__version__},
        )
        yield family.job(source, config, settings, resuming=False), config


@contextlib.contextmanager
def resumed_job(folder: RunFolder, config: Config, env: Any) -> Iterator[Job]:
    family, (spaces, settings) = agents.family(config.algorithm), _recorded(folder, config)
    with _opened(family, env, bool(config.details.get("jax_environment"))) as source:
        spaces.require_match(source.spaces)
        if not (isinstance(env, str) and env == config.environment.name):
            config.environment = Environment.trusted(source.label, source.name)
        yield family.job(source, config, settings, resuming=folder.checkpoint_file.exists())


def policies(folder: RunFolder, config: Config) -> list[Policy]:
    """One for each seed."""
    family = agents.family(config.algorithm)
    family.prepare()
    return family.policies(folder, config, *_recorded(folder, config))


def _opened(family: Any, env: Any, twins: bool) -> contextlib.closing[Source]:
    family.prepare()  # before the user's code can start JAX
    return contextlib.closing(sources.resolve(env, twins and family.TWINS))


def _recorded(folder: RunFolder, config: Config) -> tuple[Spaces, Any]:
    with folder.reading(folder.config_file):
        spaces = Spaces.from_json(config.details["spaces"])
        return spaces, build(agents.settings_class(config.algorithm), config.settings)
