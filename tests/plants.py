"""Small plants for randomisation, filters and limits, each in Python and in JAX."""

from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import playout
from playout.control import rigging
from playout.envs import sources
from playout.envs.rig import Rig
from playout.runs.settings import build


class Echo(gym.Env):
    """Shows its mass, the action that it got, and the sum of its pushes."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(-10, 10, (1,))
    mass, pushed = 2.0, 0.0

    def reset(self, *, seed=None, options=None):
        self.time, self.pushed = 0, 0.0
        return np.array([self.mass, 0, 0], "f"), {}

    def push(self, kick):
        self.pushed += kick[0]

    def step(self, action):
        self.time += 1
        return np.array([self.mass, action[0], self.pushed], "f"), 0.0, False, self.time == 8, {}


class CompiledEcho(playout.Env):
    class Params(NamedTuple):
        mass: float = 2.0
        unread: float = 1.0

    observation_space, action_space = Echo.observation_space, Echo.action_space
    params, max_steps = Params(), 8

    def reset(self, key, params):
        return playout.Step(0.0, jnp.array([params.mass, 0, 0]))

    def push(self, pushed, kick):
        return pushed + kick[0]

    def step(self, key, pushed, action, params):
        return playout.Step(pushed, jnp.array([params.mass, action[0], pushed]))


class Guess(gym.Env):
    """One step, which pays the hidden `prize` less the squared miss of `aim`, which it shows."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-2, 2, (1,))
    aim, prize = 0.0, 0.0

    def reset(self, *, seed=None, options=None):
        return np.array([self.aim], "f"), {}

    def step(self, action):
        miss = float(action[0] - self.aim)
        return (
            np.array([self.aim], "f"),
            self.prize - miss**2,
            True,
            False,
            {"success": abs(miss) < 0.5},
        )


class CompiledGuess(playout.Env):
    observation_space, action_space = Guess.observation_space, Guess.action_space
    params = {"aim": 0.0, "prize": 0.0}  # noqa: RUF012

    def reset(self, key, params):
        return playout.Step((), jnp.array([params["aim"]]))

    def step(self, key, state, action, params):
        miss, seen = action[0] - params["aim"], jnp.array([params["aim"]])
        return playout.Step(
            (), seen, params["prize"] - miss**2, True, info={"success": abs(miss) < 0.5}
        )


class Ledge(gym.Env):
    """Each of ten steps pays where it stands. Past 1 it falls, which no filtered run may do."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-0.5, 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        self.place, self.time = np.zeros(1, "f"), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        assert self.place[0] <= 1 + 1e-6, "it fell"
        return self.place, float(self.place[0]), False, self.time == 10, {}


def ahead(observation, action):
    return observation + action


def room(observation):
    return 1 - observation


def too_far(observation, action):
    return observation[0] + action[0] > 1


def stay(observation):
    return [0.0]


class Throttle(gym.Env):
    """Each of ten steps pays the throttle, and costs its square."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.time, throttle = self.time + 1, float(action[0])
        return np.zeros(1, "f"), throttle, False, self.time == 10, {"cost": throttle**2}


class CompiledThrottle(playout.Env):
    observation_space, action_space, max_steps = Box(0, 1, (1,)), Box(0, 1, (1,)), 10

    def reset(self, key, params):
        return playout.Step((), jnp.zeros(1))

    def step(self, key, state, action, params):
        return playout.Step((), jnp.zeros(1), action[0], cost=action[0] ** 2)


class Corridor(playout.Env):
    """The goal is 30 steps to the right, and the action 0 is a leap off a cliff, which ends it.
    A step pays `toll`, the leap `fall`, the goal `prize`, and each new cell `progress`."""

    observation_space, action_space, max_steps = Box(0, 30, (1,)), Discrete(3), 60
    toll, fall, prize, progress = -1.0, 0.0, 0.0, 0.0

    def reset(self, key, params):
        return playout.Step(0, jnp.zeros(1))

    def step(self, key, place, action, params):
        leaps = (action == 0) & (jax.random.uniform(key) < 0.2)
        place, arrived = place + (action == 2), (place == 29) & (action == 2)
        reward = (
            self.toll + self.fall * leaps + self.prize * arrived + self.progress * (action == 2)
        )
        return playout.Step(
            place, jnp.array([place]), reward, leaps | arrived, info={"success": arrived}
        )


def copies(env, count=400, **settings):
    return rigging.rigged(sources.resolve(env), build(Rig, rigging.chosen(settings, {}))).open(
        count, 0, 0
    )


def echoes(env, actions, count=400, **settings):
    """What it showed: [steps, copies, 3]. `actions` are in its own units."""
    envs = copies(env, count, **settings)
    envs.reset(0)
    steps = [envs.step(np.full((count, 1), action / 10, "f")) for action in actions]
    return np.array([records["successor"]["part0"] for records in steps])
