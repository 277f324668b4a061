import asyncio
import contextlib
import os
import shutil
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import tiny
from tiny import assistant, user

from playout.errors import PlayoutError
from playout.lm import forms
from playout.lm.rewards import Rewards
from playout.lm.sandbox import Sandbox
from playout.lm.settings import GRPO

GSM8K = "She sold 48/2 = <<48/2=24>>24 in May.\n#### 1,072"
needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="no bubblewrap")


def paid(reward, texts, weights=(), part="reward", finished=True, **row):
    example = forms.example("row 1", {"prompt": "q", **row}, "prompt", {}, None)
    rewards = Rewards(reward, GRPO(), weights)
    rewards.require([example])
    examples, ids, ended = ([x] * len(texts) for x in (example, np.array([5]), finished))
    return rewards(examples, texts, ids, np.array(ended))[part].tolist()


def test_exact():
    right = ["Paris", ' "paris." ', "<think>Rome?</think><answer>Paris</answer>", "So\n#### Paris"]
    assert paid("exact", [*right, "Paris or Rome", ""], answer="Paris") == [1, 1, 1, 1, 0, 0]
    assert paid("exact", ["5", "-5", ".5", "5."], answer=5.0) == [1, 0, 0, 1]
    assert paid("exact", ["a", "b", "c"], answer=["a", "b"]) == [1, 1, 0]
    assert paid("exact", ["a", "b", "c"], answer={"value": "a", "aliases": ["b"]}) == [1, 1, 0]
    assert paid("exact", [r"So \boxed{1072}.", "1,072", "1,0,72"], answer=GSM8K) == [1, 1, 0]


def test_maths():
    right = ["#### 1072", "2 and 3 make $1,072.", r"\boxed{1072.0}", "<answer>1072</answer> 5"]
    assert paid("maths", [*right, "24", "1072, so 7", ""], answer=GSM8K) == [1, 1, 1, 1, 0, 0, 0]
    assert paid("maths", ["0.5", r"$\frac{2}{4}$", "2"], answer=r"\frac{1}{2}") == [1, 1, 0]
    assert paid("maths", ["0", "1"], answer=0) == [1, 0]
    headed = "#### Step 2\nThe answer is \\boxed{72}"
    assert paid("maths", [headed], answer=72) + paid("maths", [headed], answer=2) == [1, 0]
    assert paid("maths", ["486", "2"], answer=r"2 \cdot 3^5") == [1, 0]


def test_maths_takes_no_passing_number_for_the_answer_of_a_text_that_was_cut_off():
    given = [
        "72",
        r"It is \boxed{\frac{144}{2}}. To check",
        "So\n#### 72.0",
        "<answer>72</answer> I",
    ]
    passing = ["48 and 24 make 72, which we must", "<think>Perhaps 72"]
    assert paid("maths", given + passing, finished=False, answer=72) == [1, 1, 1, 1, 0, 0]


def test_format():
    assert paid("format", ["<think>a\nb</think> 4", "4", "<think>a</think>"]) == [1, 0, 0]


def test_functions_are_called_as_trl_calls_them_and_added():
    def seen(prompts, completions, level, completion_ids, **columns):
        assert prompts == [[user("hi")]] * 2 and level == [3, 3] and completion_ids == [[5], [5]]
        assert completions == [[assistant("a")], [assistant("b")]]
        return [1, None]

    async def later(completions):
        return np.array([10, 20])

    row = {"prompt": [user("hi")], "level": 3}
    assert paid([seen, later], ["a", "b"], (2, 0.5), **row) == [7, 10]
    assert paid([seen, later], ["a", "b"], part="reward/later", **row) == [10, 20]
    assert np.isnan(paid(seen, ["a", "b"], **row)[1])


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (lambda completions: 1 / 0, r"ZeroDivisionError.*\n.*test_rewards.py"),
        (lambda completions: [1], "for each of its 2 completions"),
        (lambda completions: 1.0, "for each of its 2 completions"),
        (lambda completions: [1, float("nan")], "returned nan for row 1"),
        ("math", "Did you mean maths"),
        ("mine.py", "mine.py:name"),
        ("exact", "row 1: the exact reward needs its answer"),
    ],
)
def test_a_bad_reward_is_named(reward, cause):
    with pytest.raises(PlayoutError, match=cause):
        paid(reward, ["a", "b"])


def test_a_policy_is_no_reward_model():
    with pytest.raises(PlayoutError, match="not a reward model"):
        paid(tiny.folder(), ["a"])


