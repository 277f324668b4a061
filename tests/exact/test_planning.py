import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from toys import random_mdp

import playout
from playout import MDP, PlayoutError
from playout.exact import bellman
from playout.exact.planning import METHODS

every_method = pytest.mark.parametrize("method", METHODS)
quickly = settings(derandomize=True, max_examples=25, deadline=None)


def brute_force(chances, rewards, gamma):
    """The best of every deterministic policy, each by a dense solve."""
    states = np.arange(len(rewards))
    policies = itertools.product(range(rewards.shape[1]), repeat=len(states))
    systems = [
        (np.eye(len(states)) - gamma * chances[states, p], rewards[states, p]) for p in policies
    ]
    return np.max([np.linalg.solve(*system) for system in systems], axis=0)


@every_method
def test_values_converge_and_not_just_the_policy(method):
    loops = MDP.from_arrays(np.eye(2)[:, None], np.ones((2, 1)))
    np.testing.assert_allclose(playout.solve(loops, 0.99, method=method).values, 100, atol=1e-6)


@quickly
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.95, 0.999]), st.sampled_from([1, 1e-6]))
def test_every_bound_holds_the_truth(seed, gamma, tolerance):
    chances, rewards = random_mdp(seed, states=5)
    truth, mdp = brute_force(chances, rewards, gamma), MDP.from_arrays(chances, rewards)
    for method in METHODS:
        solution = playout.solve(mdp, gamma, method=method, tolerance=tolerance)
        assert (
            abs(solution.values - truth).max() <= solution.error_bound + 1e-10 <= tolerance + 1e-10
        )
        hurried = playout.solve(mdp, gamma, method=method, tolerance=1e-6, max_iterations=1)
        assert abs(hurried.values - truth).max() <= hurried.error_bound + 1e-10
        assert hurried.converged == (hurried.error_bound <= 1e-6)


@quickly
@given(st.integers(0, 10**6), st.sampled_from([0.9, 1]))
def test_endings_too(seed, gamma):
    chances, rewards = random_mdp(seed, states=4)
    going = np.random.default_rng(seed).uniform(0.5, 0.99, rewards.shape)
    rows = [
        (s, a, t, p * going[s, a], rewards[s, a], False) for (s, a, t), p in np.ndenumerate(chances)
    ]
    rows += [(s, a, 0, 1 - p, rewards[s, a], True) for (s, a), p in np.ndenumerate(going)]
    mdp = MDP.from_outcomes(range(4), range(3), list(zip(*rows, strict=True)))
    truth = brute_force(chances * going[..., None], rewards, gamma)
    for method in METHODS:
        solution = playout.solve(mdp, gamma, method=method)
        assert abs(solution.values - truth).max() <= solution.error_bound + 1e-12 <= 1.1e-6


@pytest.mark.parametrize("gamma", [0.99, 1])
def test_large_problems_agree_across_methods_and_linear_solvers(gamma, monkeypatch):
    text = "\n".join(["S" + "." * 59, *["." * 60] * 58, "." * 59 + "G"])
    mdp = MDP.from_grid(text, slip=0.2)
    found = [playout.solve(mdp, gamma, method=method) for method in METHODS]
    monkeypatch.setattr(bellman, "BAND_SWEEPS", 10**6)
    found.append(playout.solve(mdp, gamma, method="policy-iteration"))
    for solution in found:
        assert solution.error_bound <= 1e-6
        assert (
            abs(solution.values - found[0].values).max()
            <= solution.error_bound + found[0].error_bound
        )


@every_method
def test_sparse_input_shared_between_threads(method):
    rng, count = np.random.default_rng(0), 40_000
    entries = (
        np.full(count * 16, 0.125),
        rng.integers(count, size=count * 16),
        np.arange(0, count * 16 + 1, 8),
    )
    matrix, rewards = sparse.csr_matrix(entries, shape=(2 * count, count)), rng.random((count, 2))
    values = playout.solve(MDP.from_arrays(matrix, rewards), 0.8, method=method).values
    backed_up = (rewards + 0.8 * (matrix @ values).reshape(count, 2)).max(axis=1)
    assert abs(backed_up - values).max() < 2e-6


def chain(stay_pays):
    """s0, s1, end. "Stay" comes first, so that a naive solver starts from always staying."""
    rows = [("s0", "stay", "s0", 1, stay_pays), ("s0", "advance", "s1", 1, -1)]
    rows += [("s1", "stay", "s1", 1, stay_pays), ("s1", "advance", "end", 1, -1)]
    names = ["state", "action", "next_state", "probability", "reward"]
    return MDP.from_table(dict(zip(names, zip(*rows, strict=True), strict=True)))


@every_method
def test_undiscounted(method):
    solution = playout.solve(chain(-1), 1, method=method)
    assert solution.values.tolist() == [-2, -1, 0]
    assert solution.to_json()["policy"] == {"s0": "advance", "s1": "advance", "end": None}
    resting = playout.solve(chain(0), 1, method=method)
    assert (resting.values.tolist(), resting.policy.tolist()) == ([0, 0, 0], [0, 0, -1])
    with pytest.raises(PlayoutError, match="values diverge"):
        playout.solve(chain(1), 1, method=method)
    with pytest.raises(PlayoutError, match="values diverge: from state 's0'"):
        playout.solve(chain(-1), 1, method=method, policy={"s0": "stay", "s1": "advance"})


