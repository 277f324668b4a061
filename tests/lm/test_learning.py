"""Whole runs, against answers that are known in closed form."""

import itertools
import json
import math

import numpy as np
import pytest
import tiny
import torch
from tiny import WORDS

import playout
from playout.lm.encoding import Tokens
from playout.maths.regularised import optimal_policy

REFERENCE, REWARDS = np.array([0.4, 0.3, 0.2, 0.1]), dict(a=1, b=2, c=0, d=3)
OPTIMUM = [0.0494, 0.2735, 0.0033, 0.6738]


def chances(run):
    network, words = tiny.plain(run.path / "model"), tiny.tokenizer()
    texts = [Tokens.of(words("q").input_ids, words(f"{x}<end>").input_ids) for x in REWARDS]
    with torch.no_grad():
        return np.array([tiny.naive_log_probs(network, text).sum().exp() for text in texts])


def pay(completions):
    return [REWARDS.get(text, 0) for text in completions]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    rows = [{"prompt": "q", "completion": x} for x in "aaaabbbccd"]
    out = tmp_path_factory.mktemp("reference")
    return tiny.train("sft", rows, steps=300, batch_size=10, learning_rate=0.03, out=out)


def test_sft_learns_the_frequencies_of_its_data(reference):
    assert chances(reference) == pytest.approx(REFERENCE, abs=0.002)
    assert optimal_policy(REFERENCE, np.array([1.0, 2, 0, 3]), 0.5) == pytest.approx(
        OPTIMUM, abs=1e-4
    )


def preferences():
    """A hundred of each comparison, which go as Bradley and Terry would have them."""
    rows = []
    for one, other in itertools.combinations(REWARDS, 2):
        wins = round(100 / (1 + math.exp(REWARDS[other] - REWARDS[one])))
        rows += wins * [{"prompt": "q", "chosen": one, "rejected": other}]
        rows += (100 - wins) * [{"prompt": "q", "chosen": other, "rejected": one}]
    return rows


@pytest.mark.long
def test_dpo_reaches_the_optimum(reference):
    options = dict(beta=0.5, batch_size=600, steps=120, learning_rate=0.003)
    found = chances(tiny.train("dpo", preferences(), reference, **options))
    assert found / found.sum() == pytest.approx(OPTIMUM, abs=0.015)


def test_a_reward_model_recovers_the_differences():
    options = dict(batch_size=600, steps=120, learning_rate=0.002)
    judge = tiny.train("reward", preferences(), **options).policy
    scores = np.array([judge.score("q", answer) for answer in REWARDS])
    assert scores - scores[0] == pytest.approx([0, 1, -1, 2], abs=0.1)


ONLINE = dict(
    beta=0.5, normalise_advantages=False, max_new_tokens=2, learning_rate=0.002, steps=100
)
GRPO = dict(ONLINE, steps=150, batch_size=64, group_size=2, average="constant")


@pytest.mark.parametrize(
    ("method", "options", "reaches"),
    [
        ("ppo", dict(ONLINE, batch_size=128, minibatches=1, gae_lambda=1), True),
        ("grpo", dict(GRPO, baseline="leave-one-out"), True),
        ("grpo", dict(GRPO, baseline="mean"), False),
        ("grpo", dict(GRPO, baseline="leave-one-out", weighted_kl=False), False),
    ],
    ids=["ppo", "grpo", "a group's mean has another fixed point", "so has the plain k3 loss"],
)
@pytest.mark.long
def test_online_methods_reach_the_optimum(reference, method, options, reaches):
    run = tiny.train(method, [{"prompt": "q"}], reference, reward=pay, final_rate=0, **options)
    error = np.abs(chances(run) - OPTIMUM).max()
    assert error < 0.025 if reaches else error > 0.05


