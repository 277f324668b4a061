"""Tabular learners, judged by the exact solvers."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import AB, CompiledAB, OneStep, assert_same_run, random_mdp

import playout
from playout import MDP, agents
from playout.agents.tabular import jobs
from playout.agents.tabular.learners import Learners
from playout.agents.tabular.settings import QLearning
from playout.runs.job import Stopped

EXAMPLES = Path(__file__).parents[2] / "examples"
PREDICTORS = ("td", "n-step-td", "td-lambda")
every_learner = pytest.mark.parametrize("algorithm", agents.TABULAR)


def train(algorithm, env, steps=None, **options):
    return playout.train(algorithm, env, steps=steps, quiet=True, **options)


class DiscreteAB(AB):
    observation_space = gym.spaces.Discrete(2)

    def show(self, state):
        return state


class ReusingAB(AB):
    observation_space = gym.spaces.MultiDiscrete([2])

    def show(self, state):
        self.__dict__.setdefault("array", np.zeros(1, int))[0] = state
        return self.array


class JaxAB(CompiledAB):
    observation_space = gym.spaces.Discrete(2)

    def reset(self, key, params):
        return playout.Step(0, 0)

    def step(self, key, state, action, params):
        return playout.Step(1, 1, reward=state)


def ab_in_every_form():
    columns = [[0, 1], [0, 0], [1, 1], [1, 1], [0, 1], [False, False]]
    yield MDP.from_outcomes(range(2), range(1), columns, start=0, max_steps=2)
    yield from (DiscreteAB, ReusingAB)
    for mode in AutoresetMode:
        yield from (
            SyncVectorEnv([env] * 2, autoreset_mode=mode) for env in (DiscreteAB, ReusingAB)
        )


@every_learner
def test_ab(algorithm):
    for env in [*ab_in_every_form(), *[JaxAB] * (algorithm == "sarsa")]:
        policy = train(algorithm, env, 400, gamma=0.5, learning_rate=0.5).policy
        seen = [np.full(policy.observation_space.shape, state) for state in (0, 1)]
        assert list(map(policy.value, seen)) == pytest.approx([1, 2], abs=0.01), env


@every_learner
@settings(derandomize=True, max_examples=4, deadline=None)
@given(seed=st.integers(0, 10**6))
def test_learners_converge_to_the_solvers_answer(algorithm, seed):
    mdp = MDP.from_arrays(*random_mdp(seed))
    policy = train(algorithm, mdp, 400_000, gamma=0.8, seed=seed).policy
    truth = playout.solve(mdp, 0.8, policy="random" if algorithm in PREDICTORS else None).values
    np.testing.assert_allclose([policy.value(state) for state in range(6)], truth, atol=0.15)
    if algorithm not in PREDICTORS:
        followed = playout.solve(mdp, 0.8, policy=[policy.act(state) for state in range(6)]).values
        np.testing.assert_allclose(followed, truth, atol=0.1)


@pytest.mark.parametrize("algorithm", [name for name in agents.TABULAR if name not in PREDICTORS])
@pytest.mark.parametrize(
    ("env", "random"), [("FrozenLake-v1", 0.012), ("Taxi-v4", -100), ("CliffWalking-v1", -100)]
)
def test_the_defaults_come_close_to_the_optimum(algorithm, env, random):
    exact = playout.evaluate(train(algorithm, env), episodes=2).exact
    assert exact.gap <= 0.05 * (exact.optimum - random)


@every_learner
def test_resuming_is_bit_for_bit(algorithm, monkeypatch):
    unbroken, advance = train(algorithm, "FrozenLake-v1", 100, seeds=2), jobs.CompiledJob.advance

    def until_50(self, step, progress, stop):
        if step == 50:
            raise Stopped
        return advance(self, step, progress[:1], stop)

    with monkeypatch.context() as patched:
        patched.setattr(jobs.CompiledJob, "advance", until_50)
        broken = train(algorithm, "FrozenLake-v1", 100, seeds=2)
    assert broken.steps == 50
    assert_same_run(playout.resume(broken, quiet=True), unbroken)


def test_equal_actions_are_chosen_equally():
    mdp = MDP.from_arrays(np.ones((1, 2, 1)), np.zeros((1, 2)))
    learners = Learners(QLearning(epsilon=0), mdp.legal, [0])
    learners.run(mdp.sampler, [0], 1000)
    assert learners.tables.visits[0, 0, 0] == pytest.approx(500, abs=64)


def test_double_q_learning_is_not_fooled_by_noise():
    # From 0, leave for nothing, or go to 1, where ten gambles each lose 0.1 on average.
    rows = [(0, 0, 2, 1, 0, True), (0, 1, 1, 1, 0, False)]
    rows += [(1, action, 2, 0.5, reward, True) for action in range(10) for reward in (-1.1, 0.9)]
    mdp = MDP.from_outcomes(range(3), range(10), list(zip(*rows, strict=True)), start=0)
    options = {"seeds": 300, "gamma": 1, "learning_rate": 0.1, "epsilon": 0.1}
    single, double = (
        playout.evaluate(train(name, mdp, 100, **options), mdp, 1).exact.gap
        for name in ("q-learning", "double-q-learning")
    )
    assert double < single / 3


class Shortcut(gym.Env):
    """A walk of 8 steps to the goal. Jumping from the start does nothing, until one day."""

    observation_space, action_space, time = gym.spaces.Discrete(9), gym.spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, jump):
        self.time += 1
        self.place = 7 if jump and self.place == 0 and self.time > 2000 else self.place + 1 - jump
        return self.place, float(self.place == 8), self.place == 8, False, {}


def test_only_dyna_q_plus_notices_a_new_shortcut():
    options = {"num_envs": 1, "epsilon": 0, "gamma": 0.9}
    plain, plus = (
        train(name, Shortcut, 50_000, **options).policy for name in ("dyna-q", "dyna-q-plus")
    )
    assert (plain.act(0), plus.act(0)) == (0, 1)


@pytest.mark.long
def test_blackjacks_tuples_on_the_host():
    policy = train("monte-carlo", "Blackjack-v1", 250_000, gamma=1).policy
    assert [policy.act(hand) for hand in [(20, 10, 0), (9, 5, 0), (13, 10, 1)]] == [0, 1, 1]
    assert playout.evaluate(policy, "Blackjack-v1", 20_000).mean > -0.085  # perfect play: -0.043


def test_predicting_a_given_policy_on_the_host():
    def stick_on_20(hand):
        return int(hand[0] < 20)

    run = train("td", "Blackjack-v1", 100_000, gamma=1, policy=stick_on_20)
    assert run.policy.value((20, 10, 0)) == pytest.approx(0.435, abs=0.06)
    assert run.policy.act((19, 10, 0)) == 1


def test_masks_and_starts_on_the_host():
    def pay(observation, action):
        assert action != 6 + observation
        return action

    seen, done = gym.spaces.Discrete(3, start=-1), gym.spaces.Discrete(3, start=5)
    env = OneStep(seen, done, pay, lambda o: np.arange(3) != o + 1)
    policy = train("q-learning", env, 2000).policy
    assert [policy.act(observation) for observation in (-1, 0, 1)] == [7, 7, 6]


def test_a_table_keeps_its_names_and_eval_is_exact():
    run = train("q-learning", EXAMPLES / "machine.csv", seeds=3)
    best = playout.solve(EXAMPLES / "machine.csv")
    assert [run.policy.act(state) for state in best.mdp.states[:3]] == best.named(best.policy)[:3]
    exact = playout.evaluate(run, episodes=2).exact
    assert (exact.value, exact.gap) == pytest.approx((best.values[:3].mean(), 0), abs=1e-4)


def test_the_solvers_judge_ppo_too():
    run = train("ppo", EXAMPLES / "maze.txt", 60_000)
    score = playout.evaluate(run, episodes=2)  # each step costs 1, and 12 are needed
    assert -14 <= score.mean <= -12
    assert score.exact.gap == pytest.approx((0.99**12 - 0.99**-score.mean) / 0.01, abs=1e-5)


def test_a_looping_policy_is_reported_and_never_hangs():
    score = playout.evaluate(train("sarsa", "CliffWalking-v1", 1, gamma=1), episodes=2)
    assert (score.exact.loops, score.unfinished) == (1, 2)
    assert "loops for ever" in str(score)


def test_a_changed_environment_is_not_mistaken_for_its_table():
    doubled = gym.wrappers.TransformReward(gym.make("CliffWalking-v1"), lambda reward: 2 * reward)
    run = train("q-learning", doubled, 60_000, gamma=1)
    assert run.policy.value(36) == pytest.approx(-26, abs=0.1)
    assert playout.evaluate(run.policy, doubled, 1).exact is None


def test_refusals():
    with pytest.raises(playout.PlayoutError, match="ppo takes any"):
        train("q-learning", "CartPole-v1")
    broken = OneStep(gym.spaces.Discrete(2), gym.spaces.Discrete(2), lambda o, a: np.nan)
    with pytest.raises(playout.PlayoutError, match=r"step 1 .* reward is NaN"):
        train("q-learning", broken)
