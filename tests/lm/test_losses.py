"""Each method's loss and gradient against the papers' formulas, written out a text at a time."""

import math

import numpy as np
import pytest
import tiny
import torch
from tiny import PAIRS, assistant, naive_log_probs, user
from torch.nn.functional import logsigmoid

from playout.errors import PlayoutError
from playout.lm import optimiser
from playout.lm.encoding import Tokens
from playout.lm.grpo import group_advantages
from playout.lm.optimiser import Optimiser, masters
from playout.lm.ppo import token_advantages

TALKS = [
    {"messages": [user("one"), assistant("two " * 9), user("three"), assistant("four")]},
    {"messages": [user("one"), assistant("no")]},
    {"prompt": "Answer:", "completion": " yes"},
]
ANSWERS = [Tokens.of([9, 8, p], a) for p in (7, 6) for a in ([5, 2], [5, 4, 3, 2], [6] * 6)]
SPLITS = pytest.mark.parametrize("micro_tokens", [1, 500])


def drift(job, network):
    """Moves both policies away from the reference, by the same amounts."""
    torch.manual_seed(1)
    for name, weight in network.named_parameters():
        weight.data += 0.02 * torch.randn_like(weight)
        job.model.network.get_parameter(name).data.copy_(weight)


def assert_matches(row, job, loss, network, more=()):
    loss.backward()
    assert row["loss"] == pytest.approx(loss.item(), abs=1e-5)
    for name, weight in [*network.named_parameters(), *dict(more).items()]:
        torch.testing.assert_close(job.gradients[0][name], weight.grad, atol=2e-5, rtol=1e-3)
    assert row["grad_norm"] > 0.01


@SPLITS
@pytest.mark.parametrize("checkpointing", [False, True])
def test_sft(micro_tokens, checkpointing):
    job = tiny.job("sft", TALKS, micro_tokens=micro_tokens, checkpointing=checkpointing)
    network = tiny.plain(tiny.folder())
    each = [naive_log_probs(network, text) for item in job.task.items for text in item.texts]
    assert_matches(job.learn([0, 1, 2], 0), job, -torch.cat(each).mean(), network)


def test_one_token_at_loss_four_and_nine_at_loss_one(monkeypatch):
    rows = [{"prompt": "a", "completion": "<end>"}, {"prompt": "b", "completion": "x" * 8}]
    job = tiny.job("sft", rows, micro_tokens=1)
    score = job.model.score

    def fixed(texts):
        scored = score(texts)
        return scored._replace(log_probs=0 * scored.log_probs - {1: 4, 9: 1}[sum(scored.counts)])

    monkeypatch.setattr(job.model, "score", fixed)
    assert job.learn([0, 1], 0)["loss"] == pytest.approx(1.3)


@SPLITS
def test_reward(micro_tokens):
    start = tiny.folder(classifier=True)
    job, network = (
        tiny.job("reward", PAIRS, start, micro_tokens=micro_tokens),
        tiny.plain(start, True),
    )
    network.config.pad_token_id = None
    words, losses = tiny.tokenizer(), []
    for pair in PAIRS[:5]:
        texts = (pair["prompt"] + pair[side] + "<end>" for side in ("chosen", "rejected"))
        chosen, rejected = (network(torch.tensor([words(t).input_ids])).logits for t in texts)
        losses.append(-logsigmoid(chosen - rejected))
    assert_matches(job.learn([0, 1, 2, 3, 4], 0), job, torch.cat(losses).mean(), network)


@SPLITS
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.2}, {"loss": "ipo"}], ids=str)
def test_dpo(micro_tokens, options):
    job = tiny.job("dpo", PAIRS, micro_tokens=micro_tokens, beta=0.3, **options)
    network, reference, losses = tiny.plain(tiny.folder()), tiny.plain(tiny.folder()), []
    drift(job, network)
    for item in job.task.items[:5]:
        chosen, rejected = (
            naive_log_probs(network, t) - naive_log_probs(reference, t) for t in item.texts
        )
        margin, noise = 0.3 * (chosen.sum() - rejected.sum()), options.get("label_smoothing", 0)
        losses.append(-(1 - noise) * logsigmoid(margin) - noise * logsigmoid(-margin))
        if "loss" in options:
            losses[-1] = (chosen.mean() - rejected.mean() - 1 / 0.6) ** 2
    assert_matches(job.learn([0, 1, 2, 3, 4], 0), job, torch.stack(losses).mean(), network)


def test_dpo_asks_the_reference_once_about_each_pair_and_then_lets_it_go(monkeypatch):
    job, asked = tiny.job("dpo", PAIRS, batch_size=4), []
    reference = job.reference
    monkeypatch.setattr(job, "reference", lambda: asked.append(1) or reference())
    for step in range(9):
        job.advance(step, [0], bool)
    assert len(asked) == 3 and job.frozen is None


