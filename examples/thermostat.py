"""An environment in JAX, which trains compiled: `playout train ppo examples/thermostat.py:Room`."""

import gymnasium as gym
import jax
import jax.numpy as jnp

import playout


class Room(playout.Env):
    """Keep a leaky room at 21 degrees with a heater of up to 3,000 W."""

    observation_space = gym.spaces.Box(-20, 60, (1,))
    action_space = gym.spaces.Box(0, 3000, (1,))
    max_steps = 100

    def reset(self, key, params):
        degrees = jax.random.uniform(key, (1,), minval=12, maxval=28)
        return playout.Step(state=degrees, observation=degrees)

    def step(self, key, degrees, watts, params):
        degrees = degrees + 0.1 * (5 - degrees) + watts / 1000 + 0.1 * jax.random.normal(key)
        return playout.Step(degrees, degrees, reward=-jnp.abs(degrees[0] - 21))
