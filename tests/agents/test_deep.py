"""DQN, PQN, A2C, REINFORCE and SAC against known answers."""

import contextlib
import math

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from judge import Batteries, Boiler, Scheduling, Stock, share_of_optimum
from toys import (
    A,
    B,
    CompiledAB,
    CompiledSteeredAB,
    Counter,
    OneStep,
    ReusingAB,
    SteeredAB,
    assert_same_run,
    learn,
)

import playout
from playout.agents import runs
from playout.control.distributions import Gaussian, Squashed
from playout.maths.returns import best_value, lambda_returns
from playout.runs import loop
from playout.runs.config import Setup
from playout.runs.plan import Plan

NOTHING = spaces.Discrete(1)
BOOTSTRAPPERS = {
    "a2c": {"steps": 12_000},
    "reinforce": {"steps": 12_000},
    "pqn": {"steps": 6000, "batch_size": 30},
    "dqn": {"steps": 6000, "n_steps": 3, "target_every": 60, "prioritised": True},
    "sac": {"steps": 6000, "n_steps": 2, "temperature": 0, "tau": 0.1},
}


def ab_values(algorithm, env):
    settings = {"gamma": 0.5, "num_envs": 4, "rollout_steps": 15, **BOOTSTRAPPERS[algorithm]}
    policy = learn(algorithm, env, **settings).policy
    return pytest.approx((policy.value(A), policy.value(B)), abs=0.04)


@pytest.mark.parametrize("algorithm", BOOTSTRAPPERS)
def test_ab_compiled(algorithm):
    assert ab_values(algorithm, CompiledSteeredAB if algorithm == "sac" else CompiledAB) == (1, 2)


@pytest.mark.parametrize("algorithm", BOOTSTRAPPERS)
@pytest.mark.long
def test_ab_on_the_host_in_every_autoreset_mode(algorithm):
    make = SteeredAB if algorithm == "sac" else ReusingAB
    assert ab_values(algorithm, make) == (1, 2)
    for mode in AutoresetMode:
        assert ab_values(algorithm, SyncVectorEnv([make] * 4, autoreset_mode=mode)) == (1, 2), mode


def test_lambda_returns():
    reward, later, no = np.float32([1, 2, 3]), np.float32([2, 6, 10]), np.zeros(3, bool)
    second = np.array([False, True, False])
    assert lambda_returns(reward, later, no, second, 0.5, 0.5).tolist() == [2.75, 5, 8]
    assert lambda_returns(reward, later, second, no, 0.5, 0.5).tolist() == [2, 2, 8]
    assert lambda_returns(reward, later, no, no, 0.5, 1).tolist() == [4, 6, 8]


def test_the_target_takes_the_best_action_that_is_legal_next():
    later = np.float32([5, -2, -3])
    assert 1 + 0.5 * best_value(later, later, np.array([False, True, True])) == 0
    assert 1 + 0.5 * best_value(later, later, np.zeros(3, bool)) == 1
    assert best_value(later, np.float32([0, 0, 1])) == -3  # double Q-learning


def test_a_saturated_tanh_gaussian():
    def log_prob(mean):
        return Squashed(Gaussian(mean, jnp.zeros(1))).log_prob(jnp.float32([10]))

    assert log_prob(jnp.float32([10])) == pytest.approx(17.694767, abs=1e-5)
    assert np.isfinite(jax.grad(log_prob)(jnp.float32([10]))).all()


class Gate(gym.Env):
    """One state, cut off after a step. Action 0 pays 5 and is barred next; action 1 pays 1.

    At gamma 0.5 the values solve Q0 = 5 + Q1 / 2 and Q1 = 1 + Q0 / 2. Ignoring the mask gives 10.
    """

    observation_space, action_space = NOTHING, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.legal = np.ones(2, np.int8)
        return 0, self.info()

    def step(self, action):
        self.legal = np.int8([action, 1])
        return 0, 1.0 if action else 5.0, False, True, self.info()

    def info(self):
        return {"action_mask": self.legal}


class AskedGate(Gate):
    def info(self):
        return {}

    def action_masks(self):
        return self.legal