@SPLITS
@pytest.mark.parametrize(
    ("average", "beta", "weighted"),
    [("token", 0, True), ("answer", 0.3, False), ("constant", 0.3, True)],
)
def test_grpo(micro_tokens, average, beta, weighted):
    options = dict(average=average, beta=beta, weighted_kl=weighted, micro_tokens=micro_tokens)
    job = tiny.job("grpo", PAIRS, reward=tiny.lengths, temperature=0.6, **options)
    network, reference, sums = tiny.plain(tiny.folder()), tiny.plain(tiny.folder()), []
    drift(job, network)
    advantages = np.array([1.5, -0.5, -1, 0, 0, 0])
    for text, advantage in zip(ANSWERS, advantages, strict=True):
        new, start = (naive_log_probs(one, text, 0.6) for one in (network, reference))
        ratio, kl = (new - new.detach()).exp(), (start - new).exp() - (start - new) - 1
        sums.append((-advantage * ratio + beta * kl * (ratio if weighted else 1)).sum())
    lengths = torch.tensor([2, 4, 6] * 2)
    divisor = {"token": 24, "answer": 6 * lengths, "constant": 6 * 6}[average]
    loss = (torch.stack(sums) / divisor).sum()
    assert_matches(job.improve(ANSWERS, advantages), job, loss, network)


def test_a_second_pass_is_clipped_against_the_policy_that_sampled():
    options = dict(iterations=2, learning_rate=0.01, clip_range=0.1, clip_high=0.3)
    job = tiny.job("grpo", PAIRS, reward=tiny.lengths, **options)
    job.rate, advantages = 0.001, np.array([1.0, -1, 1, -1, 1, -1])
    network, step, moved = tiny.plain(tiny.folder()), job.optimiser.step, []
    job.optimiser.step = lambda rate: (step(rate), moved.append(job.optimiser.save()))[0]
    before = job.optimiser.save
    job.optimiser.save = lambda: {name: array.copy() for name, array in before().items()}
    old = torch.cat([naive_log_probs(network, text) for text in ANSWERS]).detach()
    job.improve(ANSWERS, advantages)
    for name, weight in network.named_parameters():
        weight.data = torch.tensor(moved[0][f"weights/{name}"])
    ratio = (torch.cat([naive_log_probs(network, text) for text in ANSWERS]) - old).exp()
    each = torch.tensor(np.repeat(advantages, [2, 4, 6] * 2))
    assert (ratio > 1.3).any() and (ratio < 0.9).any() and ((ratio > 1.1) & (ratio < 1.3)).any()
    (-torch.minimum(ratio * each, ratio.clamp(0.9, 1.3) * each).mean()).backward()
    for name, weight in network.named_parameters():
        torch.testing.assert_close(job.gradients[1][name], weight.grad, atol=2e-5, rtol=1e-3)


@SPLITS
def test_ppo(micro_tokens):
    options = dict(beta=0.3, gamma=0.9, gae_lambda=0.8, minibatches=1, micro_tokens=micro_tokens)
    job = tiny.job("ppo", PAIRS, reward=tiny.lengths, temperature=0.6, **options)
    network, reference = tiny.plain(tiny.folder()), tiny.plain(tiny.folder())
    drift(job, network)
    head = (0.1 * torch.randn(32)).requires_grad_()
    job.value_weight.data.copy_(head)
    scores, rows = np.array([1.0, 0, 2, -1, 0.5, 3]), []
    for text, score in zip(ANSWERS, scores, strict=True):
        new = naive_log_probs(network, text, 0.6)
        states = network.model(torch.tensor(text.ids[None]).long()).last_hidden_state[0]
        values = states[text.targets - 1] @ head
        rewards = (-0.3 * (new - naive_log_probs(reference, text, 0.6))).tolist()
        rewards[-1] += score
        advantage = following = 0
        for t in reversed(range(len(rewards))):
            advantage = rewards[t] + 0.9 * following - values[t].item() + 0.9 * 0.8 * advantage
            following = values[t].item()
            rows.append((new[t], values[t], torch.tensor(advantage, dtype=torch.float32)))
    new, values, advantages = map(torch.stack, zip(*rows, strict=True))
    whitened = (advantages - advantages.mean()) / advantages.std(correction=0)
    errors = (values - (advantages + values).detach()) ** 2 / 2
    loss = (-whitened * (new - new.detach()).exp() + 0.1 * errors).mean()
    assert_matches(job.improve(ANSWERS, scores), job, loss, network, {"value.weight": head})


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("lora", [0, 4])
def test_before_the_first_update_the_policy_is_the_reference(precision, lora):
    """From an SFT adapter, at a temperature, with dropout and penalties in the checkpoint."""
    sft = tiny.train("sft", PAIRS, steps=3, lora=2, learning_rate=0.02)
    options = dict(model=sft.path / "adapter", precision=precision, lora=lora, temperature=0.6)

    def first(method, **more):
        return tiny.job(method, PAIRS, micro_tokens=30, **options, **more).advance(0, [0], bool)[0]

    assert first("dpo")["loss"] == pytest.approx(math.log(2), abs=1e-6)
    assert first("grpo", reward=tiny.lengths, beta=0.1)["kl"] == 0
    row = first("ppo", reward=tiny.lengths)
    assert row["kl"] == 0 and row["ratio"] == pytest.approx(1, abs=1e-6)
    text, job = ANSWERS[1], tiny.job("dpo", PAIRS, **options | {"precision": "fp32"})
    with job.reference() as start:
        found = start.score([text]).log_probs.cpu()
    torch.testing.assert_close(found, naive_log_probs(tiny.plain(sft.path / "model"), text))
    assert (found - naive_log_probs(tiny.plain(tiny.folder()), text)).abs().max() > 0.1


