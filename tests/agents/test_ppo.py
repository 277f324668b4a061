"""PPO against known answers."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from judge import EXAMPLES, share_of_optimum
from thermostat import Room
from toys import Counter, OneStep, train

import playout
from playout import agents
from playout.runs.settings import build

NOTHING = spaces.Discrete(1)


def solved(observation_space, action_space, pay, mask=None, steps=12_000):
    env = OneStep(observation_space, action_space, pay, mask)
    return train(env, steps, rollout_steps=16, learning_rate=0.01).policy


def test_discrete_spaces_with_a_start():
    policy = solved(
        spaces.Discrete(3, start=-1), spaces.Discrete(3, start=5), lambda o, a: a == 6 + o
    )
    assert [policy.act(o) for o in (-1, 0, 1)] == [5, 6, 7]
    assert policy.value(-1) == pytest.approx(1, abs=0.05)


def test_a_lopsided_box():
    box = spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
    policy = solved(NOTHING, box, lambda o, a: -np.square((a - [5, -0.8]) * [1, 4]).sum())
    np.testing.assert_allclose(policy.act(0), [5, -0.8], atol=0.08)


@pytest.mark.parametrize(("low", "best"), [(-np.inf, 3), (0, 500)])
def test_an_unbounded_box(low, best):
    box = spaces.Box(low, np.inf, (1,))
    policy = solved(NOTHING, box, lambda o, a: -((a[0] - best) ** 2), steps=25_000)
    assert policy.act(0)[0] == pytest.approx(best, rel=0.03)


def test_nested_observations_and_mixed_actions():
    seen = spaces.Dict(
        flags=spaces.MultiBinary(2),
        pair=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(990, 1010, ())]),
    )
    done = spaces.Dict(
        level=spaces.Box(990, 1010, (1,)),
        dials=spaces.MultiDiscrete([2, 3]),
        on=spaces.MultiBinary(2),
    )

    def pay(o, a):
        right = (a["on"] == o["flags"]).sum() + (a["dials"] == o["pair"][0]).sum()
        return right - abs(a["level"][0] - o["pair"][1]) / 5

    assert (
        playout.evaluate(solved(seen, done, pay, steps=25_000), OneStep(seen, done, pay)).mean > 3.8
    )


def test_masks_hold_for_each_choice():
    def pay(o, a):
        assert a[1] != o
        return a.sum()

    def mask(o):
        return np.ones(2, np.int8), np.int8(np.arange(3) != o)

    policy = solved(spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), pay, mask)
    assert [policy.act(o, mask(o)).tolist() for o in range(3)] == [[1, 2], [1, 2], [1, 1]]


def test_masks_in_a_compiled_environment():
    class Forbidden(playout.Env):
        observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

        def reset(self, key, params):
            barred = jax.random.randint(key, (), 0, 3)
            return playout.Step(barred, barred, mask=jnp.arange(3) != barred)

        def step(self, key, barred, action, params):
            reward = jnp.where(action == barred, jnp.nan, action)
            return playout.Step(barred, barred, reward, True, mask=jnp.zeros(3))

    run = train(Forbidden, 20_000, learning_rate=0.01)
    assert playout.evaluate(run.policy, Forbidden, 3000).mean == pytest.approx(5 / 3, abs=0.03)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    seen = spaces.Box(100 * unit, 102 * unit, (1,))
    policy = solved(seen, spaces.Discrete(2), lambda o, a: unit * (50 + (a == (o[0] > 101 * unit))))
    assert [policy.act([x * unit]) for x in (100.5, 101.5)] == [0, 1]
    assert policy.value([100.5 * unit]) == pytest.approx(51 * unit, rel=2e-3)


def test_a_minibatch_of_one():
    run = train(Counter, 20, num_envs=1, rollout_steps=1, batch_size=1)
    assert np.isfinite(run.policy.value([0, 0]))


@pytest.mark.parametrize("make", EXAMPLES)
@pytest.mark.optimised
def test_users_environments_reach_95_percent_of_the_optimum_with_no_settings(make):
    run = playout.train("ppo", make, steps=300_000, quiet=True)  # under a third of the default
    episodes = 15_000 if make.__name__ == "Scheduling" else 1000
    assert 0.95 <= share_of_optimum(make, run, episodes)[0] <= 1.02


@pytest.mark.optimised
def test_the_jax_example_holds_its_temperature():
    policy = playout.train("ppo", Room, steps=300_000, quiet=True).policy
    assert policy.act([21.0])[0] == pytest.approx(1600, abs=100)  # what the room loses


@pytest.mark.parametrize(
    ("env", "score"),
    [
        ("CartPole-v1", 475),
        ("Acrobot-v1", -100),
        ("Pendulum-v1", -200),
        ("MountainCar-v0", -110),
        ("MountainCarContinuous-v0", 90),
    ],
)
@pytest.mark.long
def test_a_score_reached_on_the_twin_holds_on_gymnasium(env, score):
    run = playout.train("ppo", env, until=score, quiet=True)
    assert run.reached
    assert playout.evaluate(run).mean >= score


def test_presets_are_valid_and_yield_to_the_user():
    for name in agents.DEEP:
        for preset in agents.presets(name).values():
            build(agents.settings_class(name), {k: v for k, v in preset.items() if k != "steps"})

    def rate(**settings):
        run = train("CartPole-v1", **settings)
        return json.loads(Path(run, "config.json").read_text())["settings"]["learning_rate"]

    assert rate() == agents.presets("ppo")["CartPole-v1"]["learning_rate"] != 1e-3
    assert (rate(learning_rate=0.5), rate(preset=False)) == (0.5, 1e-3)


def test_seeds_train_together_but_apart():
    together = train("CartPole-v1", 4096, seed=5, seeds=4, batch_size=64, preset=False)
    alone = train("CartPole-v1", 4096, seed=7, batch_size=64, preset=False).policy
    values = [playout.load(together, seed=seed).value(np.zeros(4)) for seed in (5, 6, 7, 8)]
    assert len(set(values)) == 4
    assert values[2] == pytest.approx(alone.value(np.zeros(4)), rel=1e-3)
    score = playout.evaluate(together, episodes=5)
    assert score.high - score.mean == pytest.approx(3.182446 * np.std(score.seeds, ddof=1) / 2)


def test_seeds_on_the_host_each_learn():
    env = OneStep(spaces.Discrete(2), spaces.Discrete(2), lambda o, a: a == o)
    run = train(env, 4000, seeds=3, rollout_steps=16, learning_rate=0.01)
    assert run.score.seeds == (1, 1, 1)


def test_nothing_compiles_after_the_first_round_and_size_ignores_epochs(caplog):
    def compiled(steps, epochs):
        caplog.clear()
        with jax.log_compiles():
            train("CartPole-v1", steps, epochs=epochs, num_envs=4, rollout_steps=16)
        return sum(record.message.startswith("Compiling") for record in caplog.records)

    assert 0 < compiled(64 * 200, 100) <= compiled(64, 1)
