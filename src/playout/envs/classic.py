"""Compiled twins of Gymnasium's classic control tasks: the same equations, spaces and limits."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from playout.envs.contract import Env, Step


def _within(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


def _wrapped(angle: Array) -> Array:
    return (angle + math.pi) % (2 * math.pi) - math.pi


class Mechanism(Env):
    """Its state is an array, in which a push changes the entries `SPEEDS`."""

    SPEEDS: tuple[int, ...]

    def push(self, state: Array, kick: Array) -> Array:
        return state.at[np.array(self.SPEEDS)].add(kick[: len(self.SPEEDS)])


class CartPole(Mechanism):
    """Barto, Sutton and Anderson (1983). State: position, speed, angle, angular speed."""

    class Params(NamedTuple):
        gravity: float = 9.8
        cart_mass: float = 1.0
        pole_mass: float = 0.1
        half_length: float = 0.5
        force: float = 10.0

    TRACK, TILT, SECONDS, SPEEDS = 2.4, math.radians(12), 0.02, (1, 3)
    observation_space = _within(2 * TRACK, math.inf, 2 * TILT, math.inf)
    action_space = Discrete(2)
    params = Params()
    max_steps = 500

    def reset(self, key: Array, params: Params) -> Step:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return Step(state, state)

    def step(self, key: Array, state: Array, action: Array, params: Params) -> Step:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        mass = params.cart_mass + params.pole_mass
        lever = params.pole_mass * params.half_length / mass
        push = (2 * action - 1) * params.force / mass + lever * spin**2 * sin
        spin_up = (params.gravity * sin - cos * push) / (
            4 / 3 * params.half_length - lever * cos**2
        )
        speed_up = push - lever * spin_up * cos
        state = state + self.SECONDS * jnp.stack([speed, speed_up, spin, spin_up])
        fallen = (abs(state[0]) > self.TRACK) | (abs(state[2]) > self.TILT)
        return Step(state, state, 1.0, fallen)


class Acrobot(Mechanism):
    """Sutton (1996), with links of unit length and inertia. State: two angles, their speeds."""

    class Params(NamedTuple):
        gravity: float = 9.8
        upper_mass: float = 1.0
        lower_mass: float = 1.0

    TOP_SPEEDS, SECONDS, SPEEDS = np.array([4 * math.pi, 9 * math.pi], np.float32), 0.2, (2, 3)
    observation_space = _within(1, 1, 1, 1, *TOP_SPEEDS)
    action_space = Discrete(3)
    params = Params()
    max_steps = 500

    def reset(self, key: Array, params: Params) -> Step:
        state = jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)
        return Step(state, self._observe(state))

    def step(self, key: Array, state: Array, action: Array, params: Params) -> Step:
        def stage(slope: Array, lead: Array) -> tuple[Array, Array]:
            slope = self._slope(state + lead * self.SECONDS * slope, action - 1, params)
            return slope, slope

        # Runge-Kutta's four stages, as a loop so that the dynamics compile once.
        _, slopes = jax.lax.scan(stage, jnp.zeros_like(state), jnp.array([0, 0.5, 0.5, 1]))
        state = state + self.SECONDS / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        speeds = state[2:].clip(-self.TOP_SPEEDS, self.TOP_SPEEDS)
        state = jnp.concatenate([_wrapped(state[:2]), speeds])
        raised = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return Step(state, self._observe(state), raised - 1.0, raised)

    def _slope(self, state: Array, torque: Array, params: Params) -> Array:
        """Solves the two-link arm's M(q) q'' = forces for the accelerations."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        gravity, upper, lower = params
        along, across = lower / 2 * jnp.cos(elbow), lower / 2 * jnp.sin(elbow)
        m22 = lower / 4 + 1
        m12 = m22 + along
        m11 = upper / 4 + 1 + lower + m22 + 2 * along
        lower_weight = lower / 2 * gravity * jnp.sin(shoulder + elbow)
        upper_weight = (upper / 2 + lower) * gravity * jnp.sin(shoulder)
        f1 = across * elbow_spin * (elbow_spin + 2 * shoulder_spin) - upper_weight - lower_weight
        f2 = torque - across * shoulder_spin**2 - lower_weight
        determinant = m11 * m22 - m12**2
        accelerations = (m22 * f1 - m12 * f2) / determinant, (m11 * f2 - m12 * f1) / determinant
        return jnp.stack([shoulder_spin, elbow_spin, *accelerations])

    def _observe(self, state: Array) -> Array:
        cos, sin = jnp.cos(state[:2]), jnp.sin(state[:2])
        return jnp.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])


class MountainCar(Mechanism):
    """Moore (1990). State: position, speed."""

    class Params(NamedTuple):
        force: float = 0.001
        gravity: float = 0.0025
        goal: float = 0.5

    LEFT, RIGHT, TOP_SPEED, SPEEDS = -1.2, 0.6, 0.07, (1,)
    observation_space = Box(np.array([LEFT, -TOP_SPEED], "f"), np.array([RIGHT, TOP_SPEED], "f"))
    action_space = Discrete(3)
    params = Params()
    max_steps = 200

    def reset(self, key: Array, params: Params) -> Step:
        state = jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), jnp.zeros(())])
        return Step(state, state)

    def step(self, key: Array, state: Array, action: Array, params: Params) -> Step:
        state, arrived = self._drive(state, action - 1, params)
        return Step(state, state, -1.0, arrived)

    def _drive(self, state: Array, throttle: Array, params: Params) -> tuple[Array, Array]:
        position, speed = state
        speed += throttle * params.force - params.gravity * jnp.cos(3 * position)
        speed = speed.clip(-self.TOP_SPEED, self.TOP_SPEED)
        position = (position + speed).clip(self.LEFT, self.RIGHT)
        speed = jnp.where((position <= self.LEFT) & (speed < 0), 0, speed)
        return jnp.stack([position, speed]), (position >= params.goal) & (speed >= 0)


class MountainCarContinuous(MountainCar):
    action_space: Any = _within(1)
    params = MountainCar.Params(force=0.0015, goal=0.45)
    max_steps = 999

    def step(self, key: Array, state: Array, action: Array, params: MountainCar.Params) -> Step:
        state, arrived = self._drive(state, action[0].clip(-1, 1), params)
        return Step(state, state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived)


class Pendulum(Mechanism):
    """Swing a rod upright with too little torque. State: angle from upright, angular speed."""

    class Params(NamedTuple):
        gravity: float = 10.0
        mass: float = 1.0
        length: float = 1.0

    TOP_SPEED, TOP_TORQUE, SECONDS, SPEEDS = 8.0, 2.0, 0.05, (1,)
    observation_space = _within(1, 1, TOP_SPEED)
    action_space = _within(TOP_TORQUE)
    params = Params()
    max_steps = 200

    def reset(self, key: Array, params: Params) -> Step:
        state = jax.random.uniform(key, (2,), minval=-1, maxval=1) * np.array([math.pi, 1], "f")
        return Step(state, self._observe(state))

    def step(self, key: Array, state: Array, action: Array, params: Params) -> Step:
        angle, spin = state
        torque = action[0].clip(-self.TOP_TORQUE, self.TOP_TORQUE)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        pull = params.gravity / 2 * jnp.sin(angle) + torque / (params.mass * params.length)
        spin = (spin + self.SECONDS * 3 * pull / params.length).clip(
            -self.TOP_SPEED, self.TOP_SPEED
        )
        state = jnp.stack([angle + self.SECONDS * spin, spin])
        return Step(state, self._observe(state), -cost)

    def _observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
