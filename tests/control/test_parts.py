import math
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy.stats import norm

from playout.control import backend
from playout.control.backend import ENVS, Grid
from playout.control.distributions import Choices, Gaussian, Joint
from playout.control.layers import apply_layers, init_layers
from playout.control.normalisers import Moments
from playout.control.optimiser import Epochs, minibatches
from playout.control.trajectory import GREEDY

SAME, SPLIT = PartitionSpec(), PartitionSpec(ENVS)


def on_devices(function, *rows, devices=1):
    return Grid(devices).spread(function, SPLIT, SAME)(*map(np.float32, rows))


def test_masked_logits():
    def choices(logits):
        return Choices.of(logits, jnp.array([False, True, True]), [3])

    logits = jnp.array([200, 0, math.log(3)])
    np.testing.assert_allclose(choices(logits).probabilities([3]), [0, 0.25, 0.75], atol=1e-7)
    assert choices(logits).entropy() == pytest.approx(0.562335, abs=1e-6)
    slope = jax.grad(lambda x: choices(x).entropy() + choices(x).log_prob(jnp.ones(1)))(logits)
    assert np.isfinite(slope).all()
    assert slope[0] == 0


def test_samples_follow_their_distribution():
    chances, rows = np.array([0.2, 0.8, 0.1, 0.3, 0.6]), 20_000
    joint = Joint(
        [
            Choices.of(jnp.log(np.tile(chances, (rows, 1))), np.ones((rows, 0)), [2, 3]),
            Gaussian(jnp.full((rows, 1), 5.0), jnp.log(jnp.array([2.0]))),
        ]
    )
    noise = np.random.default_rng(0).random((rows, 7), np.float32)
    noise[0] = 0
    drawn = np.asarray(joint.sample(noise))
    seen = np.concatenate([np.bincount(drawn[:, i].astype(int)) / rows for i in (0, 1)])
    np.testing.assert_allclose(seen, chances, atol=0.015)
    assert (drawn[:, 2].mean(), drawn[:, 2].std()) == pytest.approx((5, 2), abs=0.05)
    assert -joint.log_prob(drawn).mean() == pytest.approx(float(joint.entropy()[0]), abs=0.03)

    greedy = joint.sample(np.full((rows, 7), GREEDY))
    assert greedy[0].tolist() == [1, 2, 5]
    assert joint.log_prob(greedy)[0] == pytest.approx(math.log(0.48) + norm.logpdf(0, scale=2))


def test_a_normaliser_that_has_seen_8_and_12_maps_14_to_2():
    def merged(first, second):
        return Moments.start(()).merge(Moments.of(first)).merge(Moments.of(second)).scale(14.0)

    assert on_devices(merged, [8], [12]) == pytest.approx(2)


@pytest.mark.parametrize("advantages", [[3, 3], [3], [0, 0]])
def test_equal_advantages_become_zero(advantages):
    scaled = on_devices(lambda x: Moments.of(x).scale(x), advantages)
    assert scaled.tolist() == [0] * len(advantages)


@pytest.mark.parametrize(("rows", "batch"), [(64, 16), (64, 64), (50, 16), (7, 1)])
def test_each_epoch_covers_every_row(rows, batch):
    dealt = minibatches(jax.random.key(0), rows, batch, 2)
    assert dealt.shape[1] <= batch
    first, second = np.split(np.asarray(dealt), 2)
    assert set(first.ravel()) == set(second.ravel()) == set(range(rows))
    assert (first != second).any() or batch in (1, rows)


def test_the_cpu_gradient_is_the_true_gradient():
    rng = np.random.default_rng(0)
    layers, x = init_layers(rng, [3, 8, 2], 1.0), np.float32(rng.normal(size=(5, 3)))

    def plain(layers):
        return jnp.tanh(x @ layers[0].weight + layers[0].bias) @ layers[1].weight + layers[1].bias

    ours = jax.grad(lambda layers: jnp.square(apply_layers(layers, x, jnp.tanh)).sum())(layers)
    right = jax.grad(lambda layers: jnp.square(plain(layers)).sum())(layers)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, right)


@pytest.mark.skipif(jax.device_count() < 2, reason="needs two devices")
@pytest.mark.parametrize("networks", [1, 2], ids=["sharing minibatches", "a network each"])
def test_two_devices_learn_what_one_does(networks):
    def fit(data):
        optimiser = Epochs(4, 300, 10.0)
        start = [{name: np.zeros((), np.float32)} for name in (1, -1)[:networks]]

        def loss(network, x):
            [(sign, centre)] = network.items()
            return jnp.square(centre - sign * x).mean(), {}

        states, key = list(map(optimiser.init, start)), jax.random.key(0)
        fitted = optimiser.descend(loss, start, states, data, key, 0.1)[0]
        return jnp.stack([Moments.of(data).variance, *jax.tree.leaves(fitted)])

    for devices in (1, 2):
        found = on_devices(fit, [1, 2, 3, 10], devices=devices)
        np.testing.assert_allclose(found, [12.5, 4, -4][: 1 + networks], atol=1e-3)


def test_the_compilation_cache_keeps_what_was_read_last_and_no_empty_entry(tmp_path):
    for age, (name, size) in enumerate(dict(new=4, empty=0, middling=4, old=4).items()):
        (tmp_path / name).write_bytes(bytes(size))
        os.utime(tmp_path / name, (100 - age, age))
    backend.trim_cache(tmp_path, most=10)
    backend.trim_cache(tmp_path / "none")
    assert {path.name for path in tmp_path.iterdir()} == {"new", "middling"}