class CompiledGate(playout.Env):
    observation_space, action_space, max_steps = NOTHING, spaces.Discrete(2), 1

    def reset(self, key, params):
        return playout.Step(0, 0, mask=jnp.ones(2))

    def step(self, key, state, action, params):
        return playout.Step(0, 0, jnp.where(action, 1.0, 5.0), mask=jnp.array([action, 1]))


def gate_values(algorithm, env):
    settings = {"gamma": 0.5, "num_envs": 4, "rollout_steps": 15, "final_epsilon": 0.5}
    more = {"target_every": 60} if algorithm == "dqn" else {"batch_size": 30}
    policy = learn(algorithm, env, 5000, **settings, **more).policy
    return pytest.approx((policy.value(0, [1, 1]), policy.value(0, [0, 1])), abs=0.05)


@pytest.mark.parametrize("algorithm", ["dqn", "pqn"])
def test_a_truncated_episode_bootstraps_through_its_last_mask(algorithm):
    assert gate_values(algorithm, CompiledGate) == (22 / 3, 14 / 3)


@pytest.mark.parametrize("make", [Gate, AskedGate])
def test_the_last_mask_survives_every_autoreset_mode(make):
    assert gate_values("pqn", make) == (22 / 3, 14 / 3)
    for mode in AutoresetMode:
        vector = SyncVectorEnv([make] * 4, autoreset_mode=mode)
        assert gate_values("pqn", vector) == (22 / 3, 14 / 3), mode


class BlankedGate(Gate):
    def step(self, action):
        return *super().step(action)[:-1], {"action_mask": [0, 0]}


class ExhaustedGate(AskedGate):
    def step(self, action):
        result = super().step(action)
        del self.legal
        return result


@pytest.mark.parametrize("make", [BlankedGate, ExhaustedGate])
def test_a_time_limit_is_no_ending_even_without_a_last_mask(make):
    assert gate_values("pqn", make) == (10, 6)


def test_a_gradient_that_is_not_finite_is_never_saved():
    def rooted(example, key):
        return jax.tree_util.Partial(lambda w, x: jnp.sqrt(w * 0) + x, jnp.ones(2))

    with pytest.raises(playout.PlayoutError, match="diverged: gradient_norm") as refusal:
        learn("a2c", Counter, 1000, network=rooted)
    assert "saved" not in str(refusal.value)


@pytest.mark.parametrize("algorithm", ["a2c", "reinforce", "dqn", "pqn"])
def test_masks_hold_for_each_choice(algorithm):
    def pay(o, a):
        assert a[1] - 5 != o
        return a.sum()

    def mask(o):
        return np.ones(2, np.int8), np.int8(np.arange(3) != o)

    env = OneStep(spaces.Discrete(3), spaces.MultiDiscrete([2, 3], start=[0, 5]), pay, mask)
    policy = learn(algorithm, env, 12_000, num_envs=16, rollout_steps=8).policy
    assert [policy.act(o, mask(o)).tolist() for o in range(3)] == [[1, 7], [1, 7], [1, 6]]
    assert policy.value(2, mask(2)) == pytest.approx(7, abs=0.1)
    np.testing.assert_allclose(policy.probabilities(2, mask(2)), [0, 1, 0, 1, 0], atol=0.08)


@pytest.mark.parametrize("algorithm", ["dqn", "pqn"])
def test_units_do_not_matter(algorithm):
    for unit in (1e-6, 1e6):

        def pay(o, a, unit=unit):
            return unit * (50 + (a == (o[0] > 101 * unit)))

        env = OneStep(spaces.Box(100 * unit, 102 * unit, (1,)), spaces.Discrete(2), pay)
        policy = learn(algorithm, env, 12_000, num_envs=16, rollout_steps=16).policy
        assert [policy.act([x * unit]) for x in (100.5, 101.5)] == [0, 1]
        assert policy.value([100.5 * unit]) == pytest.approx(51 * unit, rel=4e-3)