def test_an_adaptive_penalty_holds_its_target(reference):
    options = dict(ONLINE, beta=2.0, target_kl=0.5, steps=200, batch_size=64, minibatches=1)
    run = tiny.train("ppo", [{"prompt": "q"}], reference, reward=pay, **options)
    assert np.mean([row["kl"] for row in run.metrics[-100:]]) == pytest.approx(0.5, abs=0.1)


def test_dapo_replaces_groups_that_teach_nothing(reference):
    def informative(**options):
        job = tiny.job(
            "grpo",
            [{"prompt": "q"}],
            reference,
            lambda completions: [x == "d" for x in completions],
            batch_size=64,
            **options,
        )
        return job.advance(0, [0], bool)[0]["informative"]

    assert informative() == pytest.approx(1 - 0.9**8, abs=0.15)
    assert informative(variant="dapo") > 0.9


def test_the_overlong_penalty_grows_over_the_last_tokens():
    options = dict(overlong_share=0.4, max_new_tokens=10, group_size=4, variant="dr-grpo")
    job = tiny.job("grpo", tiny.PAIRS, reward=tiny.lengths, **options)
    rollouts = job.roll_out([0], np.random.default_rng(0))
    texts = [Tokens.of([1], [5] * length) for length in (2, 6, 8, 10)]
    advantages = job._advantages(rollouts._replace(texts=texts, rewards=np.zeros(4)))[0]
    assert (advantages - advantages[0]).tolist() == [0, 0, -0.5, -1]


def test_only_an_answer_that_was_cut_off_pays_the_penalty(reference):
    def rewards(limit):
        options = dict(max_new_tokens=limit, unfinished_penalty=3)
        job = tiny.job("grpo", [{"prompt": "q"}], reference, lambda prompts: [1] * 8, **options)
        return set(job.roll_out([0], np.random.default_rng(0)).rewards)

    assert (rewards(1), rewards(2)) == ({-2}, {1})


@pytest.mark.parametrize(("kind", "lora"), [("gpt2", 0), ("qwen3", 8), ("mistral", 0)])
def test_default_rates_learn_what_holds_on_unseen_prompts(kind, lora):
    prompts = [" ".join(words) for words in itertools.product(WORDS[:4], repeat=4)]
    rows = [{"prompt": p, "chosen": " yes", "rejected": " no"} for p in prompts]
    options = dict(model=tiny.folder(kind), holdout=20, lora=lora)
    for method in ("dpo", "reward"):
        assert tiny.train(method, rows, **options).score.mean == 1
    run = tiny.train("sft", rows, steps=80, **options)
    assert run.score.measures["loss"].change["high"] < -2
    assert {sample["after"] for sample in run.score.samples} == {" yes"}


@pytest.mark.parametrize("method", ["grpo", "ppo"])
def test_default_rates_raise_a_reward_and_the_run_stops_there(reference, method):
    rows = [{"prompt": "q", "answer": "C."}]
    options = dict(reward="exact", eval_data=rows, holdout=None, until=1, steps=200)
    run = tiny.train(method, rows, reference, **options)
    assert run.reached and run.steps < 200
    found = json.loads((run.path / "evaluation.json").read_text())["measures"]
    assert (found["reward"]["before"]["mean"], found["reward"]["after"]["mean"]) == (0, 1)
    assert playout.load(run).reply("q") == "c"
    assert playout.lm.load(run, start=True).reply("q") == "a"


def test_the_comparison_measures_the_true_kl_and_reward(reference):
    run = tiny.train("grpo", [{"prompt": "q"}], reference, reward=pay, steps=40)
    found = playout.lm.evaluate(run, [{"prompt": "q"}] * 2000, sample=True).measures
    policy, rewards = chances(run), list(REWARDS.values())
    assert found["kl"].after["mean"] == pytest.approx(policy @ np.log(policy / REFERENCE), abs=0.04)
    assert found["kl"].after["low"] > 0.03
    assert found["reward"].before["mean"] == pytest.approx(1.3, abs=0.06)
    assert found["reward"].after["mean"] == pytest.approx(policy @ rewards, abs=0.06)
