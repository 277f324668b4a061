"""The folders in fixtures/ stand for users' own. They are never made anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import playout

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
SWING, POLE = [0.6, 0.8, -1], [0.1, -0.2, 0.05, 0.3]
QUESTIONS = {
    "ppo": lambda x: [x.value(SWING), *x.act(SWING), *x.act(SWING)],
    "dqn": lambda x: [x.value(POLE), x.act(POLE)],
    "sac": lambda x: [x.value(SWING), *x.act(SWING)],
    "q-learning": lambda x: [x.value(24), x.act(24)],
    "clone": lambda x: x.probabilities(POLE),
    "alphazero": lambda x: x.analyse([4], simulations=0)[:2],
    "league": lambda x: x.analyse([0, 2]).value,
    "bandit": lambda x: list(x.scores().values()),
    "lm-dpo": lambda x: list(x.reply("one", max_new_tokens=4).encode()),
}


@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_run_of_format_1_answers_as_it_did_and_goes_on(kind):
    run = shutil.copytree(FORMAT_1 / kind, "run")
    right = json.loads((FORMAT_1 / "answers.json").read_text())[kind]
    assert np.ravel(QUESTIONS[kind](playout.load(run))) == pytest.approx(right, rel=1e-4, abs=1e-6)
    assert kind in playout.report(run, replay=False).path.read_text()
    if kind not in ("clone", "bandit", "lm-dpo"):  # whose data is not in the folder
        log = Path(run, "metrics.jsonl").read_text()
        steps = 2 * json.loads(log.splitlines()[-1])["step"]
        assert playout.resume(run, steps=steps, quiet=True).steps == steps
        assert Path(run, "metrics.jsonl").read_text().startswith(log)
