"""Puts a drawn world behind a source of environments, and safety filters in front of it.

A learner sees only the environment that results, so it is credited with what it proposed.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from playout.control import answers
from playout.control.safety import Filter, filter_for
from playout.envs.host import EnvFault, HostEnvs, parts_in
from playout.envs.randomised import Randomised
from playout.envs.ranges import DRAWN, Ranges, parsed
from playout.envs.rig import Rig, Safety
from playout.envs.sources import CompiledSource, Source
from playout.errors import PlayoutError
from playout.runs import code
from playout.runs.config import CODE
from playout.runs.settings import declared, to_json
from playout.runs.sitting import earlier_run, given_again


def chosen(given: dict[str, Any], preset: dict[str, Any]) -> dict[str, Any]:
    """The rig's settings, with their code loaded: a preset's, `init`'s filters, then the user's."""
    values = {name: x for name, x in preset.items() if name in declared(Rig)}
    if "init" in given:
        config, plain = earlier_run(given["init"]).read_config(), to_json(Safety())
        residual = config.settings.get("residual", 0.0)
        if given.get("residual", residual) != residual:
            raise PlayoutError(
                f"residual is {residual:g} in {os.fspath(given['init'])}, and cannot change."
            )
        values["residual"] = residual
        for name in (name for name in plain if config.settings.get(name) and name not in given):
            again = given_again(given["init"], **{name: None})[name]
            values[name] = config.code(name, again, None) if name in CODE else config.settings[name]
    values |= {name: x for name, x in given.items() if name in declared(Rig)}
    return {name: code.given(name, x) if name in CODE else x for name, x in values.items()}


def rigged(source: Source, settings: Any, ranges: Ranges | None = None) -> Any:
    """`ranges` are the settings' own, unless they are given."""
    source = randomised(source, parsed(settings.randomise) if ranges is None else ranges)
    if filter_for(settings, source.spaces) is None:
        return source
    if isinstance(source, CompiledSource) and not settings.coded:
        from playout.control.limited import Limited

        return CompiledSource(source.label, source.name, Limited(source.env, settings))
    return FilteredSource(source, functools.partial(Filter, settings, source.spaces))


def randomised(source: Source, ranges: Ranges) -> Source:
    if not ranges:
        return source
    if isinstance(source, CompiledSource):
        from playout.envs import randomised_jax

        return CompiledSource(
            source.label, source.name, randomised_jax.Randomised(source.env, ranges)
        )
    if isinstance(source.env, VectorEnv):
        raise PlayoutError(
            f"{source.label} is a vector environment, whose copies cannot be randomised apart. "
            "Give a class or a function that makes one."
        )
    source.spaces.noting([DRAWN + name for name in ranges])
    source.wrap(functools.partial(Randomised, ranges=ranges, spaces=source.spaces))
    return source


class FilteredSource:
    """Its copies run on the host, whatever they are written in."""

    model = None

    def __init__(self, source: Source, make: Callable[[], Any]) -> None:
        self.source, self.make = source, make

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def open(self, count: int, worker_count: int | None, steps: float) -> "Filtered":
        return Filtered(self.source.open(count, worker_count, steps, self.make()), self.make)


class Filtered:
    def __init__(self, envs: HostEnvs, make: Callable[[], Any]) -> None:
        self.envs, self.filters = envs, [make() for _ in range(envs.count)]
        self.count, self.spaces, self.source_line = envs.count, envs.spaces, envs.source_line
        self.note = self.spaces.notes.index("intervened")
        self.taken: list[np.ndarray] | None = None  # each step's raw actions, if a recorder asks

    @property
    def about_to_skip(self) -> Any:
        return self.envs.about_to_skip

    def reset(self, seed: int) -> np.ndarray:
        for one in self.filters:
            one.reset()
        self.latest = self.envs.reset(seed)
        return self.latest

    def step(self, actions: np.ndarray) -> np.ndarray:
        spaces, live = self.spaces, ~np.broadcast_to(self.envs.about_to_skip, self.count)
        seen = spaces.each_observation(parts_in(self.latest["observation"]))
        proposed, stepped_in = spaces.actions.decode_each(actions), np.zeros(self.count)
        changed: dict[int, Any] = {}
        for i in np.flatnonzero(live).tolist():
            try:
                action, stepped_in[i] = self.filters[i](seen[i], proposed[i])
            except PlayoutError as error:
                raise EnvFault(f"{str(error)[0].lower()}{str(error)[1:]}", i) from error
            if action is not proposed[i]:
                changed[i] = action
        taken = np.array(actions)
        if rows := list(changed):
            masks = self.latest["mask"][rows]
            taken[rows] = answers.raw_actions(
                spaces.actions, [*changed.values()], "controller", None, masks
            )
        records = self.envs.step(taken)
        self.latest = records = np.frombuffer(bytearray(records.data), records.dtype)
        records["notes"][:, self.note] = stepped_in
        if self.taken is not None:
            self.taken.append(taken)
        for i in np.flatnonzero((records["terminated"] | records["truncated"]) & live).tolist():
            self.filters[i].reset()
        return records

    def close(self) -> None:
        self.envs.close()
