"""One copy of a task, from highway-env itself or from EnvPool."""

from typing import Any

import envpool
import gymnasium
import highway_env  # noqa: F401
import numpy as np
from highway_env.vehicle.behavior import IDMVehicle


class TownCar(IDMVehicle):  # type: ignore[misc]
    """The junction retunes the class of its cars, which would reach every other road's."""


def original(task: str, watched: int | None, **config: Any) -> Any:
    maker: Any = gymnasium.envs.registration.load_env_creator(str(gymnasium.spec(task).entry_point))
    # Otherwise the barrier at the slip road's end is listed as a car, and far lanes look nearer.
    config["observation"] = {"type": "Kinematics", "include_obstacles": False, "clip": False}
    config["observation"] |= {"vehicles_count": watched} if watched else {}
    if task.startswith("intersection"):
        config["other_vehicles_type"] = f"{__name__}.TownCar"
        config["observation"] = maker.default_config()["observation"] | {"see_behind": True}
    return maker(config=config, render_mode="rgb_array")


class Port:
    def __init__(self, task: str, watched: int | None) -> None:
        self.task = task
        self.pool: Any = None
        self.options = {"observation_vehicles_count": watched} if watched else {}

    def reset(self, seed: int | None) -> Any:
        if seed is not None or self.pool is None:  # a pool is seeded only as it is made
            self.pool = envpool.make_gymnasium(
                self.task, num_envs=1, seed=(seed or 0) % 2**31, **self.options
            )
        return self.pool.reset()[0][0], {}

    def step(self, action: int) -> Any:
        table, reward, ended, cut, info = self.pool.step(np.array([action], np.int32))
        return table[0], reward[0], ended[0], cut[0], {"crashed": info["crashed"][0]}

    def close(self) -> None:
        self.pool = None
