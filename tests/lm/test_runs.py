"""Run folders, resuming, trust and the command line."""

import io
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from safetensors.numpy import load_file
from tiny import PAIRS, assistant, user

import playout
from playout import PlayoutError, cli
from playout.lm import data
from playout.lm.optimiser import masters

PAY = "def pay(completions, **columns):\n    return [len(str(c)) % 5 for c in completions]\n"


@pytest.fixture(autouse=True)
def files():
    Path("pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in PAIRS))
    Path("mine.py").write_text(PAY)


def command(*words):
    return cli.main(["lm", *map(str, words)])


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("sft", {"lora": 2}),
        ("reward", {"precision": "bf16"}),
        ("dpo", {"precision": "bf16", "batch_size": 5}),
        ("ppo", {"reward": "mine.py:pay", "target_kl": 1.0, "iterations": 2}),
        ("grpo", {"reward": "mine.py:pay", "variant": "dapo", "beta": 0.1}),
    ],
)
def test_an_interrupted_run_resumes_bit_for_bit(method, options, monkeypatch):
    options = dict(options, steps=6, device="cpu")
    whole, batch = tiny.train(method, "pairs.jsonl", **options), data.batch

    def interrupting(count, size, step, seed):
        if step == 3:
            signal.raise_signal(signal.SIGINT)
        return batch(count, size, step, seed)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="at step 3"):
        patch.setattr(data, "batch", interrupting)
        tiny.train(method, "pairs.jsonl", out="broken", **options)
    assert Path("broken/model/config.json").exists()
    assert playout.resume("broken", quiet=True).metrics == whole.metrics
    for name in ("checkpoint.safetensors", "model/model.safetensors"):
        ours, theirs = load_file(whole.path / name), load_file(f"broken/{name}")
        assert [key for key in ours if ours[key].tobytes() != theirs[key].tobytes()] == []


@pytest.mark.parametrize(("kind", "lora"), [("llama", 0), ("gpt2", 2)])
def test_a_reward_model_opens_as_a_sequence_classifier(kind, lora):
    start = shutil.copytree(tiny.folder(kind), "start")
    if kind == "gpt2":  # as the real one, it has no special token but its EOS
        words = tiny.tokenizer()
        words.bos_token = words.eos_token
        words.save_pretrained(start)
    run = tiny.train("reward", PAIRS, start, steps=10, lora=lora)
    words = transformers.AutoTokenizer.from_pretrained(run.path / "model")
    answers = [" one yes", " two no no no no"]
    inputs = words([f"what{text}<end>" for text in answers], padding=True, return_tensors="pt")
    scores = tiny.plain(run.path / "model", True)(**inputs).logits[:, 0].tolist()
    assert scores == pytest.approx([run.policy.score("what", text) for text in answers], abs=1e-4)
    assert scores[0] > scores[1] + 0.5


def test_the_saved_model_is_the_trained_one_and_so_is_its_adapter():
    import peft

    options = dict(lora=4, batch_size=12, final_rate=0.0, warmup_steps=0)
    run = tiny.train("sft", PAIRS, steps=5, **options)
    texts = [item.texts[0] for item in tiny.job("sft", PAIRS).task.items]
    adapted = peft.PeftModel.from_pretrained(tiny.plain(tiny.folder()), run.path / "adapter")
    losses = [
        -torch.cat([tiny.naive_log_probs(network.cpu(), text) for text in texts]).mean().item()
        for network in (tiny.plain(run.path / "model"), adapted)
    ]
    next_loss = playout.resume(run, steps=6, quiet=True).metrics[-1]["loss"]
    assert losses == pytest.approx([next_loss] * 2, abs=1e-4)
    assert next_loss < run.metrics[0]["loss"] - 1


def test_a_checkpoint_goes_on_in_another_precision():
    first, second = (tiny.job("sft", PAIRS, precision=kind) for kind in ("bf16", "fp32"))
    first.advance(0, [0], bool)
    second.restore(1, first.save())
    right = dict(masters(first.save()))
    torch.testing.assert_close(dict(masters(second.save())), right, atol=0, rtol=0)
    first.advance(1, [0], bool)
    first.restore(1, second.save())
    torch.testing.assert_close(dict(masters(first.save())), right, atol=0, rtol=0)