@every_method
def test_a_tie_with_a_free_loop_still_gives_a_policy_that_wins(method):
    best = playout.solve("FrozenLake8x8-v1", 1, method=method)
    followed = playout.solve(best.mdp, 1, policy=best.policy)
    assert (best.start_value, followed.start_value) == pytest.approx((1, 1), abs=1e-6)


@every_method
def test_undiscounted_where_the_likeliest_way_forward_drifts_back(method):
    rows = [
        (s, 0, t, p, -1, False) for s in range(100) for t, p in ((s + 1, 0.4), (max(s - 1, 0), 0.6))
    ]
    rows += [(s, 1, t, p, -1, False) for s in range(100) for t, p in ((s + 1, 0.1), (s, 0.9))]
    mdp = MDP.from_outcomes(range(101), range(2), list(zip(*rows, strict=True)))
    solution = playout.solve(mdp, 1, method=method)
    discounted = playout.solve(mdp, 1 - 1e-9, method="policy-iteration").values
    np.testing.assert_allclose(solution.values, discounted, rtol=1e-5)
    assert -1000 <= solution.values[0] < -950
    assert solution.error_bound < 1e-6


def test_rounding_in_a_long_log_is_no_way_out():
    for count in (49, 1000, 100_003):
        log = {"state": ["a"] * count, "action": ["stay"] * count, "next_state": ["a"] * count}
        with pytest.raises(PlayoutError, match="diverge"):
            playout.solve(log | {"reward": [1] * count}, 1, log=True)


def test_policy_iteration_stops_between_equal_actions():
    chances, rewards = random_mdp(0, states=30, actions=1)
    mdp = MDP.from_arrays(chances.repeat(2, axis=1), rewards.repeat(2, axis=1))
    assert playout.solve(mdp, method="policy-iteration").iterations <= 3


@every_method
@pytest.mark.parametrize(
    ("env", "gamma", "start"),
    [
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake8x8-v1", 0.99, 0.414640),
        ("Taxi-v4", 0.99, 6.327464),
        ("CliffWalking-v1", 0.99, -12.247898),
        ("CliffWalking-v1", 1, -13),
    ],
)
def test_gymnasiums_tables(env, gamma, start, method):
    assert playout.solve(env, gamma, method=method).start_value == pytest.approx(start, abs=2e-6)


def test_a_map_is_the_same_problem_as_gymnasiums():
    lake = MDP.from_grid(
        "sfff\r\n\r\nF H F H\r\nFFFH\r\nHFFG",
        slip=2 / 3,
        step_reward=0,
        goal_reward=1,
        hole_reward=0,
    )
    assert playout.solve(lake).start_value == pytest.approx(0.542026, abs=2e-6)
    assert playout.solve(gym.make("FrozenLake-v1", is_slippery=False)).start_value == pytest.approx(
        0.99**5
    )


def test_a_finite_horizon_changes_its_mind_near_the_end():
    # Investing pays nothing now, and 3 a step instead of 1 from then on.
    mdp = MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [3, -np.inf]])
    solution = playout.solve(mdp, horizon=3)
    assert solution.values.tolist() == [6, 9]
    assert solution.plan.tolist() == [[1, 0], [1, 0], [0, 0]]


def test_illegal_actions_are_never_chosen():
    chances = np.array([[[1, 0], [0, 0]], [[0, 0], [0, 0]]])
    solution = playout.solve(
        MDP.from_arrays(chances, [[-1, 9], [9, 9]], legal=[[1, 0], [0, 0]]), 0.5
    )
    assert (solution.values.tolist(), solution.policy.tolist()) == ([-2, 0], [0, -1])


def test_a_tolerance_that_floats_cannot_meet_is_admitted():
    chances, rewards = random_mdp(0)
    mdp = MDP.from_arrays(chances, rewards * 1e12)
    assert playout.solve(mdp).converged
    assert "NOT converge" in str(playout.solve(mdp, tolerance=1e-6))


@pytest.mark.parametrize(
    ("row", "reward", "message"),
    [
        ([0.5, 0.4], 0, "sum to 0.9"),
        ([0, 0], 0, "sum to 0,"),
        ([1.2, -0.2], 0, "probability of 1.2"),
        ([np.nan, 1], 0, "probability of nan"),
        ([0, 1], np.nan, "reward of nan"),
    ],
)
def test_bad_arrays_name_their_state_and_action(row, reward, message):
    with pytest.raises(PlayoutError, match=f"state 'b', action 'go' has .*{message}"):
        MDP.from_arrays([[[1, 0]], [row]], [[0], [reward]], states="ab", actions=["go"])


def test_ten_tenths_and_float32_thirds_sum_to_one():
    for count, kind in (10, float), (3, np.float32):
        chances = np.full((count, 1, count), 1 / count, kind)
        before = chances.copy()
        values = playout.solve(MDP.from_arrays(chances, np.ones((count, 1)))).values
        np.testing.assert_allclose(values, 100, atol=1e-6)
        assert (chances == before).all()
