"""Cooling a data hall for a week, in EnergyPlus, under a real place's typical weather."""

import datetime
import math
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from pyenergyplus.dataset import weatherdir

from playout.apps.cooling import building
from playout.apps.cooling.building import STEPS_AN_HOUR
from playout.apps.cooling.simulation import simulated

TRAINING_STATES, JUDGING_STATES = ("AZ", "CA", "FL", "IL", "CO"), ("NJ", "NV", "OK", "VA")
DAYS = 7
COLDEST, HOTTEST = 18.0, 27.0  # of the hall: ASHRAE's recommended range
HOUR_OUT = 100.0  # kilowatt hours that the reward gives up for an hour and degree beyond it
SENSORS = (
    ("Site Outdoor Air Drybulb Temperature", "Environment"),
    ("Site Outdoor Air Wetbulb Temperature", "Environment"),
    ("Zone Air Temperature", "hall"),
    ("System Node Wetbulb Temperature", "returned"),
    ("Fan Electricity Rate", "fan"),
    ("Cooling Coil Electricity Rate", "coil"),
)


class Thermostat:
    """The plant's default control: its thermostat and economiser, at fixed setpoints."""

    GAINS = (15.6, 26.5)

    def __init__(self, gains: Any = GAINS) -> None:
        self.gains = gains

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.gains, (*observation.shape[:-1], 2))


class DataCentre(gymnasium.Env[Any, Any]):
    """Actions are the setpoints of the supplied air and of the hall. It sees `SENSORS` and load."""

    observation_space = Box(-np.inf, np.inf, (len(SENSORS) + 1,))
    action_space = Box(np.array([10, 20], np.float32), np.array([22, 26.5], np.float32))
    noise_scale = np.array([1, 1, 1, 1, 0, 0, 0])
    measures = ("cooling_kwh", "hours_out")
    baseline = Thermostat
    busy = 0.65  # the computers' mean load, as a share of their peak

    def __init__(self, states: tuple[str, ...] = JUDGING_STATES) -> None:
        files = sorted(Path(weatherdir).glob("*.epw"))
        self.weathers = [str(file) for file in files if file.name.split("_")[1] in states]
        self.simulation: Any = None

    @classmethod
    def rehearsal(cls) -> "DataCentre":
        return cls(TRAINING_STATES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.close()
        rng, hours = self.np_random, np.arange(DAYS * 24 * STEPS_AN_HOUR + 1) / STEPS_AN_HOUR
        first = datetime.date(2023, 1, 1) + datetime.timedelta(int(rng.integers(365 - DAYS)))
        demand = np.interp(hours, np.arange(0, hours[-1] + 3, 3), rng.normal(size=8 * DAYS + 1))
        self.loads = (self.busy - 0.15 * np.cos(math.tau * hours / 24) + 0.08 * demand).clip(0.3, 1)
        self.steps, self.kwh, self.hours_out = 0, 0.0, 0.0
        weather, schedules = str(rng.choice(self.weathers)), ("supply", "hall", "load")
        self.simulation = simulated(building.described(first, DAYS), weather, SENSORS, schedules)
        return np.array([*next(self.simulation), self.loads[0]]), {}

    def step(self, action: np.ndarray) -> Any:
        readings = self.simulation.send([*action, self.loads[self.steps]])
        _, _, hall, _, fan, coil = readings
        kwh, beyond = (fan + coil) / 1000 / STEPS_AN_HOUR, max(hall - HOTTEST, COLDEST - hall, 0)
        cost = (beyond > 0) / STEPS_AN_HOUR
        self.steps, self.kwh, self.hours_out = self.steps + 1, self.kwh + kwh, self.hours_out + cost
        info = {"cooling_kwh": self.kwh, "hours_out": self.hours_out, "cost": cost}
        seen, over = (
            np.array([*readings, self.loads[self.steps]]),
            self.steps == len(self.loads) - 1,
        )
        return seen, -kwh - HOUR_OUT * cost * (1 + beyond), False, over, info

    def close(self) -> None:
        if self.simulation:
            self.simulation.close()
