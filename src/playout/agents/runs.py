"""From an algorithm, an environment and settings to a Job, and from a run folder to policies.

What differs between deep, imitating and tabular learners is in their family's module.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

import gymnasium
import numpy as np

from playout import agents
from playout.control import rigging
from playout.control.policy import Policy
from playout.envs import applications, sources
from playout.envs.rig import Rig
from playout.envs.sources import CompiledSource, Source
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs import code
from playout.runs.config import CODE, Config, Environment, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job
from playout.runs.plan import Plan
from playout.runs.settings import build, to_json


class Family(Protocol):
    """A module that builds the Jobs and policies of some algorithms."""

    VERSIONS: dict[str, str]
    TWINS: bool  # whether it trains on an environment's compiled twin

    def prepare(self) -> None: ...

    def configure(
        self, algorithm: str, source: Source, setup: Setup, plan: Plan, given: Any, preset: Any
    ) -> tuple[Any, Plan, dict[str, Any]]:
        """The settings, a plan with a limit, and the details that `job` will need."""

    def job(self, source: Source, config: Config, settings: Any, resuming: bool) -> Job: ...

    def policies(
        self, folder: RunFolder, config: Config, spaces: Spaces, settings: Any
    ) -> list[Policy]: ...


@contextlib.contextmanager
def new_job(
    algorithm: str, env: Any, setup: Setup, plan: Plan, given: dict[str, Any]
) -> Iterator[tuple[Job, Config]]:
    family: Family = agents.family(algorithm)
    build(agents.settings_class(algorithm), given)  # refuse a bad one before anything slow
    with _opened(family, env, setup.engine == "auto") as source:
        compiled = isinstance(source, CompiledSource)
        if compiled and setup.engine == "gymnasium":
            raise PlayoutError(f"{source.label} is written in JAX, so it has no Gymnasium engine.")
        given = given | {name: code.given(name, given[name]) for name in CODE if name in given}
        preset = agents.preset_for(algorithm, source.name or "") if setup.preset else {}
        plan = plan.or_steps(preset.pop("steps", None))
        given |= (rig := rigging.chosen(given, preset))
        source = rigging.rigged(source, build(Rig, rig))
        settings, plan, details = family.configure(algorithm, source, setup, plan, given, preset)
        config = Config(
            algorithm,
            Environment.trusted(source.label, source.name),
            setup,
            plan,
            to_json(settings),
            {"spaces": source.spaces.to_json(), "jax_environment": compiled, **details},
            {**family.VERSIONS, "gymnasium": gymnasium.__version__, "numpy": np.__version__},
        )
        config.sign(settings)
        yield family.job(source, config, settings, resuming=False), config


@contextlib.contextmanager
def resumed_job(
    folder: RunFolder, config: Config, env: Any, trust: bool, **again: Any
) -> Iterator[Job]:
    family: Family = agents.family(config.algorithm)
    rehearsed = applications.is_named(env) and config.setup.engine == "auto"
    with _opened(family, env, rehearsed or bool(config.details.get("jax_environment"))) as source:
        spaces, settings = _recorded(folder, config, trust, again)
        if any(again.values()):
            config.sign(settings)
        spaces.require_match(source.spaces)
        if not (isinstance(env, str) and env == config.environment.name):
            config.environment = Environment.trusted(source.label, source.name)
        source = rigging.rigged(source, settings)
        yield family.job(source, config, settings, resuming=folder.checkpoint_file.exists())


def policies(folder: RunFolder, config: Config, trust: bool, **again: Any) -> list[Policy]:
    """One for each seed."""
    family: Family = agents.family(config.algorithm)
    family.prepare()
    return family.policies(folder, config, *_recorded(folder, config, trust, again))


def _opened(family: Family, env: Any, twins: bool) -> contextlib.closing[Source]:
    family.prepare()  # before the user's code can start JAX
    return contextlib.closing(sources.resolve(env, twins and family.TWINS))


def _recorded(
    folder: RunFolder, config: Config, trust: bool, again: dict[str, Any]
) -> tuple[Spaces, Any]:
    with folder.reading(folder.config_file):
        spaces = Spaces.from_json(config.details["spaces"])
        settings = build(agents.settings_class(config.algorithm), config.settings)
    return spaces, config.with_code(settings, again, trust)
