import csv
import itertools
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import plants
import pytest
import toys
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import playout
from playout import PlayoutError
from playout.exporting import graph


def noise(seen, done, masked=False):
    class Noise(gym.Env):
        observation_space, action_space = seen, done

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.time, _ = 0, seen.seed(seed)
            return seen.sample(), self.info()

        def step(self, action):
            self.time += 1
            return seen.sample(), self.np_random.random(), False, self.time == 6, self.info()

        def info(self):
            count = int(np.sum(getattr(done, "nvec", getattr(done, "n", 0))))
            return {"action_mask": np.arange(count) % 2 == self.time % 2} if masked else {}

    return Noise


def assert_acts_alike(run, env):
    """One row at a time and in the environment, which the export's own check is not."""
    file = playout.export(run)["file"]
    onnx.checker.check_model(file, full_check=True)
    session, policy = onnxruntime.InferenceSession(file), playout.load(run)
    inputs, outputs = session.get_inputs(), [x.name for x in session.get_outputs()]
    kinds = {
        "tensor(float)": "f",
        "tensor(int64)": int,
        "tensor(uint8)": "u1",
        "tensor(bool)": bool,
    }
    for seed in range(3):
        (observation, info), ended = env.reset(seed=seed), False
        state = np.zeros(inputs[-1].shape[1:])
        policy.reset()
        while not ended:
            given = {"mask": info.get("action_mask"), "state": state} | named(
                "observation", observation
            )
            rows = {x.name: np.array([given[x.name]], kinds[x.type]) for x in inputs}
            found = dict(zip(outputs, session.run(None, rows), strict=True))
            action, state = policy.act(observation, given["mask"]), found.get("next_state", [0])[0]
            for name, right in named("action", action).items():
                np.testing.assert_allclose(found[name][0], right, rtol=1e-3, atol=1e-4)
            observation, _, *ends, info = env.step(action)
            ended = any(ends)
    return [x.name for x in inputs], outputs


def named(name, value):
    return (
        {f"{name}.{k}": x for k, x in value.items()} if isinstance(value, dict) else {name: value}
    )


class Own(eqx.Module):
    layers: list

    def __init__(self, example, key):
        self.layers = [
            eqx.nn.Conv2d(2, 4, 3, stride=2, padding=1, key=key),
            eqx.nn.MaxPool2d(2, 2),
            jax.nn.gelu,
            jnp.ravel,
            eqx.nn.Linear(16, 8, key=key),
            eqx.nn.LayerNorm(8),
        ]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


WIDE = Box(np.array([0, -1000], "f"), np.array([1e-3, 5000], "f"))
MIXED = Dict(a=Box(-9, 9, (2, 2)), b=Discrete(4, start=-1), c=MultiBinary(3))
CASES = {
    "scaled and bounded": ("sac", noise(WIDE, WIDE), {"learning_starts": 32}),
    "masked values": (
        "dqn",
        noise(Discrete(5), MultiDiscrete([2, 4]), True),
        {"learning_starts": 32},
    ),
    "remembering images": (
        "ppo",
        noise(Box(0, 255, (17, 18, 3), np.uint8), Discrete(4, start=2), True),
        {"recurrent": True, "frame_stack": 2},
    ),
    "nested": (
        "a2c",
        noise(MIXED, Dict(x=Box(-np.inf, np.inf, (2,)), y=Discrete(3))),
        {"activation": "elu"},
    ),
    "own network": (
        "ppo",
        noise(Box(0, 1, (2, 8, 8)), Box(0, 9, (2,), np.int32)),
        {"network": Own},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_the_policy_does(case):
    algorithm, env, settings = CASES[case]
    run = toys.learn(algorithm, env, 256, num_envs=2, rollout_steps=32, **settings)
    inputs, outputs = assert_acts_alike(run, env())
    if case == "remembering images":
        assert (inputs, outputs) == (["observation", "mask", "state"], ["action", "next_state"])
    if case == "scaled and bounded":
        assert (inputs, outputs) == (["observation"], ["action"])


def eager(observation):
    return 0.4 - observation / 10


def test_filters_go_inside():
    filters = dict(max_change=0.15, action_high=0.35, veto=plants.too_far, controller=eager)

    class Open(plants.Ledge):
        def step(self, action):
            self.place, self.time = self.place + action, self.time + 1
            return self.place, 1.0, False, self.time == 10, {}

    run = toys.train(Open, residual=0.5, **filters)
    assert assert_acts_alike(run, Open()) == (["observation", "state"], ["action", "next_state"])
    assert run.score.measures["interventions"] > 2


def branching(observation, action):
    return bool(observation[0] + action[0] > 1)


CALLS = itertools.count()


def moody(observation, action):
    return (observation[0] + action[0] > 1) | (next(CALLS) % 2 == 0)


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        (dict(barrier=plants.room, dynamics=plants.ahead), "barrier"),
        (dict(veto=branching, controller=plants.stay), "veto is a safety filter"),
        (dict(veto=moody, controller=plants.stay), "acts otherwise"),
    ],
)
def test_a_filter_that_cannot_go_inside_is_an_error(filters, words):
    with pytest.raises(PlayoutError, match=words):
        playout.export(toys.train(plants.Ledge, **filters), "policy.onnx")
    assert not Path("policy.onnx").exists()


