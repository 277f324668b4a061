"""GRPO on a task that a small model learns in two minutes: name the last of five words.

    python examples/last_word.py

The held-out prompts are made of words that training never shows.
"""

import random
import re

WORDS = """
acorn anchor apple arrow attic badge bakery balloon banana barrel basket beach beard bell bench
berry bicycle blanket boat bone book bottle branch bread brick bridge broom bucket butter button
cabin cake camel camera candle canyon carpet carrot castle cave chain chair chalk cheese cherry
chimney circle cliff clock cloud coat coffee coin comet copper corn cotton crown cup curtain desert
diamond doctor dolphin donkey door dragon drum eagle elbow engine farmer feather fence finger flag
flute forest fork fountain fox frog garden garlic ghost glass glove goat grape guitar hammer harbor
hat helmet hill honey horse hotel island jacket jungle kettle key kitchen kite knife ladder lake
lamp leaf lemon letter lion lizard magnet mango map marble meadow milk mirror monkey moon mountain
mouse museum nail needle nest ocean olive onion orange oven owl paper parrot peach pearl pencil
pepper piano pillow pirate planet plate pocket pond potato pumpkin puzzle queen rabbit radio rain
ribbon rice river road robot rocket rope rose saddle salt sand school shadow sheep shell ship shirt
shoe silver snake snow soap sock soup spider spoon star statue stone storm sugar swan sword table
teacher temple tent thunder ticket tiger tomato tower train tree truck tunnel turtle umbrella
valley village violin wagon wallet whale wheel window winter wolf wool zebra
""".split()


def rows(count: int, held_out: bool = False, seed: int = 0) -> list[dict]:
    words = [word for i, word in enumerate(WORDS) if (i % 4 == 0) == held_out]
    draw = random.Random(seed)
    lists = [draw.sample(words, 5) for _ in range(count)]
    question = "What is the last word in this list: {}? Reply with that word only."
    prompts = [[{"role": "user", "content": question.format(", ".join(x))}] for x in lists]
    return [{"prompt": p, "words": x, "answer": x[-1]} for p, x in zip(prompts, lists, strict=True)]


def reward(completions, words, **columns) -> list[float]:
    """1 for naming the last word and none of the others, even within a sentence."""
    named = [set(re.findall(r"[a-z]+", reply[0]["content"].lower())) for reply in completions]
    return [float(said & set(x) == {x[-1]}) for said, x in zip(named, words, strict=True)]


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", **options):
    """The built-in reward pays only for the bare word, which the model never gives at first."""
    import playout

    limits = dict(max_new_tokens=16, until=0.95, steps=100)
    held_out = rows(100, held_out=True)
    return playout.lm.train(
        "grpo", model, rows(1000), reward="exact", eval_data=held_out, **limits, **options
    )


if __name__ == "__main__":
    print(main().score)
