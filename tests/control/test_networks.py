"""Memory, images and users' own networks, alone and together."""

from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from toys import Cue, HostCue, OneStep, cli, cli_json, learn

import playout
from playout.control.backend import on_cpu
from playout.control.convolution import CNN, convolve
from playout.control.own_network import OwnNetwork
from playout.envs.spaces import Spaces

ROUND = {"num_envs": 16, "rollout_steps": 14}  # so that episodes span rounds


def recalled(policy, cue, delay=3):
    policy.reset()
    return [policy.act([x]) for x in (cue, *[0.0] * delay)][-1]


def test_the_cue_cannot_be_named_without_memory():
    assert learn("ppo", Cue, 20_000, **ROUND).score.mean == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "pqn"])
@pytest.mark.long
def test_a_recurrent_policy_names_the_cue(algorithm):
    run = learn(algorithm, Cue, 60_000, recurrent=True, memory_size=16, **ROUND)
    assert playout.evaluate(run).mean == 1
    assert [recalled(run.policy, cue) for cue in (1.0, -1.0, -1.0, 1.0)] == [1, 0, 0, 1]

    run.policy.reset()
    before = run.policy.value([1.0])
    assert before == pytest.approx(0.99**3, abs=0.05)
    run.policy.probabilities([-1.0])
    assert run.policy.value([1.0]) == before  # asking moved nothing on


def test_memory_on_the_host_with_steps_spent_on_resets():
    for env in (HostCue, SyncVectorEnv([HostCue] * 16)):
        run = learn("ppo", env, 12_000, recurrent=True, memory_size=16, **ROUND)
        assert playout.evaluate(run.policy, env).mean == 1
        assert run.metrics[-1]["return"] > 0.95


def test_training_replays_the_memory_that_acting_had():
    settings = {"recurrent": True, "frame_stack": 2, "sequence_length": 7, "learning_rate": 0}
    for env in (Cue, SyncVectorEnv([HostCue] * 16)):
        sharp = learn("ppo", env, 2000, **ROUND, **settings | {"learning_rate": 0.02})
        rows = learn("ppo", env, 2000, init=sharp, **ROUND, **settings).metrics
        assert max(row["kl"] for row in rows) < 1e-9


def test_stacked_frames_name_the_cue():
    for env in (Cue, HostCue):
        run = learn("dqn", env, 12_000, frame_stack=4, target_every=200)
        assert playout.evaluate(run).mean == 1
        assert [recalled(run.policy, cue) for cue in (1.0, -1.0)] == [1, 0]


class Spot(gym.Env):
    """Name the half of the image that has a bright pixel, or the other half if `flip` says so."""

    action_space = spaces.Discrete(3)

    def __init__(self, shape=(3, 8, 10)):
        image = spaces.Box(0, 255, shape, np.uint8)
        self.observation_space = spaces.Dict(image=image, flip=spaces.Box(1000, 1001, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        right, flip, row, column = self.np_random.integers([2, 2, 8, 4])
        image = np.zeros((3, 8, 10), np.uint8)
        image[1, row, 6 * right + column], self.answer = 255, right ^ flip
        if self.observation_space["image"].shape != image.shape:
            image = np.moveaxis(image, 0, -1)
        self.shown = {"image": image, "flip": np.float32([1000 + flip])}
        return self.shown, {"action_mask": [1, 1, 0]}

    def step(self, action):
        assert action != 2
        return self.shown, float(action == self.answer), True, False, {}


@pytest.mark.parametrize(
    ("algorithm", "shape", "settings"),
    [("ppo", (3, 8, 10), {"recurrent": True, "batch_size": 128}), ("dqn", (8, 10, 3), {})],
)
@pytest.mark.optimised
def test_images_vectors_and_masks_together(algorithm, shape, settings):
    run = learn(algorithm, Spot(shape), 12_000, learning_rate=1e-3, rollout_steps=32, **settings)
    assert playout.evaluate(run.policy, Spot(shape), 200).mean > 0.97
    assert run.policy.weights.networks.torso["image1"][0].weight.shape == (3 * 3 * 3, 16)


def test_sac_from_pixels():
    def pay(image, action):
        return -((action[0] - image[:, :2].mean() / 255) ** 2)

    class Bright(OneStep):
        def reset(self, *, seed=None, options=None):
            gym.Env.reset(self, seed=seed)
            self.shown = np.full((6, 6, 1), self.np_random.choice([51, 204]), np.uint8)
            return self.shown, {}

    env = Bright(spaces.Box(0, 255, (6, 6, 1), np.uint8), spaces.Box(0, 1, (1,)), pay)
    policy = learn("sac", env, 8000, learning_rate=2e-3, batch_size=32, train_every=4).policy
    actions = [policy.act(np.full((6, 6, 1), level))[0] for level in (51, 204)]
    np.testing.assert_allclose(actions, [0.2, 0.8], atol=0.08)


@pytest.mark.parametrize(
    ("shape", "plane"),
    [
        ((4, 84, 84), -2), ((84, 84, 3), -3), ((10, 10, 10), -3), ((84, 84), -2),
        ((4, 64, 64, 3), -3), ((8, 8, 12), -3), ((16, 10, 10), -2),
        ((4, 17), None), ((8, 8), None), ((3, 3, 2), None),
    ],
)  # fmt: skip
def test_what_counts_as_an_image(shape, plane):
    assert Spaces(spaces.Box(0, 1, shape), spaces.Discrete(2)).image_planes.get(0) == plane


@pytest.mark.parametrize("sides", [(5, 7), (17, 30), (64, 65), (210, 160)])
def test_every_corner_of_an_image_is_seen(sides):
    cnn = CNN(*sides, 1)
    layers = jax.tree.map(np.abs, cnn.init(np.random.default_rng(0)))
    images = np.zeros((2, *sides, 1), np.float32)
    images[0, 0, 0] = images[1, -1, -1] = 1
    assert (jax.jit(lambda x: cnn.apply(layers, x, jnp.asarray, jnp.abs))(images) > 0).all()
    assert cnn.size < 6e6


def test_the_atari_network_is_that_of_2015():
    assert CNN(84, 84, 4).shapes == [(256, 32), (512, 64), (576, 64), (3136, 512)]


def test_our_convolution_has_the_true_gradient():
    rng = np.random.default_rng(0)
    x, kernel = (
        np.float32(rng.normal(size=(3, 11, 12, 2))),
        np.float32(rng.normal(size=(4, 3, 2, 5))),
    )

    def plain(x, kernel, strides):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, strides, "VALID", dimension_numbers=layout)

    ours, right = (
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a, (2, 3))).sum(), (0, 1)))(x, kernel)
        for f in (convolve, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, right)


