"""One Python environment, in a world that is drawn afresh for each episode."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from playout.envs import ranges as drawing
from playout.envs.parts import nest
from playout.envs.ranges import DISTURBANCES, KICK, Ranges
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError


class Randomised:
    """Not a gymnasium.Wrapper, since the environment need not be a gymnasium.Env."""

    wraps = True

    def __init__(self, env: Any, ranges: Ranges, spaces: Spaces, borrowed: bool = False) -> None:
        self.env, self.ranges, self.spaces, self.borrowed = env, ranges, spaces, borrowed
        self.unwrapped = plant = getattr(env, "unwrapped", env)
        self.is_mujoco = hasattr(getattr(plant, "data", None), "qvel")
        drawing.require_fit(ranges, spaces, hasattr(plant, "push") or self.is_mujoco, "push(kick)")
        own = [name for name in ranges if name not in DISTURBANCES]
        self.nominal = {name: copy.deepcopy(drawing.looked_up(plant, name)) for name in own}
        self.rng = np.random.default_rng(0)  # each copy's is seeded as its own generators are

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        self.places = places = self.rng.random(len(self.ranges))
        self.noise, self.delay, self.kick, self.every = (
            drawing.disturbance(self.ranges, name, places) for name in DISTURBANCES
        )
        self.notes, self.waiting = drawing.notes(self.ranges, places), list[Any]()
        drawn = {
            name: one.applied(self.nominal[name], place)
            for (name, one), place in zip(self.ranges.items(), places, strict=True)
            if name in self.nominal
        }
        self._set(drawn)
        observation, info = self.env.reset(**options)
        for name, value in drawn.items():
            if not np.allclose(drawing.looked_up(self.unwrapped, name), value, atol=0):
                raise PlayoutError(f"`reset` sets {name} itself, so it cannot be randomised")
        return self._sensed(observation), info

    def step(self, action: Any) -> Any:
        if self.delay:  # until one is due, the first action holds
            self.waiting = [*(self.waiting[1:] or [action] * int(self.delay)), action]
            action = copy.deepcopy(self.waiting[0])
        if self.kick and self.rng.random() * self.every < 1:
            self._push(self.kick * self.rng.normal(size=KICK))
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._sensed(observation), reward, terminated, truncated, (info or {}) | self.notes

    def close(self) -> None:
        self._set(self.nominal)
        if not self.borrowed:
            self.env.close()

    def _sensed(self, observation: Any) -> Any:
        if not self.noise:
            return observation
        parts = self.spaces.observations
        values, scale = [part.pick(observation) for part in parts], self.noise
        for i in drawing.noisy_parts(self.spaces):
            noise = self.rng.normal(size=parts[i].shape) * getattr(self.unwrapped, "noise_scale", 1)
            values[i] = (values[i] + scale * noise).astype(parts[i].space.dtype)
        return nest(self.spaces.observation_space, parts, values)

    def _push(self, kick: np.ndarray) -> None:
        if hasattr(self.unwrapped, "push"):
            self.unwrapped.push(kick)
        else:  # the first two joints move its body
            self.unwrapped.data.qvel[:2] += kick[:2]

    def _set(self, values: dict[str, Any]) -> None:
        plant = self.unwrapped
        for name, value in values.items():
            *path, last = name.split(".")
            holder = plant
            for step in path:
                holder = holder[step] if isinstance(holder, Mapping) else getattr(holder, step)
            if isinstance(holder, dict):
                holder[last] = value
            else:
                setattr(holder, last, value)
        # These two keep figures that they derive from their parameters.
        if isinstance(plant, CartPoleEnv):
            plant.total_mass = plant.masspole + plant.masscart
            plant.polemass_length = plant.masspole * plant.length
        elif self.is_mujoco and values:
            import mujoco

            mujoco.mj_setConst(plant.model, plant.data)