def test_the_whole_chain_by_the_command(capsys, monkeypatch):
    common = ["--data", "pairs.jsonl", "--steps", 2, "--max-new-tokens", 4, "--quiet"]
    assert command("sft", "--model", tiny.folder(), *common, "--out", "sft") == 0
    assert command("reward", "--model", "sft", *common, "--out", "judge") == 0
    assert (
        command(
            "ppo", "--model", "sft", "--reward", "judge", "mine.py:pay", *common, "--out", "ppo"
        )
        == 0
    )
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("longer_wins", "reward/judge", "kl", "before:"))
    assert command("eval", "ppo", "--quiet") == 0
    assert shown.endswith(capsys.readouterr().out)  # the run ended with this very comparison
    saved = json.loads(Path("ppo/evaluation.json").read_text())
    assert playout.evaluate("ppo").mean == saved["mean"]
    assert "reward/judge" not in playout.lm.evaluate("ppo", reward="mine.py:pay").measures
    monkeypatch.setattr("sys.stdin", io.StringIO("what is\n"))
    assert command("chat", "ppo", "--max-new-tokens", 3) == 0
    said = capsys.readouterr().out
    assert said.startswith("before: ") and "\nafter: " in said
    assert said.replace("\n", "").replace("\t", "").isprintable()


def test_the_command_prints_json_and_never_loads_jax():
    words = ["lm", "dpo", "--model", str(tiny.folder()), "--data", "pairs.jsonl", "--steps", "2"]
    program = "import sys, playout.cli as c; sys.exit(c.main(sys.argv[1:]) or 'jax' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program, *words, "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["steps"] == 2 and found["seconds_per_step"] > 0 and Path(found["run"]).is_dir()
    assert "Training on 10, holding out 2" in done.stderr


def test_labels_are_appended_and_can_be_trained_on(monkeypatch, capsys):
    Path("asks.jsonl").write_text("".join(json.dumps({"prompt": [user(x)]}) + "\n" for x in "abcd"))
    words = [
        "--model",
        tiny.folder(),
        "--data",
        "asks.jsonl",
        "--out",
        "mine.jsonl",
        "--max-new-tokens",
        3,
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("2\nwhat\ns\n1\nq\n"))
    assert command("label", *words) == 0
    assert "Added 2 pairs" in capsys.readouterr().out
    Path("mine.jsonl").write_text(Path("mine.jsonl").read_text().strip())
    offered = []

    def choose(prompt, answers):
        offered.append(answers)
        return 1

    assert (
        playout.lm.label(tiny.folder(), "asks.jsonl", "mine.jsonl", choose=choose, max_new_tokens=3)
        == 2
    )
    rows = [json.loads(line) for line in Path("mine.jsonl").read_text().splitlines()]
    assert [row["prompt"] for row in rows] == [[user(x)] for x in "acbd"]
    assert [rows[-1][side] for side in ("rejected", "chosen")] == [
        [assistant(x)] for x in offered[-1]
    ]
    assert tiny.train("dpo", "mine.jsonl", steps=3, batch_size=4).metrics[-1]["accuracy"] == 1
    with pytest.raises(PlayoutError, match="line 1: this is not a pair"):
        playout.lm.label(tiny.folder(), "asks.jsonl", "asks.jsonl")


def test_a_labelled_pair_keeps_the_tools_that_its_answers_were_offered():
    tools = [{"type": "function", "function": {"name": "add"}}]
    rows = [{"prompt": [user("a")], "tools": tools}]
    playout.lm.label(tiny.folder(), rows, "mine.jsonl", choose=lambda *_: 0, max_new_tokens=3)
    assert json.loads(Path("mine.jsonl").read_text())["tools"] == tools


def test_a_reward_that_fails_leaves_a_run_to_resume():
    calls = []

    def failing(completions):
        calls.append(1)
        return tiny.lengths(completions) if len(calls) < 3 else 1 / 0

    with pytest.raises(PlayoutError, match=r"(?s)ZeroDivisionError.*saved as it was at step 2"):
        tiny.train("grpo", PAIRS, reward=failing, out="run", steps=4)
    with pytest.raises(PlayoutError, match="data was a Python object"):
        playout.resume("run")
    with pytest.raises(PlayoutError, match="has changed"):
        playout.resume("run", data=PAIRS[1:], reward=tiny.lengths, quiet=True)
    assert playout.resume("run", data=PAIRS, reward=tiny.lengths, quiet=True).steps == 4


