import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy.stats import ks_2samp

from playout.envs import classic
from playout.envs.sources import TWINS


def pumping(env, state):
    """Actions that reach the goal, the walls and the speed limits, which random ones rarely do."""
    forward = state[-1] >= 0
    if isinstance(env.action_space, gym.spaces.Box):
        return env.action_space.high if forward else env.action_space.low
    return env.action_space.n - 1 if forward else 0


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_matches_step_for_step(name):
    real, twin = gym.make(name), getattr(classic, TWINS[name])()
    assert (twin.observation_space, twin.action_space) == (
        real.observation_space,
        real.action_space,
    )
    assert twin.max_steps == real.spec.max_episode_steps
    step, key, endings = jax.jit(twin.step), jax.random.key(0), 0
    real.reset(seed=0)
    real.action_space.seed(0)
    for t in range(3000):
        state = np.array(real.unwrapped.state, np.float32)
        action = real.action_space.sample() if t < 1000 else pumping(real, state)
        ours = step(key, state, action, twin.params)
        observation, reward, terminated, truncated, _ = real.step(action)
        np.testing.assert_allclose(
            ours.observation, observation, atol=2e-4 * np.abs(observation).max()
        )
        assert float(ours.reward) == pytest.approx(reward, abs=2e-4)
        assert bool(ours.terminated) == terminated
        endings += terminated
        if terminated or truncated:
            real.reset()
    assert endings > 0 or name == "Pendulum-v1"


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_starts_from_the_same_distribution(name):
    real, twin = gym.make(name), getattr(classic, TWINS[name])()
    theirs = np.array([real.reset(seed=seed)[0] for seed in range(2000)])
    keys = jax.random.split(jax.random.key(0), 2000)
    ours = jax.vmap(lambda key: twin.reset(key, twin.params).observation)(keys)
    assert ks_2samp(np.asarray(ours), theirs).pvalue.min() > 1e-3
