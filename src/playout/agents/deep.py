"""Builds a deep Agent's Job or policies from what a run folder records."""

import dataclasses
import functools
import math
from typing import Any

import jax

from playout import agents
from playout.agents import fine_tuning
from playout.agents.constrained import ConstrainedPPO
from playout.agents.constrained_job import ConstrainedJob
from playout.agents.ground import COMPILED_COPIES
from playout.control import backend
from playout.control.agent import Agent
from playout.control.backend import Grid
from playout.control.collector import Collector
from playout.control.compiled_collector import CompiledCollector
from playout.control.host_collector import HostCollector
from playout.control.job import ControlJob
from playout.control.network_policy import NetworkPolicy
from playout.control.policy import Policy
from playout.envs.sources import CompiledSource, Source, copies_for
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.config import Config, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job
from playout.runs.machine import require_memory
from playout.runs.plan import Plan
from playout.runs.settings import build

VERSIONS = {"jax": jax.__version__}
TWINS = True
LONGEST_WAIT = 0.1  # of a run, before the first update from replay
EXPLORING = ("noise_hold", "initial_epsilon", "entropy_weight")
prepare = backend.configure


def settings_for(
    algorithm: str, spaces: Spaces, given: dict[str, Any], preset: dict[str, Any]
) -> Any:
    """They come from the spaces, a preset, the user, and then a run that this one starts from."""
    cls = agents.named_class(algorithm)
    if objection := cls.objection(spaces):
        raise PlayoutError(f"{algorithm} {objection}")
    if given.get("kl_weight") and "init" not in given:
        raise PlayoutError("kl_weight holds a policy near the run in `init`, and none was given.")
    fixed = fine_tuning.inherited(algorithm, spaces, given) if "init" in given else {}
    chosen = cls.defaults(spaces, given | fixed)
    if fixed:  # a preset is tuned for learning from nothing
        rates = (one.get("learning_rate", cls.Settings.learning_rate) for one in (chosen, preset))
        gentle = {"learning_rate": min(rates)}
        preset = {name: x for name, x in preset.items() if name not in EXPLORING} | gentle
    settings = build(cls.Settings, chosen | preset | given | fixed)
    if settings.recurrent and not cls.RECURRENT:
        raise PlayoutError(
            f"{algorithm} cannot be recurrent. Give it frame_stack, or use ppo, a2c or pqn."
        )
    return settings


def configure(
    algorithm: str,
    source: Source,
    setup: Setup,
    plan: Plan,
    given: dict[str, Any],
    preset: dict[str, Any],
) -> tuple[Any, Plan, dict[str, Any]]:
    """Unless the user fixed it, a round is fitted to the copies that exist and to a short run."""
    plan = plan.or_steps(agents.named_class(algorithm).STEPS)
    settings, steps = settings_for(algorithm, source.spaces, given, preset), plan.steps or math.inf
    usual = int(min(settings.num_envs, max(1, steps // given.get("rollout_steps", 8))))
    envs = copies_for(source, setup.seeds, given.get("num_envs"), usual)
    rollout = settings.rollout_steps
    if "rollout_steps" not in given:
        round_steps = given.get("num_envs", max(envs, settings.num_envs)) * rollout
        rollout = int(max(1, min(round_steps, steps) // envs))
    fitted = {"num_envs": envs, "rollout_steps": rollout}
    if hasattr(settings, "epochs"):
        fitted["batch_size"] = min(settings.batch_size, envs * rollout)
    if hasattr(settings, "learning_starts") and "learning_starts" not in given:
        fitted["learning_starts"] = int(min(settings.learning_starts, LONGEST_WAIT * steps))
    row = 8 * settings.frame_stack * source.spaces.observation_bytes + 8 * sum(settings.hidden)
    require_memory(
        setup.seeds * envs * rollout * row, "A round", "num_envs, rollout_steps or seeds"
    )
    return dataclasses.replace(settings, **fitted), plan, {}


def agent_for(source: Source, config: Config, settings: Any, resuming: bool) -> tuple[Any, Any]:
    """With the weights that each seed starts from."""
    kind = ConstrainedPPO if _constrained(settings) else agents.named_class(config.algorithm)
    agent = kind(source.spaces, settings)
    return agent, fine_tuning.starts(agent, config.setup.seeds, resuming)


def job(source: Source, config: Config, settings: Any, resuming: bool) -> Job:
    (agent, starts), seeds = agent_for(source, config, settings, resuming), config.setup.all_seeds
    envs = copies_for(source, len(seeds), settings.num_envs, 1)
    grid = Grid.choose(envs, agent.batch_size, agent.busy_cores, config.details.get("devices"))
    config.details["devices"] = grid.size
    if agent.replay:
        size = len(seeds) * agent.replay.bytes
        require_memory(2 * size, "Replay, with a copy while it is saved,", "buffer_size")
        if room := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
            require_memory(size / grid.size, "On the accelerator, replay", "buffer_size", room)
    constrained = functools.partial(ConstrainedJob, config.plan.steps)
    kind: Any = constrained if _constrained(settings) else ControlJob
    if isinstance(source, CompiledSource):
        collector = CompiledCollector(source.env, agent, seeds, envs, grid)
        return kind(agent, collector, judge(source, agent, config), grid, source.max_steps, starts)
    steps = len(seeds) * (config.plan.steps or math.inf)
    if grid.processes > 1 and source.fixed_count:
        raise PlayoutError("To share copies between processes, give a class or a function.")
    copies = source.open(len(seeds) * envs // grid.processes, config.setup.workers, steps)
    host = HostCollector(copies, agent, seeds, grid)
    # Replay's rounds are short, so checks in the same copies would cut every episode off early.
    apart = agent.replay and config.plan.until is not None and envs > 1 and not source.fixed_count
    checker = judge(source, agent, config) if apart else host
    return kind(agent, host, checker, grid, source.max_steps, starts)


def _constrained(settings: Any) -> bool:
    return getattr(settings, "cost_limit", None) is not None


def judge(source: Source, agent: Agent, config: Config) -> Collector:
    """Copies that only evaluate."""
    seeds = config.setup.all_seeds
    if isinstance(source, CompiledSource):
        return CompiledCollector(source.env, agent, seeds, COMPILED_COPIES, Grid())
    envs = source.open(len(seeds) * agent.settings.num_envs, 0, 0)
    return HostCollector(envs, agent, seeds, Grid())


def policies(folder: RunFolder, config: Config, spaces: Spaces, settings: Any) -> list[Policy]:
    agent = agents.named_class(config.algorithm)(spaces, settings)
    each, longest = fine_tuning.saved_weights(folder, config, agent)
    return [NetworkPolicy(agent, weights, longest) for weights in each]
