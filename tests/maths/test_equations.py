import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playout.maths.intervals import mean_interval, share_interval
from playout.maths.preferences import bradley_terry
from playout.maths.returns import discounted_sums, generalised_advantages
from playout.maths.surrogate import clipped_surrogate, kl_estimate

NEVER, SECOND = [False] * 3, [False, True, False]


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("terminated", "truncated", "right"),
    [(NEVER, SECOND, [1.75, 3, 4]), (SECOND, NEVER, [1, 0, 4]), (SECOND, SECOND, [1, 0, 4])],
)
def test_advantages_at_each_kind_of_ending(xp, terminated, truncated, right):
    arrays = [1.0, 2, 3], [1.0, 2, 4], [2.0, 6, 10], terminated, truncated
    assert generalised_advantages(*map(xp.asarray, arrays), 0.5, 0.5).tolist() == right


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 70), st.integers(0, 1000))
def test_discounted_sums_match_the_plain_loop(steps, seed):
    terms, discounts = np.random.default_rng(seed).random((2, steps, 3))
    right, running = np.zeros_like(terms), 0
    for t in reversed(range(steps)):
        running = right[t] = terms[t] + discounts[t] * running
    np.testing.assert_allclose(discounted_sums(terms, discounts), right)


def test_the_surrogate_is_clipped_only_where_that_is_pessimistic():
    log_ratio, advantage = jnp.log(jnp.array([1.5, 1.5, 0.5, 0.5])), jnp.array([2.0, -2, 2, -2])
    loss = clipped_surrogate(log_ratio, advantage, 0.2)
    np.testing.assert_allclose(loss, [-2.4, 3, -1, 1.6], rtol=1e-6)
    slope = jax.grad(lambda x: clipped_surrogate(x, advantage, 0.2).sum())(log_ratio)
    np.testing.assert_allclose(slope, [0, 3, -1, 0], rtol=1e-6)


def test_the_kl_estimate_is_unbiased():
    old, new = np.array([0.5, 0.5]), np.array([0.9, 0.1])
    assert old @ kl_estimate(np.log(new / old)) == pytest.approx(0.510826, abs=1e-6)


def test_intervals_use_students_t():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, -0.484138, 4.484138), abs=1e-6)
    assert mean_interval([7, 7]) == (7, 7, 7)
    assert mean_interval([7]) == (7, -math.inf, math.inf)


def test_wilsons_interval():
    assert share_interval([1] * 81 + [0] * 182) == pytest.approx((0.308, 0.2553, 0.3662), abs=1e-4)
    assert share_interval([1] * 20) == pytest.approx((1, 0.8389, 1), abs=1e-4)


def test_bradley_terry_is_finite_for_any_margin():
    margins = np.array([-1000, 0, np.log(3), 1000])
    assert bradley_terry(margins) == pytest.approx([1000, np.log(2), -np.log(0.75), 0])