def test_operations_are_translated_exactly():
    table = np.arange(24, dtype="f").reshape(2, 3, 4)

    def function(x, n):
        pooled = jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 2), (1, 2), "VALID")
        return [
            jnp.einsum("abc,bc->ca", table, x), x.T @ x, jax.nn.softmax(x, 0), jnp.cumsum(x, 1),
            jnp.pad(x[::-1, 1:], 1, constant_values=n), (n - 4) % 3, (n - 4) // 3, pooled,
            jnp.where(n > 2, x > 0, x < 0), (x > 1).any(0), jax.nn.softplus(x) ** -2, jnp.ones(2),
        ]  # fmt: skip

    x, n = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("f"), np.arange(5, dtype="i")
    right = jax.vmap(function)(x, n)
    outputs = {f"y{i}": y.dtype for i, y in enumerate(right)}
    model = graph.translate(function, {"x": x[0], "n": n[0]}, outputs).SerializeToString()
    found = onnxruntime.InferenceSession(model).run(None, {"x": x, "n": n})
    for ours, theirs in zip(found, right, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    with pytest.raises(PlayoutError, match="`sort`"):
        graph.translate(lambda x: [jnp.sort(x)], {"x": x[0]}, {"y": "f"})


def test_a_player_gives_its_move_and_its_odds():
    run = playout.train("league", "kuhn", steps=2000, quiet=True)
    session, player = onnxruntime.InferenceSession(playout.export(run)["file"]), run.policy
    now = player.position([0, 2])
    _, odds, _ = session.run(None, {"observation": now.observation.astype("f"), "mask": now.legal})
    assert odds[0] == pytest.approx(
        player.probabilities(now.observation[0], now.legal[0]), abs=1e-5
    )


def test_a_table_is_a_csv_in_which_names_stay_text():
    Path("t.csv").write_text(
        "state,action,next_state,probability,reward\n"
        "=cmd(),wait,end,1,1\n=cmd(),@go,far,1,0\nfar,wait,end,1,4\n"
    )
    run = playout.train("q-learning", "t.csv", steps=20_000, gamma=0.5, quiet=True)
    with Path(playout.export(run, "out.csv")["file"]).open(encoding="utf-8-sig") as file:
        rows = [
            (x["state"], x["action"], round(float(x["value"]), 2)) for x in csv.DictReader(file)
        ]
    assert sorted(rows) == [("'=cmd()", "'@go", 2), ("far", "wait", 4)]
    assert playout.solve("t.csv", 0.5, policy="out.csv").values.max() == pytest.approx(4)
    with pytest.raises(PlayoutError, match=r"end in \.csv"):
        playout.export(run, "out.onnx")
    with pytest.raises(PlayoutError, match="holds something else"):
        playout.export(run, "t.csv")


def test_adapters_leave_as_one_plain_model():
    import tiny

    run = tiny.train("sft", [{"prompt": "one", "completion": " two"}], lora=2, steps=30)
    playout.export(run, "merged")
    assert not list(Path("merged").glob("adapter*"))
    start, merged = (
        tiny.plain(x).model.layers[0].mlp.up_proj.weight for x in (tiny.folder(), "merged")
    )
    assert np.linalg.matrix_rank((merged - start).detach().numpy(), tol=1e-5) == 2
    with pytest.raises(PlayoutError, match="new folder"):
        playout.export(run, "merged")
