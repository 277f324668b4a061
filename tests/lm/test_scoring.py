"""The scoring path and the sampler, against transformers run on one text at a time."""

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from playout.lm import hardware, kernels, model, sampling, tree
from playout.lm.encoding import Tokens
from playout.lm.model import Model
from playout.lm.sampling import Sampler
from playout.lm.storage import Source
from playout.lm.tree import Tree

RNG = np.random.default_rng(0)
PROMPT, OTHER = RNG.integers(3, 200, 150), RNG.integers(3, 200, 9)
TEXTS = [
    Tokens.of(PROMPT, [5, 6, 7, 2]),
    Tokens.of(OTHER, RNG.integers(3, 200, 140)),
    Tokens.of(PROMPT, [5, 6, 9, 9, 9, 2]),
    Tokens.of(PROMPT, [5, 6, 7, 2]),
    Tokens.of(PROMPT[:20], PROMPT[20:30]),
    Tokens.of([4], [2]),
]


def assert_close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours.cpu(), theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_scores_and_gradients_are_those_of_each_text_alone(kind):
    ours, theirs = tiny.model(kind), tiny.plain(tiny.folder(kind))
    assert ours.shares == (kind in tiny.SHARING)
    texts = [text.cut(40) for text in TEXTS[1::3]] if kind == "mamba" else TEXTS
    found = ours.score(texts, 0.6).log_probs
    right = torch.cat([tiny.naive_log_probs(theirs, text, 0.6) for text in texts])
    assert_close(found, right)
    assert torch.equal(found, ours.score(texts, 0.6).log_probs)
    weights = torch.linspace(-1, 2, len(right)) / len(right)
    (found.cpu() @ weights).backward()
    (right @ weights).backward()
    for name, weight in theirs.named_parameters():
        assert_close(ours.network.get_parameter(name).grad, weight.grad)


def test_a_layer_that_mixes_tokens_is_found_even_if_the_config_hides_it(monkeypatch):
    monkeypatch.setattr(model, "_reach", lambda config: np.inf)
    assert not tiny.model("lfm2").shares
    assert not tiny.model("lfm2", "bf16").shares


def test_a_window_longer_than_any_text_is_no_obstacle():
    assert Model(Source.find(tiny.folder("mistral")), "auto", "fp32", longest=4).shares


def test_long_texts_and_large_vocabularies_go_in_pieces(monkeypatch):
    right = tiny.model().score(TEXTS).log_probs.detach().cpu()
    monkeypatch.setattr(tree, "SPELT_OUT_UP_TO", 0)
    monkeypatch.setattr(kernels, "LOGITS_AT_ONCE", {"cpu": 5000, "cuda": 5000})
    assert_close(tiny.model().score(TEXTS).log_probs, right)


def test_a_gpus_layouts_give_the_same_scores_and_samples(monkeypatch):
    def results():
        ours, prompts = tiny.model(), [np.int32(PROMPT[: 3 + i % 7]) for i in range(80)]
        scores = ours.score(TEXTS).log_probs
        scores.mean().backward()
        answers = Sampler(ours, list(range(2, 200)), 8, 1.0)(prompts, np.random.default_rng(0))
        return scores, [x.grad for x in ours.network.parameters()], list(map(list, answers))

    right = results()
    monkeypatch.setattr(hardware, "is_gpu", lambda device: True)
    monkeypatch.setattr(sampling, "_recorded", lambda forward: None)
    torch.testing.assert_close(results(), right, atol=1e-4, rtol=1e-4)


def test_on_distilgpt2():
    try:
        source = Source.find("distilbert/distilgpt2")
    except ValueError as error:
        pytest.skip(str(error))
    ours, encoder = Model(source, "auto", "auto", 100), source.encoder()
    assert ours.shares and ours.precision == "fp32"  # its logits are too large for bf16
    texts = [*encoder.replies("Answer: ", "yes"), *encoder.replies("The capital of France", " is")]
    theirs = tiny.plain(source.name)
    with torch.no_grad():
        right = torch.cat([tiny.naive_log_probs(theirs, text) for text in texts])
        assert_close(ours.score(texts).log_probs, right)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mistral"])
