import gymnasium as gym
import numpy as np
import pytest
from plants import CompiledEcho, CompiledGuess, Echo, Guess, copies, echoes
from toys import OneStep, assert_same_run, cli_json, train

import playout
from playout.errors import PlayoutError

both = pytest.mark.parametrize("env", [Echo, CompiledEcho])
guessing = pytest.mark.parametrize("env", [Guess, CompiledGuess])


@both
@pytest.mark.parametrize(
    "ranges", [["mass=1:3"], {"mass": ("50%", "150%")}, {"mass": np.array([1, 3])}]
)
def test_a_parameter_is_drawn_for_each_copy_and_episode(env, ranges):
    mass = echoes(env, [0] * 9, randomise=ranges)[..., 0]
    assert (mass[:8] == mass[0]).all() and abs(np.corrcoef(mass[7], mass[8])[0, 1]) < 0.15
    assert np.quantile(mass[0], [0, 0.5, 1]) == pytest.approx([1, 2, 3], abs=0.15)


@both
def test_an_action_comes_late_and_never_from_the_last_episode(env):
    got = echoes(env, range(1, 11), randomise="action_delay=0:2")[..., 1].round()
    first, counts = np.unique(got[:4].T, axis=0, return_counts=True)
    assert first.tolist() == [[1, 1, 1, 2], [1, 1, 2, 3], [1, 2, 3, 4]]
    assert counts == pytest.approx([133] * 3, abs=40) and (got[8] == 9).all()


@both
def test_noise_is_in_the_sensor_and_pushes_in_the_plant(env):
    seen = echoes(env, [0] * 8, randomise="sensor_noise=0.1")
    assert seen.mean(axis=(0, 1)) == pytest.approx([2, 0, 0], abs=0.01)
    assert seen[-1].std(axis=0) == pytest.approx([0.1] * 3, abs=0.015)
    kicks = np.diff(echoes(env, [0] * 8, randomise=["push=3", "push_every=4"])[..., 2], axis=0)
    assert [(kicks != 0).mean(), kicks[kicks != 0].std()] == pytest.approx([0.25, 3], rel=0.12)


@guessing
def test_only_an_informed_critic_explains_a_hidden_prize(env):
    runs = [
        train(
            env,
            20_000,
            randomise="prize=0:100",
            informed_critic=flag,
            learning_rate=0.01,
            num_envs=32,
            rollout_steps=16,
        )
        for flag in (True, False)
    ]
    assert [run.metrics[-1]["explained_variance"] for run in runs] == pytest.approx(
        [1, 0], abs=0.05
    )
    assert runs[0].policy.value([0]) == pytest.approx(50, abs=5)


@guessing
def test_a_sweep_shows_where_it_breaks(env):
    run = train(
        env, 20_000, randomise="aim=-1:1", learning_rate=0.01, num_envs=32, rollout_steps=16
    )
    points = playout.evaluate(run, episodes=30, sweep=()).sweep["aim"]
    assert [p.value for p in points] == [-5, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 5]
    assert [p.trained for p in points] == [abs(p.value) <= 1 for p in points]
    assert not any(p.breaks for p in points if p.trained)
    assert all(p.breaks for p in points if abs(p.value) > 2.5)  # which no action reaches
    assert playout.evaluate(run, randomise="aim=4").mean <= -4
    assert playout.evaluate(run, randomise=()).mean == pytest.approx(0, abs=0.02)


@pytest.mark.long
def test_from_the_command_line_on_a_twin():
    words = (
        "train",
        "ppo",
        "CartPole-v1",
        "--randomise",
        "half_length=0.3:0.8",
        "action_delay=0:1",
        "push=0:0.2",
    )
    cli_json(*words, "--steps", 8192, "--out", "a")
    score = cli_json("eval", "a", "--episodes", 16, "--sweep", "gravity=10:1000")
    assert score["sweep"]["gravity"][-1]["breaks"] and not score["sweep"]["gravity"][0]["breaks"]
    with pytest.raises(PlayoutError, match="Did you mean gravity"):
        playout.evaluate("a", episodes=16, sweep="gravty")


def test_a_sweep_follows_the_policy_that_was_predicted():
    env = OneStep(gym.spaces.Discrete(1), gym.spaces.Discrete(2), lambda o, a: a)
    env.unused = 1.0
    run = playout.train("td", env, steps=100, quiet=True)
    points = playout.evaluate(run, env, episodes=200, sweep="unused=1").sweep["unused"]
    assert points[0].mean == pytest.approx(0.5, abs=0.15)


def test_workers_draw_the_same_worlds_and_an_instance_gets_its_own_back():
    env = Guess()
    runs = [train(env, randomise="aim=1:2", num_envs=4, workers=workers) for workers in (0, 1)]
    assert_same_run(*runs)
    assert env.aim == 0


def test_gymnasiums_cartpole_feels_its_parameters():
    def spin(**settings):
        envs = copies(gym.make("CartPole-v1"), 1, **settings)
        envs.reset(0)
        return envs.step(np.ones((1, 1), "f"))["successor"]["part0"][0, 1]

    assert spin(randomise="masscart=1000") == pytest.approx(spin(randomise="force_mag=0"), abs=1e-3)


@pytest.mark.parametrize(
    ("env", "ranges", "message"),
    [
        (Echo, "mas=1:2", "Did you mean mass"),
        (Echo, "mass=2:1", "lower end first"),
        (Echo, "mass=1:50%", "Give a range as"),
        (Echo, "mass", "Give a range as"),
        (Echo, "action_delay=0.5", "whole steps"),
        (Echo, "sensor_noise=-1", "from 0 up"),
        (Echo, "action_space=1", "not a number"),
        (Guess, "push=1", "needs a method push"),
        (CompiledEcho, "unread=1:2", "never reads unread"),
        ("Taxi-v4", "sensor_noise=1", "real numbers"),
        ("Taxi-v4", "action_delay=1", "masks"),
        (lambda: gym.vector.SyncVectorEnv([Echo]), "mass=1", "vector environment"),
        (Echo, "pushed=1", "sets pushed itself"),
    ],
)
def test_a_range_that_would_do_nothing_is_refused(env, ranges, message):
    with pytest.raises(PlayoutError, match=message):
        train(env, randomise=ranges)
