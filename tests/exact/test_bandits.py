import math

import numba
import numpy as np
import pytest
from scipy import stats

import playout
from playout import Bandit, PlayoutError, bandit
from playout.exact import kernels
from playout.exact.bandits.strategies import STRATEGIES

PLAIN = [name for name in STRATEGIES if not name.startswith("lin")]


def test_the_samplers_have_their_distributions():
    @numba.njit
    def fill(rng, out):
        for row in out:
            row[0], row[1], row[2] = (
                kernels.uniform(rng),
                kernels.normal(rng),
                kernels.gamma(rng, 1.5),
            )

    drawn = np.zeros((1_000_000, 3))
    fill(kernels.generators(0)[0], drawn)
    for column, right in zip(drawn.T, (stats.uniform, stats.norm, stats.gamma(1.5)), strict=True):
        assert stats.kstest(column, right.cdf).pvalue > 0.001
    assert np.sum(abs(drawn[:, 1]) > 3.8) == pytest.approx(145, abs=40)  # the ziggurat's tail


def test_ucb1():
    ucb = Bandit("ucb1", ["A", "B"])
    ucb.update_many(["A"] + ["B"] * 9, [0] + [1] * 9)
    assert ucb.scores() == pytest.approx({"A": 2.145966, "B": 1.715322})
    assert ucb.choose().arm == "A"
    ucb.add_arm("C")
    assert ucb.choose().arm == "C"


def test_softmax_of_large_means():
    softmax = Bandit("softmax", 2, temperature=1)
    softmax.update_many([0, 1], [1000, 1000 + math.log(3)])
    assert softmax.probabilities() == pytest.approx([0.25, 0.75])


def test_the_gradient_bandit_and_exp3_take_their_textbook_steps():
    gradient = Bandit("gradient", 2, step_size=0.5)
    gradient.update_many([0, 0], [0, 4])  # the baseline is then 2
    assert gradient.scores() == pytest.approx({0: 0.5, 1: -0.5})
    exp3 = Bandit("exp3", 2, epsilon=0.2)
    exp3.update(0, 1, probability=0.1)
    assert exp3.probabilities()[0] == pytest.approx(0.8 * math.e / (math.e + 1) + 0.1)


def test_thompsons_probability_is_the_posteriors():
    thompson = Bandit("thompson", 2, seed=0)
    thompson.update(0, 1)  # Beta(2, 1) beats a uniform draw 2 times in 3
    assert thompson.probabilities(draws=100_000)[0] == pytest.approx(2 / 3, abs=0.006)


@pytest.mark.parametrize("discount", [1, 0.9])
def test_linucb_matches_ridge_regression(discount):
    rng = np.random.default_rng(0)
    contexts, rewards, arms = rng.normal(size=(50, 3)), rng.random(50), rng.integers(2, size=50)
    linear = Bandit("linucb", 2, features=3, ridge=2, discount=discount)
    linear.update_many(arms, rewards, contexts)
    x, weights, new = (
        np.insert(contexts, 0, 1, axis=1),
        discount ** np.arange(50)[::-1],
        np.array([1, 0.5, -1, 2]),
    )
    for arm in (0, 1):
        weighted = x.T * weights * (arms == arm)
        inverse = np.linalg.inv(weighted @ x + 2 * np.eye(4))
        prior = [2 * np.average(rewards, weights=weights), 0, 0, 0]
        right = new @ inverse @ (weighted @ rewards + prior) + math.sqrt(new @ inverse @ new)
        assert linear.scores(new[1:])[arm] == pytest.approx(right)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_logged_probabilities_are_the_real_frequencies_under_a_mask(strategy):
    context = [1.0] if strategy.startswith("lin") else None
    live = Bandit(strategy, list("abcd"), features=len(context or ()), seed=0)
    live.update_many(list("abcdabc"), [0.5, 0.5, 0.3, 1, 0.5, 0.5, 0.5], context and [context] * 7)
    choices = [live.choose(context, mask={"a", "b", "c"}) for _ in range(4000)]
    live.update("c", 1, context)  # a choice keeps the probability that it had when it was made
    arms = [choice.arm for choice in choices]
    assert "d" not in arms
    for choice in choices[:20]:
        assert choice.probability == pytest.approx(arms.count(choice.arm) / 4000, abs=0.05)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_saved_bandit_goes_on_as_it_would_have(strategy):
    context = {"age": 0.3} if strategy.startswith("lin") else None

    def play(live):
        choices = [live.choose(context) for _ in range(20)]
        live.update_many(choices, [0.9 if choice.arm == "b" else 0.1 for choice in choices])
        return [choice.arm for choice in choices]

    live = Bandit(strategy, ["a", 7], features=list(context or ()), discount=0.99)
    live.save("run")
    live.add_arm("b")
    play(live)
    live.save("run")
    loaded = playout.load("run")
    assert [play(loaded) for _ in range(3)] == [play(live) for _ in range(3)]
    with pytest.raises(PlayoutError, match="never overwritten"):
        Bandit("greedy", 2).save("run")


def test_bad_input_changes_nothing():
    live = Bandit("thompson", ["red", "blue"])
    for mistake, message in [
        (lambda: live.update_many(["red", "blue"], [1, 2]), "from 0 to 1"),
        (lambda: live.update("red", math.nan), "finite"),
        (lambda: live.update("blu", 1), "Did you mean 'blue'"),
        (lambda: live.choose(mask=[0, 0]), "no arm"),
        (lambda: live.choose([1.0]), "takes no context"),
        (lambda: live.add_arm("red"), "different names"),
        (lambda: Bandit("tompson", 2), "Did you mean thompson"),
        (lambda: Bandit("ucb1", 2, epsilon=0.1), "has no epsilon"),
    ]:
        with pytest.raises(PlayoutError, match=message):
            mistake()
    assert live.counts == {"red": 0, "blue": 0}