def test_sac_in_a_lopsided_box_and_any_units():
    box = spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
    for unit in (1e-5, 1e5):
        env = OneStep(
            NOTHING, box, lambda o, a, u=unit: -u * np.square((a - [5, -0.8]) * [1, 4]).sum()
        )
        run = learn("sac", env, 12_000, hidden=(64, 64), learning_rate=3e-3)
        np.testing.assert_allclose(run.policy.act(0), [5, -0.8], atol=0.08)
        assert run.metrics[-1]["entropy"] == pytest.approx(-2, abs=0.3)  # as tuned


def test_a_rare_large_loss_is_weighed_in_full():
    rng = np.random.default_rng(0)
    env = OneStep(NOTHING, spaces.Discrete(2), lambda o, a: a * (1 - 40 * (rng.random() < 0.05)))
    assert learn("dqn", env, 12_000, learning_rate=1e-3, workers=0).policy.act(0) == 0


def test_reinforce_without_a_baseline():
    env = OneStep(spaces.Discrete(2), spaces.Discrete(2), lambda o, a: 1 + (a == o))
    policy = learn("reinforce", env, 20_000, baseline=False, rollout_steps=16).policy
    assert min(policy.probabilities(0)[0], policy.probabilities(1)[1]) > 0.95
    with pytest.raises(playout.PlayoutError, match="learned no values"):
        policy.value(0)


@pytest.mark.parametrize(
    ("algorithm", "actions", "settings", "message"),
    [
        ("dqn", spaces.Box(0, 1, (1,)), {}, "dqn needs discrete actions.*Use sac or ppo"),
        ("pqn", spaces.MultiBinary(13), {}, "more than 4,096. Use ppo"),
        ("sac", spaces.Discrete(2), {}, "needs continuous actions.*Use dqn or ppo"),
        ("sac", spaces.Box(-np.inf, np.inf, (1,)), {}, "both bounds.*use ppo"),
        ("dqn", spaces.Discrete(2), {"recurrent": True}, "Give it frame_stack, or use ppo"),
        ("ppo", spaces.Discrete(2), {"kl_weight": 1}, "near the run in `init`"),
        ("dqn", spaces.Discrete(2), {"train_every": 1e-4}, "Raise train_every"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(algorithm, actions, settings, message, tmp_path):
    with pytest.raises(playout.PlayoutError, match=message):
        learn(algorithm, OneStep(NOTHING, actions, None), 1000, out="run", **settings)
    assert not (tmp_path / "run").exists()


@contextlib.contextmanager
def stopping_at(step):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "MAX_ROUNDS", 3)
        patch.setattr(loop._Loop, "stop", lambda self: self.at.step >= step)
        yield


REPLAY = {"buffer_size": 600, "num_envs": 4, "n_steps": 3, "learning_starts": 150}


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("dqn", "CartPole-v1", {**REPLAY, "prioritised": True, "frame_stack": 3, "seeds": 2}),
        ("sac", "Pendulum-v1", {**REPLAY, "hidden": (256, 256), "train_every": 32}),
        ("pqn", "CartPole-v1", {"num_envs": 4, "rollout_steps": 16, "recurrent": True}),
        ("a2c", "Pendulum-v1", {"num_envs": 4}),
        ("reinforce", "CartPole-v1", {"num_envs": 4, "rollout_steps": 16}),
        ("dagger", "CartPole-v1", {"expert": lambda o: int(o[2] > 0), "labels": 64, "updates": 4}),
    ],
)
def test_resuming_gives_the_unbroken_run(algorithm, env, settings):
    unbroken = learn(algorithm, env, 1280, preset=False, **settings)
    with stopping_at(64):  # before learning starts, with the ring nearly empty
        run = learn(algorithm, env, 1280, preset=False, **settings)
    with stopping_at(900):  # and once it has come round
        assert playout.resume(run, expert=settings.get("expert"), quiet=True).steps < 1280
    assert_same_run(playout.resume(run, expert=settings.get("expert"), quiet=True), unbroken)


