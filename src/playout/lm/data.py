"""Rows as tokens: fitted to a length, counted, split for holding out, and dealt into batches."""

import functools
import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError, describe
from playout.lm import forms, records
from playout.lm.encoding import Encoder, Tokens
from playout.lm.forms import Example
from playout.lm.settings import Labelling, Reward, Training

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 100
DOCUMENT_PROMPT = 16  # tokens of a row that is all one text, from which a sample goes on


class Item(NamedTuple):
    example: Example
    prompt: np.ndarray
    replies: list[list[Tokens]]  # for each of the example's, its texts

    @property
    def texts(self) -> list[Tokens]:
        return [text for reply in self.replies for text in reply]


@dataclass
class Data:
    label: str
    items: list[Item]
    counts: Counter[str]  # of rows that were shortened or dropped, by the reason

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for item in self.items:
            for ids in (item.prompt, *(text.ids for text in item.texts)):
                digest.update(ids.tobytes() + b"|")
        return digest.hexdigest()

    def __str__(self) -> str:
        notes = "".join(f"; {count:,} {reason}" for reason, count in self.counts.items())
        return f"{self.label}: {len(self.items):,} rows{notes}."


def examples(source: Any, settings: Training | Labelling) -> list[Example]:
    """Needs no model, so that a bad row is found before one is loaded."""
    mapped = forms.mapping(settings.columns)
    openers = ("prompt", "messages", "instruction", "input", "chosen", "text")
    headings = list(mapped.values()) or [name for role in openers for name in forms.HEADINGS[role]]
    return [
        forms.example(where, row, settings.needs, mapped, settings.chat)
        for where, row in records.read(source, headings)
    ]


def encode(
    label: str,
    rows: Sequence[Example],
    encoder: Encoder,
    settings: Training | Labelling,
    context: int,
) -> Data:
    """`context` is the longest text that the model takes."""
    limit = min(settings.max_length, context)
    if settings.needs == "prompt":
        limit = min(limit, context - min(settings.max_new_tokens, context // 2))
    data = Data(label, [], Counter())
    for example in rows:
        try:
            item, fate = _fitted(_encoded(example, encoder, isinstance(settings, Reward)), limit)
        except Exception as error:  # a template may refuse a conversation, in its own words
            raise PlayoutError(
                f"{example.where}: the chat template refuses it. {describe(error)}"
            ) from error
        data.items += [item] if item else []
        data.counts.update([fate] if fate else [])
    if not data.items:
        raise PlayoutError(f"Nothing is left of {data} Check the rows, and --max-length.")
    return data


def _encoded(example: Example, encoder: Encoder, whole: bool) -> Item:
    prompt, tools = example.prompt, example.roles.get("tools")
    if whole:
        replies = [[encoder.whole(prompt, reply, tools)] for reply in example.replies]
    else:
        replies = [encoder.replies(prompt, reply, tools) for reply in example.replies]
    if not prompt and replies:
        ids = replies[0][0].ids[:-1][:DOCUMENT_PROMPT]
    elif replies and replies[0] and not whole:
        ids = replies[0][0].ids[: replies[0][0].targets[0]]
    else:
        ids = np.array(encoder.prompt(prompt, tools), np.int32)
    return Item(example, ids, replies)


def _fitted(item: Item, limit: int) -> tuple[Item | None, str]:
    """A reply may lose its end. A prompt is never cut, as that would change the question."""
    replies, too_long = item.example.replies, f"dropped as longer than {limit:,} tokens"
    if len(replies) == 1 and not (item.texts and _says_something(replies[0])):
        return None, "dropped for having no reply"
    if not replies and not forms.as_text(item.example.prompt).strip():
        return None, "dropped for having no prompt"
    if len(replies) == 2 and replies[0] == replies[1]:
        return None, "dropped as chosen and rejected are the same"
    if max(len(item.prompt), 0, *(len(text.ids) for text in item.texts)) <= limit:
        return item, ""
    cut = [[text.cut(limit) for text in reply] for reply in item.replies]
    cut = [[text for text in reply if len(text.targets)] for reply in cut]
    if (
        not cut
        or not all(cut)
        or (len(cut) == 2 and np.array_equal(cut[0][-1].ids, cut[1][-1].ids))
    ):
        return None, too_long
    return item._replace(replies=cut), f"shortened to {limit:,} tokens"


def _says_something(reply: forms.Text) -> bool:
    if isinstance(reply, str):
        return bool(reply.strip())
    said = (turn for turn in reply if turn["role"] == "assistant")
    return any(turn["content"].strip() or turn.get("tool_calls") for turn in said)


def split(items: Sequence[Item], holdout: int | None) -> tuple[list[Item], list[Item]]:
    """Rows to train on, and rows to hold out.

    The hash of its opening decides, so no conversation is on both sides, and every method and
    seed that is given the same file holds out the same ones first.
    """
    if holdout is not None and holdout >= len(items):
        raise PlayoutError(f"Holding out {holdout:,} of {len(items):,} rows would leave none.")
    if holdout is None:
        holdout = min(math.ceil(HELD_OUT_SHARE * len(items)), MOST_HELD_OUT, len(items) - 1)
    sides = _split([forms.opening(item.example).encode() for item in items], holdout)
    if not sides:  # as where every row opens with the same worked example
        sides = _split([item.prompt.tobytes() for item in items], holdout)
    held = set(sides)
    return [item for i, item in enumerate(items) if i not in held], [items[i] for i in sides]


def _split(keys: list[bytes], holdout: int) -> list[int]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[hashlib.sha256(key).digest()].append(index)
    held: list[int] = []
    for _, group in sorted(groups.items()):
        # One with very many rows stays, or training could lose most of its data.
        if len(held) < holdout and len(held) + len(group) <= max(holdout, len(keys) // 2):
            held += group
    return held


def seen(items: Sequence[Item], held_out: Sequence[Item]) -> int:
    """How many of the held-out rows ask what some training row does."""

    def asked(item: Item) -> str:
        return forms.as_text(item.example.prompt or item.example.replies[0])

    trained_on = set(map(asked, items))
    return sum(asked(item) in trained_on for item in held_out)


def batch(count: int, size: int, step: int, seed: int) -> list[int]:
    """A step's rows. Each pass has its own order, and a batch runs on into the next pass."""
    places = range(step * size, (step + 1) * size)
    return [int(_order(count, place // count, seed)[place % count]) for place in places]


@functools.lru_cache(2)
def _order(count: int, epoch: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