def test_a_reward_model_reads_the_true_last_token_though_it_is_the_pad_token(kind):
    theirs = tiny.plain(tiny.folder(kind, classifier=True), classifier=True)
    theirs.config.pad_token_id = None
    right = torch.cat([theirs(torch.tensor(text.ids[None]).long()).logits for text in TEXTS])
    assert_close(tiny.model(kind, classifier=True).rate(TEXTS), right)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8))
def test_a_node_sees_exactly_its_own_prefix(texts):
    made = Tree.of([np.array(text, np.int32) for text in texts])
    assert len(made.tokens) == len({tuple(t[: i + 1]) for t in texts for i in range(len(t))})
    for text, path in zip(texts, made.paths, strict=True):
        assert made.tokens[path].tolist() == text
        for position, node in enumerate(path):
            seen = np.flatnonzero(made.ends[: node + 1] > node)
            assert seen.tolist() == path[: position + 1].tolist()
            assert made.positions[node] == position


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_packs_hold_each_unit_once_and_respect_the_budget(kind):
    ours = tiny.model(kind)
    ours.micro_tokens = 160
    packs = ours.packs([[text] for text in TEXTS])
    assert sorted(index for pack in packs for index in pack) == list(range(len(TEXTS)))
    assert all(len(Tree.of([TEXTS[i].ids for i in pack]).tokens) <= 160 for pack in packs)
    assert any({0, 2, 3} <= set(pack) for pack in packs) == ours.shares


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_samples_are_those_of_each_prompt_alone(kind):
    """Prompts of three lengths, and many ends, so that the batch shrinks on the way."""
    prompts = [np.int32(p) for p in [PROMPT[:12], OTHER, PROMPT[:5]] * 3]
    ends, theirs = list(range(2, 60)), tiny.plain(tiny.folder(kind))
    answers = Sampler(tiny.model(kind), ends, 7, 0.6)(prompts, np.random.default_rng(1))
    noise = np.random.default_rng(1).random((len(prompts), 7), np.float32)
    for prompt, answer, uniforms in zip(prompts, answers, noise, strict=True):
        ids = prompt.tolist()
        for uniform in uniforms:
            with torch.no_grad():
                chances = (theirs(torch.tensor([ids])).logits[0, -1] / 0.6).softmax(-1)
            ids.append(int((chances.cumsum(0) <= uniform).sum()))
            if ids[-1] in ends:
                break
        assert answer.tolist() == ids[len(prompt) :]
    assert len({len(answer) for answer in answers}) > 2


def test_a_large_batch_shrinks_without_changing_an_answer():
    prompts = [np.int32(PROMPT[: 3 + i % 7]) for i in range(300)]
    ours, theirs = tiny.model(), tiny.model()
    theirs.shares = False
    theirs.network.set_attn_implementation("eager")
    fast, slow = (
        Sampler(one, list(range(2, 90)), 8, 1.0)(prompts, np.random.default_rng(0))
        for one in (ours, theirs)
    )
    assert np.mean(list(map(np.array_equal, fast, slow))) > 0.99


def test_bf16_sampling_follows_the_scores():
    ours = tiny.model(precision="bf16")
    assert ours.shares
    answers = Sampler(ours, [2], 12, 0)([np.int32(OTHER), np.int32(PROMPT)], RNG)
    theirs = tiny.plain(tiny.folder())
    for prompt, answer in zip([OTHER, PROMPT], answers, strict=True):
        logits = theirs(torch.tensor([[*prompt, *answer]])).logits[0, len(prompt) - 1 : -1]
        assert (logits.max(-1).values - logits[range(len(answer)), answer.tolist()]).max() < 0.1


def test_answers_stop_at_the_end_of_the_context():
    prompts = [np.full(length, 7, np.int32) for length in (509, 20)]
    answers = Sampler(tiny.model("gpt2"), [0], 9, 0)(prompts, RNG)
    assert [len(answer) for answer in answers] == [3, 9]
