"""A new run's settings, fitted to its game, the hardware and its length."""

import dataclasses
import math
from typing import Any

import numpy as np

from playout import games
from playout.games.arena import Arena, Spec
from playout.runs.plan import Plan
from playout.runs.settings import build, declared

REPLAY_BYTES = 2**28  # unless the user says
ZOO_TABLES, ZOO_MOVES = 64, 64  # PettingZoo's are slow to step, and to make
FEWEST_TABLES, SMALLEST_BATCH = 32, 128  # to which a short run is cut down


def settings_for(
    algorithm: str, arena: Arena, spec: Spec, plan: Plan, preset: Any, given: dict[str, Any]
) -> Any:
    """They come from the game and the hardware, a preset, and then the user."""
    cls, brain = games.settings_class(algorithm), games.method(algorithm).Brain
    known, chosen = declared(cls), brain.defaults(spec)
    each = np.dtype(spec.dtype).itemsize * math.prod(spec.shape) + 8 * min(spec.actions, 128) + 32
    wanted = chosen.get("buffer_size", getattr(cls, "buffer_size", 1))
    chosen["buffer_size"] = min(wanted, max(REPLAY_BYTES // each, 1))
    if arena.seats:
        chosen |= dict(num_envs=ZOO_TABLES, rollout_steps=ZOO_MOVES, batch_size=512, reuse=3)
    chosen = {name: x for name, x in chosen.items() if name in known} | preset
    settings = build(cls, chosen | given)
    if "num_envs" not in known:
        return settings
    if arena.source and arena.source.fixed_count:
        return dataclasses.replace(settings, num_envs=arena.source.fixed_count)
    if plan.steps and "num_envs" not in given:
        tables = max(plan.steps // (brain.ROUNDS * settings.rollout_steps), FEWEST_TABLES)
        if (share := tables / settings.num_envs) < 1:
            size = given.get("batch_size", max(int(share * settings.batch_size), SMALLEST_BATCH))
            settings = dataclasses.replace(settings, num_envs=tables, batch_size=size)
    return settings