def test_the_target_is_copied_every_10_steps_while_training_every_4():
    settings = {"num_envs": 1, "rollout_steps": 4, "train_every": 4, "target_every": 10}
    settings |= {"learning_starts": 0, "scale_rewards": False, "hidden": (4,)}
    online, target, saved = {}, {}, None
    for steps in (range(0, 24, 4), range(24, 48, 4)):  # the second sitting resumes
        with runs.new_job("dqn", "CartPole-v1", Setup(), Plan(steps=48), settings) as (job, _):
            job.restore(steps[0], saved)
            for step in steps:
                job.advance(step, [0.0], lambda: False)
                saved = {name: array.copy() for name, array in job.save().items()}
                online[step + 4] = saved["agent.weights.networks.critics.0.1.bias"].tobytes()
                target[step + 4] = saved["agent.own.target.critics.0.1.bias"].tobytes()
    trained_at = {weights: step for step, weights in online.items()}
    # The copies at 10, 20, 30 and 40 hold what the updates at 8, 20, 28 and 40 left.
    held = [trained_at[target[step]] for step in range(12, 52, 4)]
    assert held == [8, 8, 8, 20, 20, 28, 28, 28, 40, 40]


@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_more_gradient_steps_make_no_larger_program_and_later_rounds_compile_nothing(
    algorithm, caplog
):
    def program(updates):
        settings = {"num_envs": 10, "rollout_steps": 100, "train_every": 1000 / updates}
        settings |= {"hidden": (4,), "batch_size": 4}
        env = CompiledSteeredAB if algorithm == "sac" else CompiledAB
        return runs.new_job(algorithm, env, Setup(), Plan(steps=10**6), settings)

    def lines(job):
        collector, keys = job.collector, np.zeros((1, 8, 2), np.uint32)
        ring = job._replay_from(job.replay, None)
        arguments = ring, job.state, collector.carry, keys, np.zeros(8, "f"), np.int32(1)
        return collector._train.lower(*arguments).as_text().count("\n")

    with program(10) as (few, _), program(1000) as (many, _):
        assert lines(many) == pytest.approx(lines(few), rel=0.03)
        few.restore(0, None)
        with jax.log_compiles():
            for step in range(0, 4000, 1000):
                few.advance(step, [0.0], lambda: False)
    assert not [record for record in caplog.records if record.message.startswith("Compiling")]


def test_a_flaw_leaves_replay_as_it_was():
    class Rotting(playout.Env):
        observation_space, action_space, max_steps = Counter.observation_space, NOTHING, 200

        def __init__(self, at=math.inf):
            self.at = at

        def reset(self, key, params):
            return playout.Step(0, jnp.zeros(2))

        def step(self, key, time, action, params):
            value = jnp.where(time >= self.at, jnp.nan, 1.0)
            return playout.Step(time + 1, jnp.full(2, value), value)

    settings = {"num_envs": 2, "rollout_steps": 8, "buffer_size": 64, "learning_starts": 0}
    with pytest.raises(playout.PlayoutError, match="At step 151 of an episode"):
        learn("dqn", Rotting(150), 4000, out="run", gamma=0.5, target_every=32, **settings)
    mended = playout.resume("run", env=Rotting(), quiet=True)
    assert mended.policy.value([1, 1]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("algorithm", "make", "steps"),
    [
        ("dqn", Batteries, 150_000),
        ("pqn", Scheduling, 300_000),
        ("a2c", Boiler, 300_000),
        ("reinforce", Stock, 300_000),
        ("sac", Boiler, 40_000),
    ],
)
@pytest.mark.optimised
def test_93_percent_of_the_optimum_with_no_settings(algorithm, make, steps):
    run = playout.train(algorithm, make, steps=steps, quiet=True)  # a part of the default
    assert 0.93 <= share_of_optimum(make, run, 8000 if make is Scheduling else 400)[0] <= 1.03


@pytest.mark.parametrize(
    ("algorithm", "env", "score"),
    [("dqn", "MountainCar-v0", -110), ("sac", "MountainCarContinuous-v0", 90)],
)
@pytest.mark.long
def test_a_score_reached_on_the_twin_holds_on_gymnasium(algorithm, env, score):
    run = playout.train(algorithm, env, until=score, quiet=True)
    assert run.reached
    assert playout.evaluate(run).mean >= score


def test_checks_for_until_leave_the_training_episodes_whole():
    run = learn("dqn", lambda: Counter(300), 3000, num_envs=4, until=1e9)
    assert sum(row["episodes"] for row in run.metrics) == 8
