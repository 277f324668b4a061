"""Small environments with known answers, and helpers for running the command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from safetensors.numpy import load_file

import playout

A, B = np.array([0], np.float32), np.array([1], np.float32)


class AB(gym.Env):
    """A -> B pays 0, B -> B pays 1, truncated after 2 steps. At gamma 0.5, V(A) = 1, V(B) = 2."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(0), {}

    def step(self, action):
        self.time += 1
        return self.show(1), float(self.time > 1), False, self.time == 2, {}

    def show(self, state):
        return np.array([state], np.float32)


class ReusingAB(AB):
    def __init__(self):
        self.array = np.zeros(1, np.float32)

    def show(self, state):
        self.array[0] = state
        return self.array


class CompiledAB(playout.Env):
    observation_space, action_space, max_steps = AB.observation_space, AB.action_space, 2

    def reset(self, key, params):
        return playout.Step(0, jnp.zeros(1))

    def step(self, key, state, action, params):
        return playout.Step(1.0, jnp.ones(1), reward=state)


class SteeredAB(ReusingAB):
    action_space = spaces.Box(-1, 1, (1,))


class CompiledSteeredAB(CompiledAB):
    action_space = SteeredAB.action_space


class Cue(playout.Env):
    """Shows 1 or -1, then nothing. Naming it `delay` steps later pays 1, so guessing pays 0.5."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, delay=3):
        self.delay = delay

    def reset(self, key, params):
        cue = jax.random.bernoulli(key)
        return playout.Step((cue, 0), jnp.where(cue, 1.0, -1.0)[None])

    def step(self, key, state, action, params):
        cue, time = state
        ends = time == self.delay
        return playout.Step((cue, time + 1), jnp.zeros(1), ends & (action == cue), ends)


class HostCue(gym.Env):
    observation_space, action_space = Cue.observation_space, Cue.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        self.delay = self.np_random.integers(2, 4)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        ends, self.time = self.time == self.delay, self.time + 1
        return np.zeros(1, np.float32), float(ends and action == self.cue), ends, False, {}


class OneStep(gym.Env):
    """Shows a random observation, and pays `pay(observation, action)` once."""

    def __init__(self, observation_space, action_space, pay, mask=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.pay, self.mask = pay, mask

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {} if self.mask is None else {"action_mask": self.mask(self.shown)}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.shown, float(self.pay(self.shown, action)), True, False, {}


class Counter(gym.Env):
    """Counts to `length`, paying 1 a step. Subclasses spoil one step's result."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(2, self.time, np.float32), 1.0, self.time == self.length, False, {}


SMALL = {"hidden": (16,), "epochs": 4, "quiet": True}


def train(env, steps=256, **settings):
    return playout.train("ppo", env, steps=steps, **{**SMALL, **settings})


def learn(algorithm, env, steps, **settings):
    small = {"hidden": (32,), "learning_rate": 0.01, "quiet": True}
    return playout.train(algorithm, env, steps=steps, **{**small, **settings})


def command(*words):
    return [sys.executable, "-m", "playout", *map(str, words)]


def cli(*words, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=300, **options)


def cli_json(*words):
    done = cli(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.005)


def logged_rows(run):
    log = Path(run, "metrics.jsonl")
    return log.read_bytes().count(b"\n") if log.exists() else 0


def assert_same_run(one, other):
    """Bit for bit: every saved array, and the log."""
    ours, theirs = (load_file(Path(run, "checkpoint.safetensors")) for run in (one, other))
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []
    assert Path(one, "metrics.jsonl").read_text() == Path(other, "metrics.jsonl").read_text()


def random_mdp(seed, states=6, actions=3):
    """Dense chances (S, A, S), with many zeros, and rewards (S, A)."""
    rng = np.random.default_rng(seed)
    chances = rng.random((states, actions, states)) ** 2
    chances *= chances >= np.median(chances, axis=2, keepdims=True)
    return chances / chances.sum(axis=2, keepdims=True), rng.normal(size=(states, actions))