@pytest.mark.parametrize("strategy", PLAIN[1:])
def test_every_strategy_that_explores_finds_the_best_arm(strategy):
    result = bandit.simulate([0.2, 0.5, 0.8], [strategy], runs=200, steps=3000).results[strategy]
    assert result.best_curve[-50:].mean() > 0.85
    assert result.regret_curve[-1] == pytest.approx(result.regret.mean)
    assert result.total.mean + result.regret.mean == pytest.approx(2400, abs=8)


def regrets(*arguments, **settings):
    return [r.regret.mean for r in bandit.simulate(*arguments, **settings).results.values()]


def test_uniform_play_has_the_known_regret():
    assert regrets([0.2, 0.5, 0.8], ["epsilon-greedy:epsilon=1"]) == pytest.approx([300], abs=1)


def test_discounting_follows_drift_and_linear_strategies_use_context():
    kept, faded = regrets(
        5, ["ucb1", "ucb1:discount=0.99,exploration=0.3"], drift=0.05, runs=100, steps=5000
    )
    assert faded < 0.7 * kept
    blind, *seeing = regrets(5, ["ucb1", "linucb", "linear-thompson"], features=3, runs=100)
    assert max(seeing) < blind / 3


@pytest.mark.parametrize(
    ("strategy", "pay"),
    [
        ("gaussian-thompson", lambda arm, luck: 50.0 * (luck < 0.01 + 0.03 * arm)),
        ("linucb", lambda arm, luck: 100 + 5 * arm + 10 * luck),
        ("linear-thompson", lambda arm, luck: -100 + 5 * arm + 10 * luck),
    ],
)
def test_rare_or_offset_rewards_lock_no_strategy_in(strategy, pay):
    context = [0.5] if strategy.startswith("lin") else None
    for seed in range(10):
        live = Bandit(strategy, 2, features=len(context or ()), seed=seed)
        for luck in np.random.default_rng(seed).random(6000):
            choice = live.choose(context)
            live.update(choice, pay(choice.arm, luck))
        assert live.counts[1] > live.counts[0]


def shop(seed, rows=4000):
    """Big pays 0.8 to the old and 0.2 to the young, and small the reverse. Logging favours big."""
    rng = np.random.default_rng(seed)
    old, big = rng.random(rows) < 0.3, rng.random(rows) < 0.8
    return {
        "Arm": np.where(big, "big", "small"),
        "click": rng.random(rows) < np.where(old == big, 0.8, 0.2),
        "propensity": np.where(big, 0.8, 0.2),
        "age": np.where(old, "old", "young"),
        "ideal": np.where(old, "big", "small"),
    }


def test_the_estimators_by_hand():
    log = {"action": [0, 1, 1, 0], "reward": [1, 0, 2, 0], "propensity": [0.25, 0.5, 0.8, 0.5]}
    found = bandit.evaluate(log)  # weights 2, 1, 0.625 and 1
    assert (found.ips.mean, found.self_normalised.mean) == pytest.approx((3.25 / 4, 3.25 / 4.625))
    assert not found.supported


@pytest.mark.parametrize(
    ("policy", "truth"), [("uniform", 0.5), ("arm:small", 0.62), ("column:ideal", 0.8)]
)
def test_intervals_cover_the_truth_95_times_in_100(policy, truth):
    found = [bandit.evaluate(shop(seed, 1000), policy, context="age") for seed in range(150)]
    assert all(one.supported for one in found)
    widths = {}
    for name in ("ips", "self_normalised", "doubly_robust"):
        _, low, high = np.array([getattr(one, name) for one in found]).T
        assert 0.89 <= np.mean((low <= truth) & (truth <= high)) <= 0.995
        widths[name] = np.mean(high - low)
    assert widths["doubly_robust"] < widths["ips"]


def test_a_fitted_policy_is_valued_on_fresh_rows():
    fitted = bandit.fit(shop(0), context=["age"], seed=0)
    assert [fitted.choose({"age": age}).arm for age in ("old", "Young")] == ["big", "small"]
    assert bandit.evaluate(shop(1), fitted).doubly_robust.mean == pytest.approx(0.8, abs=0.04)


def test_a_bandit_is_not_flattered_by_the_log_that_it_was_fitted_to():
    rng = np.random.default_rng(0)
    noise = {
        "arm": rng.integers(4, size=2000),
        "reward": rng.random(2000) < 0.5,
        "pscore": [0.25] * 2000,
    }
    noise["user"] = rng.integers(200, size=2000)
    for rows in (2000, 1990):  # the log may have grown since
        start = {name: column[:rows] for name, column in noise.items()}
        found = bandit.evaluate(noise, bandit.fit(start, "linucb:exploration=0", categories="user"))
        assert found.self_normalised.low < 0.5 < found.self_normalised.high


@pytest.mark.parametrize(
    ("change", "policy", "problem"),
    [
        ({}, "arm:medium", "never shows"),
        ({"propensity": [0.1] * 4000}, "uniform", "propensities are wrong"),
        ({"click": [1] * 3 + [0] * 3997}, "uniform", "too few"),
    ],
)
def test_a_log_that_cannot_answer_says_so(change, policy, problem):
    found = bandit.evaluate(shop(0) | change, policy)
    assert not found.supported
    assert problem in str(found)


def test_a_bad_log_gets_its_row():
    with pytest.raises(PlayoutError, match="row 2: propensity is 0,"):
        bandit.evaluate({"arm": [0, 1], "reward": [1, 0], "propensity": [0.5, 0]})
