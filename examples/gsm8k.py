"""GRPO on GSM8K's word problems, with a picture of accuracy and answer length over training.

    python examples/gsm8k.py train.jsonl test.jsonl --minutes 10

The files are as OpenAI published them, with `question` and `answer` columns.
"""

import argparse

import numpy as np

import playout
from playout.reporting import plots


def picture(run, title: str):
    """Each point is the mean of a twelfth of the steps, with its 95% interval."""
    figure, panels = plots.figure(title, panels=2)
    parts = np.array_split(run.metrics, min(12, max(1, run.steps // 2)))
    for axes, name, label in zip(
        panels, ("reward", "length"), ("accuracy", "tokens in an answer"), strict=True
    ):
        values = [[row[name] for row in part] for part in parts]
        margins = [1.96 * np.std(x, ddof=1) / np.sqrt(len(x)) for x in values]
        middles = [np.mean([row["step"] for row in part]) for part in parts]
        means = np.array([np.mean(x) for x in values])
        plots.curve(axes, middles, means, np.array(margins), "sampled in training")
        held_out = run.score.measures[name]
        mean, low, high = np.array([list(x.values()) for x in (held_out.before, held_out.after)]).T
        errors = [mean - low, high - mean]
        axes.errorbar([0, run.steps], mean, errors, fmt="o", label="greedy, on the test file")
        axes.set(xlabel="steps", ylabel=label, ylim=(0, None))
        axes.legend(frameon=False, fontsize="small")
    return plots.save(figure, str(run.path / "gsm8k.png"), "gsm8k")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("eval_data")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--max-new-tokens", type=int, default=192)
    parser.add_argument("--out")
    args = parser.parse_args()
    run = playout.lm.train("grpo", reward="maths", **vars(args))
    print(run.score)
    print(picture(run, f"GRPO on GSM8K: {args.model.rpartition('/')[2]}"))
