"""The whole of RLHF in small: SFT, preferences, a reward model, and PPO with and without its KL.

    python examples/rlhf.py

The model learns to write short reviews, and is then taught to write glad ones. A rule stands in
for the person who would choose between answers. The judge at the end takes no part in training:
it is a sentiment classifier, and it pays only for a review that ends and does not repeat itself.
"""

import argparse
import functools
import random
import re
from pathlib import Path

import playout

PLACES = "cafe hotel bakery diner inn canteen bistro pub tavern hostel pizzeria teahouse".split()
OCCASIONS = "breakfast lunch dinner brunch supper birthday meeting weekend holiday party".split()
TIMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
THINGS = "soup bread coffee staff service room view music garden dessert salad table".split()
PRAISE = "wonderful excellent lovely superb delightful perfect charming splendid".split()
BLAME = "dreadful awful terrible horrible dismal miserable disappointing dirty".split()
NEITHER = "ordinary average plain passable".split()


def reviews() -> list[dict]:
    """As many sour as glad."""
    draw, rows = random.Random(0), []
    for prompt in (
        f"Review your {t} {o} at the {p}." for t in TIMES for o in OCCASIONS for p in PLACES
    ):
        count = draw.randint(1, 3)
        parts = zip(
            draw.sample(THINGS, count), draw.sample(PRAISE + BLAME + NEITHER, count), strict=True
        )
        review = " ".join(f"The {thing} was {word}." for thing, word in parts)
        rows.append({"instruction": prompt, "output": review})
    draw.shuffle(rows)
    return rows


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def gladder(prompt, answers) -> int | None:
    first, second = (sum((w in PRAISE) - (w in BLAME) for w in words(text)) for text in answers)
    return None if first == second else int(second > first)


@functools.cache
def classifier():
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return transformers.pipeline("text-classification", name)


def judge(completions, **columns) -> list[float]:
    def sound(text: str) -> bool:
        long = [word for word in words(text) if len(word) > 3]
        return text.endswith(".") and len(long) == len(set(long))

    verdicts = zip(completions, classifier()(completions), strict=True)
    return [float(sound(text) and found["label"] == "POSITIVE") for text, found in verdicts]


def unique(completions, **columns) -> list[float]:
    """Whether no other prompt got the same review."""
    return [float(completions.count(text) == 1) for text in completions]


def main(model: str, out: Path, seed: int) -> dict:
    rows, train = reviews(), functools.partial(playout.lm.train, max_new_tokens=32, seed=seed)
    sft = train("sft", model, rows, steps=30, batch_size=16, out=out / "sft")
    pairs = out / "pairs.jsonl"
    playout.lm.label(sft, rows[:300], pairs, choose=gladder, max_new_tokens=32, seed=seed)
    reward = train("reward", sft, pairs, steps=40, out=out / "reward")
    print(f"Reward model:\n{reward.score}\n")
    results = {}
    for name, beta in (("with-kl", 0.5), ("without-kl", 0.0)):
        ppo = train("ppo", sft, rows, reward=reward, beta=beta, steps=60, out=out / name)
        results[name] = playout.lm.evaluate(ppo, reward=[reward, judge, unique], sample=True)
        print(f"PPO {name}:\n{results[name]}\n")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--out", type=Path, default=Path("runs/rlhf"))
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