def test_an_encoder_with_two_labels_gives_its_log_odds():
    import transformers

    words = tiny.tokenizer()
    sizes = dict(
        vocab_size=len(words), dim=8, n_layers=1, n_heads=2, hidden_dim=8, initializer_range=1.0
    )
    network = transformers.DistilBertForSequenceClassification(
        transformers.DistilBertConfig(**sizes)
    ).eval()
    network.save_pretrained("judge")
    words.save_pretrained("judge")
    texts = ["yes", "no no no"]
    logits = [network(**words(text, return_tensors="pt")).logits[0] for text in texts]
    assert paid("judge", texts) == pytest.approx([(x[1] - x[0]).item() for x in logits], abs=1e-4)


@needs_bubblewrap
@pytest.mark.parametrize(
    "row",
    [
        {"test_list": ["assert add(1, 2) == 3", "assert add(0, 0) == 0"]},
        {"test": "def check(f):\n    assert f(1, 2) == 3", "entry_point": "add"},
        {"tests": "['import math'\n 'assert add(1, 2) == n']", "test_setup_code": "n = 3"},
        {"tests": "class TestIt:\n  def test_it(self): assert add(1, 2) == 3"},
        {"tests": "if __name__ == '__main__':\n  assert add(1, 2) == 3"},
        {"tests": "def test_it():\n    assert add(1, 2) == 3"},
        {
            "tests": "import unittest\nclass T(unittest.TestCase):\n"
            "  def test_it(self): self.assertEqual(add(1, 2), 3)"
        },
    ],
)
def test_programs_are_paid_for_passing_their_tests(row):
    good, bad = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
    texts = [
        good,
        f"Here:\n```python3\n{good}```\n```\n3 3\n```",
        bad,
        "import os; os._exit(0)",
        "exit()",
    ]
    assert paid("tests", texts, **row) == [1, 1, 0, 0, 0]


@needs_bubblewrap
def test_an_answer_may_go_on_from_its_prompt():
    row = dict(prompt='def add(a, b):\n    """Sum."""\n', entry_point="add")
    texts = [
        "    return a + b\n\ndef cut(",
        "```python\ndef add(a, b): return a + b\n```",
        "    pass",
    ]
    assert paid("tests", texts, test="def check(f): assert f(1, 2) == 3", **row) == [1, 1, 0]


@needs_bubblewrap
@pytest.mark.parametrize("tests", [[{"input": "1", "output": "2"}], "def check(f): assert f()"])
def test_tests_that_anything_would_pass_are_refused(tests):
    with pytest.raises(PlayoutError, match="row 1: an empty answer passes"):
        paid("tests", ["pass"], tests=tests)


@needs_bubblewrap
def test_the_sandbox_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    (tmp_path / "mine").write_text("private")
    sandbox = Sandbox(seconds=20, megabytes=256)
    with socket.create_server(("127.0.0.1", 0)) as server:
        forbidden = [
            f"import socket; socket.create_connection({server.getsockname()}, 5)",
            f"open({str(tmp_path / 'mine')!r}).read()",
            "open('/outside', 'w')",
            "open('/dev/shm/outside', 'w')",
            "import os; open(os.path.dirname(os.__file__) + '/outside', 'w')",
            "import os; os.environ['A_SECRET']",
            "import os; os.fork()",
            "bytearray(2**29)",
            "[open(str(i), 'wb').write(bytes(2**25)) for i in range(3)]",
        ]
        assert [program for program in forbidden if sandbox.passes(program)] == []
    assert not (Path(os.__file__).parent / "outside").exists()
    allowed = "import threading; threading.Thread(target=print).start(); bytearray(2**26)"
    assert sandbox.passes(f"{allowed}; open('scratch', 'w').write('a')")


@needs_bubblewrap
def test_a_program_that_never_ends_is_stopped():
    import psutil

    assert not Sandbox(seconds=0.3, megabytes=257).passes("while True: pass")
    deadline = time.monotonic() + 30
    while any(
        str(257 * 2**20) in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])
    ):
        assert time.monotonic() < deadline


def test_with_no_sandbox_the_reward_is_refused(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(PlayoutError, match="needs a sandbox"):
        paid("tests", ["pass"], tests="assert True")


@pytest.mark.parametrize("kind", ["sleeps", "retries", "awaits"])
def test_a_reward_that_hangs_ends_the_run_and_keeps_its_steps(kind):
    calls = []

    def sleeps(completions, **columns):
        calls.append(None)
        time.sleep(100 * (len(calls) == 3))
        return tiny.lengths(completions)

    def retries(completions, **columns):
        while True:
            with contextlib.suppress(Exception):
                return sleeps(completions)

    async def awaits(completions, **columns):
        calls.append(None)
        await asyncio.sleep(100 * (len(calls) == 3))
        return tiny.lengths(completions)

    options = dict(reward=locals()[kind], reward_seconds=1, steps=4, out="run")
    with pytest.raises(PlayoutError, match=r"(?s)no answer in 1 s.*saved as it was at step 2"):
        tiny.train("grpo", [{"prompt": "one"}], **options)
