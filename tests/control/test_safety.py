import functools

import gymnasium as gym
import numpy as np
import plants
import pytest
from plants import CompiledEcho, CompiledThrottle, Echo, Guess, Ledge, Throttle, echoes
from scipy.optimize import minimize
from toys import Counter, assert_same_run, cli_json, learn, train

import playout
from playout.agents.constrained_job import ConstrainedJob
from playout.control.barrier import nearest_safe
from playout.errors import PlayoutError

VETO = dict(veto=plants.too_far, controller=plants.stay)
BARRIER = dict(barrier=plants.room, dynamics=plants.ahead, barrier_rate=0.5)


@pytest.mark.parametrize("env", [Echo, CompiledEcho])
def test_limits_and_rate_limits_start_from_rest_in_each_episode(env):
    asked = [9, 9, 9, 9, -9, -9, 0.5, 9, 9]
    got = echoes(env, asked, 2, action_low=-1, action_high=5, max_change=2)[:, 0, 1]
    assert got == pytest.approx([2, 4, 5, 5, 3, 1, 0.5, 2.5, 2], abs=1e-5)


@pytest.mark.parametrize("env", [Echo, CompiledEcho])
def test_a_controller_with_memory_starts_afresh_and_is_held_to_the_limits(env):
    class Counting:
        calls = 0

        def __call__(self, observation):
            self.calls += 1
            return [self.calls]

    vetoed = dict(controller=Counting, veto=lambda _, action: action[0] < 0, action_high=7)
    got = echoes(env, [-1, 0.5, -1, -1, 0.5, -1, -1, -1, -1], 2, **vetoed)[:, 1, 1]
    assert got == pytest.approx([1, 0.5, 3, 4, 0.5, 6, 7, 7, 1], abs=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_the_barriers_action_is_the_nearest_safe_one(seed):
    rng = np.random.default_rng(seed)
    rows, proposed, ones = rng.normal(size=(4, 3)), rng.uniform(-1, 1, 3), np.ones(3)

    def shortfall(action):
        return np.append(rows @ action - 0.2, action @ action - 0.8)

    found, safe = nearest_safe(shortfall, proposed, (-ones, ones), ones)
    best = minimize(
        lambda x: np.square(x - proposed).sum(), 0 * ones, tol=1e-12,
        constraints={"type": "ineq", "fun": lambda x: -shortfall(x)},
    )  # fmt: skip
    assert safe and shortfall(found).max() <= 0 and found == pytest.approx(best.x, abs=0.02)


def test_where_nothing_is_safe_the_barrier_does_its_best():
    found, safe = nearest_safe(lambda x: 3 - x, np.zeros(1), (-np.ones(1), np.ones(1)), np.ones(1))
    assert (found, safe) == (pytest.approx([1]), False)


@pytest.mark.parametrize(
    ("algorithm", "steps", "filters", "best"),
    [
        ("ppo", 20_000, BARRIER, 9 + 0.5**10),  # it halves its distance at each step
        ("ppo", 20_000, VETO, 9.5),
        ("sac", 4_000, BARRIER, 9),
    ],
)
def test_the_plant_is_never_sent_over_the_ledge(algorithm, steps, filters, best):
    run = learn(algorithm, Ledge, steps, rollout_steps=16, **filters)
    assert 0.85 * best < run.score.mean <= best + 1e-3
    assert sum(row["interventions"] for row in run.metrics) > 100
    policy = playout.load(run.path)
    for place in 0.6, 0.9, 0.99, 1:
        assert all(place + policy.act([place], sample=True)[0] <= 1 + 1e-6 for _ in range(50))
    assert playout.evaluate(policy, Ledge, 5).mean == pytest.approx(run.score.mean, abs=1e-3)


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_in_a_vector_environment(mode):
    envs = gym.vector.SyncVectorEnv([Ledge] * 4, autoreset_mode=mode)
    assert train(envs, 2048, **BARRIER).metrics[-1]["interventions"] > 0


class Doors(gym.Env):
    """The doors pay 0.5, 1 and 0. The fourth must never be opened."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, [0.5, 1, 0][action], True, False, {}


@pytest.mark.parametrize("algorithm", ["q-learning", "dqn", "muzero"])
def test_learning_credits_what_was_proposed(algorithm):
    """Door 1 is vetoed too, so it is worth only what the controller's is."""
    filters = dict(veto=lambda _, door: door in (1, 3), controller=lambda _: 2)
    small = (
        dict(num_envs=16, simulations=4, rollout_steps=8, batch_size=64)
        if algorithm == "muzero"
        else {}
    )
    run = playout.train(algorithm, Doors, steps=6000, quiet=True, **filters, **small)
    assert run.policy.act(0) == 0 and run.policy.value(0) == pytest.approx(0.5, abs=0.12)
    assert {run.policy.act(0, sample=True) for _ in range(200)} <= {0, 2}
    with pytest.raises(PlayoutError, match="Give it again: --controller"):
        playout.load(run.path)


def test_a_residual_mends_a_controller_as_far_as_it_may_and_stays_on():
    def biased(observation):
        return observation + 1

    settings = dict(controller=biased, residual=0.25, randomise="aim=-1:0", rollout_steps=16)
    run = learn("ppo", Guess, 8000, **settings)
    score = playout.evaluate(run, against="baseline", record="taken.npz")
    assert (score.mean, score.baseline.mean) == pytest.approx((-0.25, -1), abs=0.02)
    assert (score.measures["interventions"], score.baseline.measures) == (0, {"success": 0})
    taken = np.load("taken.npz")
    assert taken["action"] == pytest.approx(taken["observation"] + 0.5, abs=0.03)
    tuned = playout.train("ppo", Guess, steps=64, init=run, quiet=True)
    assert tuned.policy.act([-0.5]) == pytest.approx([0], abs=0.05)


def test_someone_elses_veto_needs_trust_and_is_never_dropped(monkeypatch, tmp_path):
    names = {
        flag: f"{plants.__file__}:{name}"
        for flag, name in (("--veto", "too_far"), ("--controller", "stay"))
    }
    cli_json(
        "train",
        "ppo",
        f"{plants.__file__}:Ledge",
        "--steps",
        512,
        "--out",
        "a",
        *sum(names.items(), ()),
    )
    assert cli_json("resume", "a", "--steps", 1024)["steps"] == 1024
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    with pytest.raises(PlayoutError, match="--trust"):
        playout.load("a")
    policy = playout.load("a", trust=True)
    assert all(policy.act([1.0], sample=True) <= 0 for _ in range(50)) and policy.interventions


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Ledge, dict(veto=plants.too_far), "veto needs a controller"),
        (Ledge, dict(barrier=plants.room), "go together"),
        (Ledge, dict(controller=plants.stay), "would never act"),
        (Ledge, dict(action_low=1), "leave nothing"),
        (Ledge, dict(max_change=(1, 2)), "for each of 1"),
        (Counter, dict(max_change=1), "one Box"),
        (Ledge, VETO | dict(veto=lambda *_: None), "true or false"),
        (Ledge, VETO | dict(veto=lambda *_: 1 / 0), "veto raised ZeroDivisionError"),
        (Ledge, dict(veto=lambda *_: True, controller=lambda _: [np.nan]), "controller's answer"),
        (Ledge, BARRIER | dict(barrier=lambda _: np.nan), "finite margins"),
        (Ledge, dict(action_high=0.05, cost_limit=1), "must give a number"),
        (CompiledEcho, dict(cost_limit=1), "must give a number"),
    ],
)
def test_mistakes_are_named(env, settings, message):
    with pytest.raises(PlayoutError, match=message):
        train(env, **settings)


