"""Finds what would spoil training in an environment, by playing it at random for a few seconds."""

import contextlib
import math
from dataclasses import asdict
from typing import Any

from playout import agents
from playout.checking import faults
from playout.checking.probe import Probe
from playout.envs import sources
from playout.envs.single import single

SLOW = 1e-3  # seconds a step, beyond which replay repays its own cost
LARGEST_TABLE = 20_000  # of states times actions


def examine(env: Any) -> dict[str, Any]:
    with contextlib.closing(sources.resolve(env, twins=False)) as source:
        compiled = isinstance(source, sources.CompiledSource)
        first = single(source)
        make = source.make if first is source.env else None  # type: ignore[union-attr]
        probe = Probe(first, source.spaces, make)
        probe.play()
        audit = faults.audit(probe, source.max_steps, compiled)
        algorithm, why = _recommended(source, 0 if compiled else probe.step_seconds)
    return asdict(audit) | {
        "env": source.label,
        "observation_space": str(source.spaces.observation_space),
        "action_space": str(source.spaces.action_space),
        "steps": len(probe.rewards),
        "episodes": len(probe.episodes),
        "steps_per_second": None if compiled or not probe.rewards else 1 / probe.step_seconds,
        "algorithm": algorithm,
        "why": why,
    }


def _recommended(source: sources.Source, step_seconds: float) -> tuple[str, str]:
    spaces, actions = source.spaces, source.spaces.actions
    if all(p.discrete for p in spaces.observations) and actions.size == len(actions.counts) == 1:
        counts = [int(count) for part in spaces.observations for count in part.counts]
        if math.prod(counts) * actions.counts[0] <= LARGEST_TABLE:
            exact = " Its model is known, so `playout solve` is exact." * (source.model is not None)
            return "q-learning", f"Its {math.prod(counts):,} states fit in a table.{exact}"
    for frugal in ("sac", "dqn") if step_seconds > SLOW else ():
        if not agents.named_class(frugal).objection(spaces):
            return frugal, "Its steps are slow, and replay learns the most from each."
    memory = "Add --recurrent if one observation does not tell all that matters."
    return "ppo", f"It takes these spaces, and needs no tuning. {memory}"
