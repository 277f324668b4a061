import functools
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toys import cli, cli_json

import playout
from playout.checking import probe


class Walk(gym.Env):
    """Sound. Each class below has one fault."""

    observation_space, action_space = Box(-50, 50, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.draw(), 0
        return self.show(), self.info()

    def step(self, action):
        self.place, self.time = self.place + 2 * action - 1 + self.draw() / 10, self.time + 1
        return self.show(), self.reward(), *self.ends(), self.info()

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def show(self):
        return np.clip([self.place], -50, 50).astype("f")

    def reward(self):
        return self.place

    def ends(self):
        return False, self.time == 25

    def info(self):
        return {}


def faulty(**methods):
    return type("Faulty", (Walk,), methods)


def reused(self):
    array = vars(self).setdefault("array", np.zeros(1, "f"))
    array[0] = self.place
    return array


def carrying_over(self):
    self.draws = getattr(self, "draws", 0) + 1
    return self.np_random.uniform(-1, 1) + 1e-6 * self.draws


def seeding_the_world(self, *, seed=None, options=None):
    np.random.seed(seed)
    return Walk.reset(self, seed=seed)


FAULTS = {
    "bounds": ("spaces", "outside its space", dict(observation_space=Box(-1, 1, (1,)))),
    "nan": (
        "spaces",
        "NaN",
        dict(show=lambda s: np.array([np.nan if s.time > 3 else s.place], "f")),
    ),
    "shape": ("spaces", "has shape", dict(show=lambda s: np.zeros(1 + (s.time > 0), "f"))),
    "float64": ("dtypes", "is float64", dict(show=lambda s: np.array([s.place]))),
    "global chance": ("seeding", "two different", dict(draw=lambda s: np.random.uniform(-1, 1))),
    "left over": ("seeding", "does not repeat", dict(draw=carrying_over)),
    "shared": ("seeding", "share", dict(reset=seeding_the_world, draw=lambda s: np.random.rand())),
    "one seed": (
        "seeding",
        "always seeds with 42",
        dict(reset=lambda s, seed: Walk.reset(s, seed=42)),
    ),
    "ragged": ("interface", "reward is [1, [2]]", dict(reward=lambda s: [1, [2]])),
    "no info": ("interface", "info is 7", dict(info=lambda s: 7 if s.time else {})),
    "reused": ("reused arrays", "overwrote", dict(show=reused)),
    "endless": ("endings", "No episode ended", dict(ends=lambda s: (False, False))),
    "time as terminal": ("endings", "clock", dict(ends=lambda s: (s.time == 25, False))),
    "flat": ("rewards", "were 0", dict(reward=lambda s: 0.0)),
    "blind": ("observations", "never changed", dict(show=lambda s: np.zeros(1, "f"))),
    "nan reward": ("interface", "reward is nan", dict(reward=lambda s: float("nan"))),
    "four values": ("interface", "five values", dict(step=lambda s, a: (s.show(), 0, False, {}))),
    "raises": ("interface", "ZeroDivisionError", dict(reward=lambda s: 1 / (s.time - 7))),
    "long mask": ("masks", "shape", dict(info=lambda s: {"action_mask": [1, 1, 1]})),
    "no way on": ("masks", "no legal", dict(info=lambda s: {"action_mask": [s.time < 5, 0]})),
    "late mask": (
        "masks",
        "reset gave none",
        dict(info=lambda s: (s.time and {"action_mask": [1, 1]}) or {}),
    ),
    "logits": ("masks", "all but 0", dict(info=lambda s: {"action_mask": [0, -np.inf]})),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_alone_and_with_a_fix(fault):
    kind, words, methods = FAULTS[fault]
    (found,) = playout.check(faulty(**methods))["findings"]
    assert found["kind"] == kind
    assert words in found["message"]
    assert found["evidence"]["fix"] in found["message"]


def test_slow_steps_are_found_quickly_and_call_for_replay(monkeypatch):
    monkeypatch.setattr(probe, "SECONDS", 0.3)
    found = playout.check(faulty(reward=lambda s: time.sleep(0.01) or s.place))
    assert [one["kind"] for one in found["findings"]] == ["speed"]
    assert (found["algorithm"], found["steps"] < 40) == ("dqn", True)


@pytest.mark.parametrize(
    ("env", "algorithm"),
    [
        (Walk, "ppo"),
        (Walk(), "ppo"),
        (functools.partial(next, (Walk() for _ in "12")), "ppo"),  # a licence for a few
        ("CartPole-v1", "ppo"),
        ("Pendulum-v1", "ppo"),
        ("BoatRace", "ppo"),
        ("Taxi-v4", "q-learning"),
        ("Blackjack-v1", "q-learning"),
        ("cliff", "q-learning"),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), "ppo"),
    ],
)
def test_a_sound_environment_raises_no_alarm(env, algorithm):
    found = playout.check(env)
    assert (found["findings"], found["algorithm"]) == ([], algorithm)


def test_the_command_exits_1_with_findings():
    assert cli_json("check", "FrozenLake-v1")["algorithm"] == "q-learning"
    done = cli("check", "MountainCar-v0")
    assert (done.returncode, "Fix:" in done.stdout) == (1, True)
