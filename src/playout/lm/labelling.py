"""Collecting preferences: two sampled answers to a prompt, and a person's choice between them."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from playout.errors import PlayoutError
from playout.lm import data, forms, records
from playout.lm.forms import Text
from playout.lm.model import Model, context_of
from playout.lm.sampling import Sampler
from playout.lm.settings import Labelling
from playout.lm.storage import Source
from playout.runs.sitting import Folder
from playout.runs.text import shown

TRIES = 4  # to draw two answers that differ
Choose = Callable[[Text, Sequence[str]], int | None]


def label(model: Folder, prompts: Any, out: Folder, how: Labelling, choose: Choose | None) -> int:
    file, examples = Path(out).expanduser(), data.examples(prompts, how)
    done = _labelled(file)
    source = Source.find(model, how.trust_remote_code)
    encoder, context = source.encoder(how), context_of(source.config())
    found = data.encode(records.label_of(prompts), examples, encoder, how, context)
    print(found, file=sys.stderr)
    longest = max(len(item.prompt) for item in found.items) + how.max_new_tokens
    opened = Model(source, how.device, how.precision, longest)
    sampler, added = Sampler(opened, encoder.ends, how.max_new_tokens, how.temperature), 0
    for number, item in enumerate(found.items):
        prompt, rng = item.example.prompt, np.random.default_rng([how.seed, number])
        if json.dumps(prompt) in done:
            continue
        drawn = (sampler([item.prompt] * 2, rng) for _ in range(TRIES))
        draws = ([encoder.text(ids, prompt) for ids in pair] for pair in drawn)
        if not (answers := next((pair for pair in draws if pair[0] != pair[1]), None)):
            print(f"{item.example.where}: skipped, as the answers are all alike.", file=sys.stderr)
            continue
        try:
            better = (choose or _ask)(prompt, answers)
        except EOFError:
            break
        if better is not None:
            replies = [forms.reply_to(prompt, answer) for answer in answers]
            row = {"prompt": prompt, "chosen": replies[better], "rejected": replies[1 - better]}
            tools = item.example.roles.get("tools")  # the template writes them into the prompt
            _append(file, row | {"tools": tools} if tools else row)
            done.add(json.dumps(prompt))
            added += 1
    return added


def _labelled(file: Path) -> set[str]:
    """The prompts that the file has pairs for. It must be one that pairs can be added to."""
    if file.suffix.lower() != ".jsonl":
        raise PlayoutError(f"Pairs are appended to a .jsonl file, which {file} is not.")
    _append(file, None)  # before anyone has made a choice that could be lost
    rows = records.read(file, ()) if file.read_bytes().strip() else []
    for where, row in rows:
        if not row.keys() >= {"prompt", "chosen", "rejected"}:
            raise PlayoutError(f"{where}: this is not a pair. Choose another file for --out.")
    return {json.dumps(row["prompt"]) for _, row in rows}


def _append(file: Path, row: dict[str, Any] | None) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a+b") as stream:
            if row is None:
                return
            stream.seek(max(stream.tell() - 1, 0))
            gap = "" if stream.read(1) in (b"", b"\n") else "\n"
            stream.write(f"{gap}{json.dumps(row)}\n".encode())
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise PlayoutError(f"Cannot write {file}: {error.strerror}.") from error


def _ask(prompt: Text, answers: Sequence[str]) -> int | None:
    parts = [forms.as_text(prompt), *(f"[{i}] {text}" for i, text in enumerate(answers, 1))]
    print("", *map(shown, parts), sep="\n\n", end="\n\n", file=sys.stderr)
    while True:
        print("Which is better? 1, 2, s to skip, q to quit: ", end="", file=sys.stderr, flush=True)
        if (key := input().strip().lower()) == "q":
            raise EOFError
        if key in ("1", "2", "s"):
            return None if key == "s" else int(key) - 1