def test_a_start_or_a_judge_that_has_changed_is_noticed():
    start, judge = (tiny.train(method, "pairs.jsonl", steps=1) for method in ("sft", "reward"))
    options = dict(reward=[judge, "mine.py:pay"], reward_weights=(2, 3), holdout=2, steps=1)
    run = tiny.train("grpo", "pairs.jsonl", start, **options)
    assert playout.lm.evaluate(run).mean == run.score.mean
    shutil.copytree(start.path / "model", "kept")
    playout.resume(start, steps=2, quiet=True)
    with pytest.raises(PlayoutError, match="has moved or been trained further"):
        playout.resume(run.path, steps=2)
    assert playout.resume(run.path, steps=2, model="kept", quiet=True).steps == 2
    playout.resume(judge, steps=2, quiet=True)
    with pytest.raises(PlayoutError, match=r"reward model .* has changed"):
        playout.lm.evaluate(run.path)


def test_rows_that_were_trained_on_are_not_called_held_out():
    run = tiny.train("dpo", PAIRS, eval_data=PAIRS[:3], holdout=None, steps=1)
    assert "3 of which were also trained on" in str(run.score)
    assert str(playout.lm.evaluate(run, PAIRS)).startswith("On the given rows,")
    run = tiny.train("dpo", PAIRS, holdout=3, steps=1)
    assert playout.lm.evaluate(run.path, PAIRS) == run.score


def test_another_users_run_needs_trust_for_its_reward(monkeypatch, tmp_path):
    run = tiny.train("grpo", "pairs.jsonl", reward="mine.py:pay", steps=1, holdout=2).path
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    for use in (playout.resume, playout.evaluate):
        with pytest.raises(PlayoutError, match="--trust"):
            use(run)
    assert playout.evaluate(run, trust=True).episodes == 2
    assert isinstance(playout.load(run).reply("one", max_new_tokens=2), str)
    config = json.loads((run / "config.json").read_text())
    config["settings"]["trust_remote_code"] = True
    (run / "config.json").write_text(json.dumps(config))
    with pytest.raises(PlayoutError, match="--trust"):
        playout.load(run)


def test_a_models_own_code_and_pickles_never_run():
    start = shutil.copytree(tiny.folder(), Path("start"))
    torch.save(tiny.plain(start).state_dict(), start / "pytorch_model.bin")
    (start / "model.safetensors").unlink()
    with pytest.raises(PlayoutError, match="pickle"):
        tiny.train("sft", PAIRS, start)
    (start / "own.py").write_text("open('ran', 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (start / "config.json").write_text(json.dumps(config))
    with pytest.raises(PlayoutError, match="--trust-remote-code"):
        tiny.train("sft", PAIRS, start)
    assert not Path("ran").exists() and not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("dop", "Did you mean dpo"),
        ("grpo", "needs --reward"),
        ("sft --batchsize 2", "Did you mean --batch-size"),
        ("sft --model ./nowhere", "no folder ./nowhere"),
        ("sft --data nowhere.jsonl", "Cannot read nowhere.jsonl"),
        ("sft --columns promt=a", "Did you mean prompt"),
        ("sft --holdout 12", "would leave none"),
        ("sft --until 1", "ppo or grpo"),
        ("sft --out taken", "never overwritten"),
        ("dpo --loss ipo --label-smoothing 0.1", "IPO has none"),
        ("ppo --reward format --reward-weights 1 2", "1 rewards, but 2"),
    ],
)
def test_mistakes_exit_with_one_message(words, cause, capsys):
    Path("taken/model").mkdir(parents=True)
    task, *more = words.split()
    assert command(task, "--model", tiny.folder(), "--data", "pairs.jsonl", "--quiet", *more) == 2
    assert cause in capsys.readouterr().err
    assert not Path("runs").exists()