@pytest.mark.parametrize("baseline", ["mean", "leave-one-out"])
@pytest.mark.parametrize("normalise", [True, False])
def test_equal_rewards_give_no_advantage_at_all(baseline, normalise):
    for rewards in ([0.7] * 8, [0.1] * 3, [1, 1, np.nan, 1], [np.nan] * 2, [np.nan, 3]):
        assert not group_advantages(np.array([rewards]), baseline, normalise).any()


def test_group_advantages():
    rewards = np.array([[1, 2, np.nan, 6]])
    assert group_advantages(rewards, "mean", False).tolist() == [[-2, -1, 0, 3]]
    assert group_advantages(rewards, "leave-one-out", False).tolist() == [[-3, -1.5, 0, 4.5]]
    assert group_advantages(rewards, "mean", True)[0] * 7**0.5 == pytest.approx([-2, -1, 0, 3])


def test_the_score_reaches_each_token_of_its_own_answer():
    values, scores = torch.tensor([0.3, -2, 5, 7, 1]), torch.tensor([1.0, 4])
    _, returns = token_advantages(scores, torch.zeros(5), values, [3, 2], 1, 1)
    assert returns.tolist() == pytest.approx([1, 1, 1, 4, 4])


def test_small_steps_move_a_bf16_checkpoint_also_in_the_saved_model(monkeypatch):
    step = Optimiser.step

    def pushing(self, rate):
        """A gradient of one sign moves Adam by its learning rate."""
        self.clear()
        weight = self.weights["model.norm.weight"]
        for _ in range(1000):
            weight.grad = -torch.ones_like(weight) / 10
            step(self, rate)
        return 0.0

    monkeypatch.setattr(Optimiser, "step", pushing)
    start = tiny.folder(dtype=torch.bfloat16)
    run = tiny.train("sft", PAIRS, start, steps=1, learning_rate=1e-6, precision="bf16")
    saved = tiny.plain(run.path / "model").model.norm.weight
    assert saved.dtype == torch.float32
    assert (saved - 1).tolist() == pytest.approx([1e-3] * 32, rel=0.05)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_optimiser_is_adamw_in_fp32(dtype, monkeypatch):
    monkeypatch.setitem(optimiser.AT_ONCE, "cpu", 50)
    torch.manual_seed(0)
    right = {
        name: torch.randn(shape) for name, shape in dict(a=(7, 9), b=(30, 4), c=(2, 2)).items()
    }
    weights = {name: x.to(dtype, copy=True).requires_grad_() for name, x in right.items()}
    ours, theirs = (
        Optimiser(weights, 0.1, 2.0),
        torch.optim.AdamW(right.values(), 0.01, weight_decay=0.1),
    )
    ours.set_masters(right.items())
    for scale in (1, 0.01, 3):
        for name, weight in weights.items():
            weight.grad = scale * torch.randn_like(weight)
            right[name].grad = weight.grad.float().clone()
        norm = torch.nn.utils.clip_grad_norm_(right.values(), 2.0)
        assert ours.step(0.01) == pytest.approx(float(norm))
        theirs.step()
    # In bf16 the mean of the gradients is rounded, by a few thousandths of a step.
    tolerance = 1e-6 if dtype == torch.float32 else 1e-4
    torch.testing.assert_close(dict(masters(ours.save())), right, atol=tolerance, rtol=0)
    assert all(
        torch.equal(weights[name], x.to(dtype)) for name, x in dict(masters(ours.save())).items()
    )
    weights["a"].grad = torch.full_like(weights["a"], torch.nan)
    with pytest.raises(PlayoutError, match="not finite"):
        ours.step(0.01)
    torch.testing.assert_close(dict(masters(ours.save())), right, atol=tolerance, rtol=0)


def test_a_long_sum_of_bf16_gradients_keeps_its_last_terms():
    weight = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    ours = Optimiser({"weight": weight}, 0, 1)
    for _ in range(1001):
        ours.add(weight.sum())
    assert ours.gradients()["weight"].item() == 1001