class Eyes(eqx.Module):
    convolution: eqx.nn.Conv2d
    dense: eqx.nn.Linear

    def __init__(self, example, key):
        first, second = jax.random.split(key)
        self.convolution = eqx.nn.Conv2d(len(example["image"]), 4, 3, 2, padding=1, key=first)
        self.dense = eqx.nn.Linear(4 * 4 * 5, 16, key=second)

    def __call__(self, observation):
        seen = jax.nn.relu(jax.jit(lambda x: self.convolution(x))(observation["image"]))
        return jnp.concatenate([jnp.tanh(self.dense(seen.ravel())), observation["flip"]])


@pytest.mark.skipif(not on_cpu(), reason="only a CPU needs them replaced")
def test_an_own_networks_convolutions_are_replaced_by_equal_ones():
    own = OwnNetwork(Eyes, Spaces(Spot().observation_space, Spot.action_space), [(1,), (3, 8, 10)])
    rng = np.random.default_rng(0)
    weights, parts = own.init(rng), [np.ones((5, 1), "f"), rng.random((5, 3, 8, 10), np.float32)]
    slopes = [
        jax.jit(jax.grad(lambda w, f=f: jnp.sin(f(w, parts)).sum()))
        for f in (own.apply, jax.vmap(own._one, (None, 0)))
    ]
    ours, right = (slope(weights) for slope in slopes)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, right)
    layouts = slopes[0].lower(weights).as_text().split("dim_numbers = ")[1:]
    assert {text[:40] for text in layouts} == {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],"}


def test_an_own_network_learns():
    run = learn("pqn", Spot, 20_000, network=Eyes, rollout_steps=8, batch_size=64)
    assert playout.evaluate(run, episodes=200).mean > 0.97


SOURCE = """
import jax, pathlib
pathlib.Path("ran").touch()
def apply(weights, x): return jax.numpy.tanh(x @ weights)
def net(example, key): return jax.tree_util.Partial(apply, jax.random.normal(key, (4, 8)))
"""


def test_an_own_network_loads_again_by_name_and_only_with_trust(monkeypatch, tmp_path):
    Path("mine.py").write_text(SOURCE)
    words = ("train", "ppo", "CartPole-v1", "--network", "mine.py:net", "--until", 100)
    cli_json(*words, "--out", "run")
    assert playout.evaluate("run").mean >= 100
    Path("mine.py").rename("moved.py")
    Path("ran").unlink()
    assert "--network file.py:Name" in cli("eval", "run").stderr

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    Path("mine.py").write_text(SOURCE + "\n")
    for opening in (
        playout.load,
        playout.resume,
        lambda run: learn("ppo", "CartPole-v1", 9, init=run),
    ):
        with pytest.raises(playout.PlayoutError, match="another user"):
            opening("run")
    assert not Path("ran").exists()
    chances = [
        playout.load("run", **how).probabilities([0, 0, 0.1, 0]).tolist()
        for how in ({"trust": True}, {"network": "moved.py:net"})
    ]
    assert chances[0] == chances[1]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda example, key: jnp.tanh, "holds no arrays to train"),
        (lambda example: None, r"from \(example observation, key\)"),
        (lambda example, key: eqx.nn.Linear(5, 3, key=key), "On one observation"),
        ("net.py", "file.py:Name"),
    ],
)
def test_a_bad_network_is_named(network, message):
    with pytest.raises(playout.PlayoutError, match=message):
        learn("ppo", "CartPole-v1", 100, network=network)
