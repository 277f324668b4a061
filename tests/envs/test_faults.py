"""A broken environment is reported with the field, the step and the user's own line."""

import os
import re
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from toys import CompiledAB, Counter, train

import playout


class Spoiled(Counter):
    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def step(self, action):
        result = super().step(action)
        return self.spoil(*result) if self.time == 3 else result


def divide_by_zero(*result):
    return 1 / 0


FAULTS = {
    "reward is NaN": lambda o, r, *rest: (o, np.nan, *rest),
    "observation is NaN": lambda o, *rest: (o * np.inf, *rest),
    r"observation has shape \(1,\), but its space has \(2,\)": lambda o, *rest: (o[:1], *rest),
    "reward must be a single number": lambda o, r, *rest: (o, o, *rest),
    r"not \(observation, reward, terminated, truncated, info\)": lambda *result: result[:4],
    "reset gave none": lambda *result: (*result[:4], {"action_mask": [1, 1]}),
    r"ZeroDivisionError[\s\S]*return 1 / 0": divide_by_zero,
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("message", FAULTS)
def test_host_faults(message, workers):
    spoil, main = FAULTS[message], os.getpid()

    def make():  # with a worker, only its copies are broken
        return Spoiled(spoil) if (os.getpid() != main) == bool(workers) else Spoiled(lambda *r: r)

    with pytest.raises(playout.PlayoutError, match=message) as caught:
        train(make, workers=workers, out="run")
    assert re.search(r"At step 3 of an episode[\s\S]*test_faults.py:\d+", str(caught.value))
    assert not Path("run").exists()  # nothing was learned, so the folder is free again


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_faults_inside_a_vector_environment(mode):
    env = gym.vector.SyncVectorEnv([lambda: Spoiled(divide_by_zero)] * 2, autoreset_mode=mode)
    with pytest.raises(playout.PlayoutError, match=r"step 3 [\s\S]*return 1 / 0"):
        train(env)


def test_no_legal_action_is_a_fault_only_in_a_live_state():
    class Blocked(Counter):
        def action_masks(self):
            return np.full(2, self.time < 3)

    assert train(lambda: Blocked(length=3)).score.mean == 3
    with pytest.raises(playout.PlayoutError, match=r"step 3 .* no legal action"):
        train(lambda: Blocked(length=4))


def test_a_discrete_observation_outside_its_space():
    class Outside(Counter):
        observation_space = gym.spaces.Discrete(3)

        def reset(self, **options):
            return 0, super().reset(**options)[1]

        def step(self, action):
            return self.time + 1, *super().step(action)[1:]

    with pytest.raises(playout.PlayoutError, match=r"step 3 .* outside its space Discrete\(3\)"):
        train(Outside)


class CompiledSpoiled(CompiledAB):
    max_steps = 5

    def __init__(self, spoil):
        self.spoil = spoil

    def step(self, key, state, action, params):
        return self.spoil(playout.Step(state + 1, jnp.ones(1)), jnp.where(state == 2, jnp.nan, 1))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda step, x: step._replace(reward=x), "step 3 .* reward is NaN"),
        (lambda step, x: step._replace(observation=[x]), "step 3 .* observation is NaN"),
        (lambda step, x: step._replace(observation=x), r"step 1, observation has shape \(\)"),
        (lambda step, x: step._replace(state=jnp.ones(2)), r"step 1, the state has shape \(2,\)"),
        (lambda step, x: tuple(step), "not a playout.Step"),
        (lambda step, x: step if x > 0 else None, r"TracerBool[\s\S]*if x > 0"),
    ],
)
def test_compiled_faults(spoil, message):
    with pytest.raises(playout.PlayoutError, match=message) as caught:
        train(CompiledSpoiled(spoil))
    assert "test_faults.py:" in str(caught.value)


def test_a_late_fault_leaves_a_whole_checkpoint():
    class Late(Counter):
        taken = 0

        def step(self, action):
            self.taken += 1
            observation, reward, *rest = super().step(action)
            return observation, np.nan if self.taken == 43 else reward, *rest

    with pytest.raises(playout.PlayoutError, match=r"step 3 .* reward[\s\S]*as it was at step 64"):
        train(Late, num_envs=2, rollout_steps=16, out="run")
    assert playout.resume("run", env=Counter, quiet=True).steps == 256
    assert np.isfinite(playout.load("run").value([0, 0]))
