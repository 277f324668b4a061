"""Three of highway-env's roads, at one manoeuvre a second. They train on faster versions."""

import functools
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from playout.apps.driving import scenes, simulators, town

CRASH = 50.0  # seconds of delay that the reward holds a crash to be worth
TOO_SOON = 2.5  # seconds to a collision, within which the filter steps in


class Driver:
    """Takes the most eager manoeuvre that leaves it enough time, or else the one with the most."""

    scene: Any
    GAINS: tuple[float, ...]  # seconds that it wants, to go faster and for any other manoeuvre

    def __init__(self, gains: Any = None) -> None:
        eagerness, (hurrying, usual) = self.scene.eagerness, self.GAINS if gains is None else gains
        self.wanted = np.where(eagerness == eagerness.max(), hurrying, usual)

    def __call__(self, observation: np.ndarray) -> Any:
        seconds, eagerness = observation[..., : len(self.wanted)], self.scene.eagerness
        scores = np.where(seconds >= self.wanted, 100 + eagerness, seconds - 0.01 * eagerness)
        return scores.argmax(axis=-1)


class HighwayDriver(Driver):
    scene, GAINS = scenes.Motorway, (5.0, 4.0)


class MergeDriver(Driver):
    scene, GAINS = scenes.Motorway, (5.0, 6.5)


class JunctionDriver(Driver):
    scene, GAINS = scenes.Crossroads, (6.5, 6.5)


highway_driver, merge_driver, junction_driver = HighwayDriver(), MergeDriver(), JunctionDriver()


def too_close(observation: np.ndarray, action: int) -> bool:
    """The time-to-collision filter."""
    return bool(observation[action] < TOO_SOON)


class Road(gymnasium.Env[Any, Any]):
    """A step's reward is the time that it lost against the top speed."""

    scene: Any
    task: str
    arrives = True  # whether it has somewhere to get to
    watched: int | None = None  # rows of the table of cars, if not the task's own number
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    measures = ("speed", "crashed")

    def __init__(self, simulator: Any = simulators.original) -> None:
        self.simulator = simulator(self.task, self.watched)
        self.observation_space = Box(-np.inf, np.inf, (self.scene.size,))
        self.action_space = Discrete(len(self.scene.eagerness))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.speeds = list[float]()
        return self.scene.look(self.simulator.reset(seed=seed)[0])[1], {}

    def step(self, action: Any) -> Any:
        table, _, ended, cut, info = self.simulator.step(int(action))
        (speed, seen), crashed = self.scene.look(table), bool(info["crashed"])
        self.speeds.append(speed)
        info = dict(speed=sum(self.speeds) / len(self.speeds), crashed=crashed, cost=crashed)
        info["success"] = not crashed and (ended or not self.arrives)
        return seen, speed / self.scene.speeds[-1] - 1 - CRASH * crashed, ended, cut, info

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()


class Highway(Road):
    scene, task, watched = scenes.Motorway(lanes=3, headway=6), "highway-fast-v0", 10
    baseline, arrives = HighwayDriver, False

    @classmethod
    def rehearsal(cls) -> "Road":
        return cls(simulators.Port)


class Merge(Road):
    """In EnvPool's port the merging car does not cut in, so it trains on a coarser original."""

    scene, task = scenes.Motorway(lanes=2), "merge-v0"
    baseline = MergeDriver

    @classmethod
    def rehearsal(cls) -> "Road":
        return cls(functools.partial(simulators.original, simulation_frequency=5))


class Junction(Road):
    scene, task = scenes.Crossroads(), "intersection-v0"
    baseline = JunctionDriver

    @classmethod
    def rehearsal(cls) -> "Road":
        return cls(lambda *_: town.Town())