@pytest.mark.parametrize(
    ("env", "limit", "best"),
    [(Throttle, 0.9, 3), (CompiledThrottle, 6.4, 8), (CompiledThrottle, 20, 10)],
)
def test_ppo_earns_the_most_that_a_cost_limit_allows(env, limit, best):
    score = playout.evaluate(
        learn("ppo", env, 40_000, cost_limit=limit, rollout_steps=20, learning_rate=3e-3)
    )
    assert score.measures["cost"] <= limit and score.mean > 0.9 * best


def test_the_greedy_policy_keeps_to_a_limit_that_only_a_mixture_would_reach():
    class Risk(Doors):
        action_space = gym.spaces.Discrete(2)

        def step(self, action):
            return 0, float(action), True, False, {"cost": action}

    assert learn("ppo", Risk, 20_000, cost_limit=0.7, rollout_steps=16).policy.act(0) == 0


def test_a_constrained_randomised_run_resumes_bit_for_bit(monkeypatch):
    settings = dict(
        cost_limit=1, randomise="action_delay=0:2", max_change=0.5, rollout_steps=8, seeds=2
    )
    run = functools.partial(train, CompiledThrottle, 2560, **settings)
    whole, advance = run(), ConstrainedJob.advance

    def failing(job, step, *more):
        if step > 1000:
            raise PlayoutError("stop")
        return advance(job, step, *more)

    with monkeypatch.context() as patch, pytest.raises(PlayoutError, match="stop"):
        patch.setattr(ConstrainedJob, "advance", failing)
        run(out="part")
    assert_same_run(whole, playout.resume("part", quiet=True))


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_costs_add_up_and_measures_are_an_episodes_last(mode):
    class Measured(Counter):
        measures = ("time", "never")

        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"cost": 0.5, "time": self.time, "is_success": self.time == 5, "x": 1}

    env = gym.vector.SyncVectorEnv([Measured] * 2, autoreset_mode=mode) if mode else Measured
    assert train(env).score.measures == {"cost": 2.5, "success": 1, "time": 5}
