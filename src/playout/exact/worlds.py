"""Text maps and Gymnasium's toy-text tables, as arguments for `MDP.from_outcomes`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from playout.errors import PlayoutError, unknown
from playout.runs.settings import setting

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
LEGEND = ". or F free, # wall, S start, G goal, H hole, C cliff"
SYMBOLS = ".F#SGHC"


@dataclass(frozen=True)
class GridSettings:
    slip: float = setting(0.0, "chance of going to one side or the other instead", low=0, high=1)
    step_reward: float = setting(-1.0, "for every move")
    goal_reward: float = setting(0.0, "added on reaching G, which ends the episode")
    hole_reward: float = setting(-100.0, "instead, for H (the end) or C (back to the start)")


def grid(text: str, settings: GridSettings) -> dict[str, Any]:
    lines = enumerate(text.upper().splitlines(), 1)
    rows = [(number, row) for number, line in lines if (row := "".join(line.split()))]
    for number, row in rows:
        for stray in sorted(set(row) - set(SYMBOLS))[:1]:
            raise PlayoutError(f"Line {number} of the map has {stray!r}. Cells are: {LEGEND}.")
        if len(row) != len(rows[0][1]):
            raise PlayoutError(
                f"Line {number} of the map has {len(row)} cells; the first has {len(rows[0][1])}."
            )
    symbols = np.array([list(row) for _, row in rows], "U1", ndmin=2)
    places = np.argwhere(symbols != "#")
    kinds = symbols[symbols != "#"]
    cells = np.full(symbols.shape, -1)
    cells[symbols != "#"] = np.arange(len(places))
    live, starts = np.flatnonzero(np.isin(kinds, list(".FS"))), np.flatnonzero(kinds == "S")
    if not live.size:
        raise PlayoutError(f"The map has no cell to stand on. Cells are: {LEGEND}.")
    if "C" in kinds and len(starts) != 1:
        raise PlayoutError("A map with a cliff needs exactly one S to go back to.")

    walled, steps, outcomes = np.pad(cells, 1, constant_values=-1), list(MOVES.values()), []
    turns = [(0, 1 - settings.slip), (1, settings.slip / 2), (-1, settings.slip / 2)]
    for action in range(len(steps)):
        for turn, chance in (one for one in turns if one[1] > 0):
            after = walled[*(places[live] + 1 + steps[(action + turn) % 4]).T]
            after = np.where(after < 0, live, after)
            met = kinds[after]
            reward = settings.step_reward + settings.goal_reward * (met == "G")
            reward[(met == "H") | (met == "C")] = settings.hole_reward
            after[met == "C"] = starts[:1].sum()
            outcomes.append(np.broadcast_arrays(live, action, after, chance, reward, False))
    return {
        "states": [f"r{row}c{column}" for row, column in places.tolist()],
        "actions": list(MOVES),
        "columns": [np.concatenate(column) for column in zip(*outcomes, strict=True)],
        "start": (kinds == "S") / len(starts) if len(starts) else None,
        "cells": cells,
    }


def has_table(env: Any) -> bool:
    return isinstance(getattr(getattr(env, "unwrapped", env), "P", None), dict)


def toy_text(env: Any, mask_of: Any = None) -> dict[str, Any]:
    """`mask_of(state)` leaves out the actions that the environment tells a learner to avoid."""
    import gymnasium

    label = env if isinstance(env, str) else type(getattr(env, "unwrapped", env)).__name__
    if isinstance(env, str):
        if env not in gymnasium.registry:
            raise unknown("environment", env, gymnasium.registry)
        entry = str(gymnasium.spec(env).entry_point)
        lacks_table = entry.startswith("gymnasium.") and "toy_text" not in entry
        env = None if lacks_table else gymnasium.make(env)
    if not has_table(env):
        raise PlayoutError(
            f"{label} has no table of transitions to solve; FrozenLake-v1, CliffWalking-v1 and "
            "Taxi-v4 have. Learn it instead, with `playout train`."
        )
    base = getattr(env, "unwrapped", env)
    outcomes = [
        (state, action, successor, chance, reward, terminated)
        for state, by_action in base.P.items()
        for action, listed in by_action.items()
        if mask_of is None or mask_of(state)[action]
        for chance, successor, reward, terminated in listed
    ]
    return {
        "states": range(int(base.observation_space.n)),
        "actions": range(int(base.action_space.n)),
        "columns": list(zip(*outcomes, strict=True)),
        "start": getattr(base, "initial_state_distrib", None),
        "max_steps": getattr(getattr(env, "spec", None), "max_episode_steps", None),
    }
