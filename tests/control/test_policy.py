import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from toys import AB, Counter, OneStep, train

import playout


def test_scaling_is_saved_inside_the_policy_and_acting_leaves_it_alone():
    class EightAndTwelve(AB):
        def show(self, state):
            return np.float32([8 + 4 * state])

    train(EightAndTwelve, out="run")
    program = (
        "import playout, numpy; policy = playout.load('run');"
        "[policy.act([500.0]) for _ in range(100)];"
        "print(policy.model.look(policy.weights, {}, [numpy.float32([[14]])])[0][0, 0])"
    )
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(2)


def test_sampling_follows_the_probabilities_and_the_mask():
    policy = train(OneStep(spaces.Discrete(2), spaces.Discrete(3), lambda o, a: a), 2048).policy
    chances = policy.probabilities(0, mask=[1, 1, 0])
    assert (chances[2], chances.sum()) == (0, pytest.approx(1, abs=1e-12))
    policy.reset(seed=0)
    drawn = [policy.act(0, [1, 1, 0], sample=True) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=3) / 2000, chances, atol=0.04)
    assert policy.act(0, [1, 1, 0]) == chances.argmax()


def test_a_policy_that_trained_with_masks_needs_one():
    policy = train("Taxi-v4").policy
    for asking in policy.act, policy.predict, policy.probabilities:
        with pytest.raises(playout.PlayoutError, match="trained with action masks"):
            asking(7)
    assert policy.act(7, [0, 0, 0, 1, 0, 0]) == 3


def test_bad_input_to_a_policy_is_named():
    policy = train(Counter).policy
    for arguments, message in [
        (([1, 2, 3],), r"shape \(3,\), but its space has \(2,\)"),
        (([1, np.nan],), "NaN"),
        (([1, 2], [0, 0]), "no legal action"),
        (([1, 2], [1]), "2 discrete options"),
        (((np.zeros(2), {}),), "observation has shape"),  # all that reset returned
    ]:
        with pytest.raises(playout.PlayoutError, match=message):
            policy.act(*arguments)
    with pytest.raises(playout.PlayoutError, match="trained for the observation space"):
        playout.evaluate(policy, "CartPole-v1")
