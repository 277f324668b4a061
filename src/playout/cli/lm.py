import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from playout import lm
from playout.cli.arguments import Parser, Result
from playout.cli.train import summary
from playout.errors import unknown
from playout.lm.settings import METHODS, Judging, Labelling, Replying
from playout.runs.plan import Plan
from playout.runs.progress import waiting
from playout.runs.settings import build
from playout.runs.text import shown

TASKS = {name: text for name, (_, text) in METHODS.items()} | {
    "label": "choose between pairs of answers, to make data for reward or dpo",
    "eval": "compare a run's model with its start",
    "chat": "talk to both",
}
DATA = "JSONL, JSON, CSV, Parquet, a saved data set, or hf:NAME"
REWARDS = "exact, maths, format, tests, file.py:name or a reward model; several are added"


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    task = words[0] if words else "--help"
    if task not in TASKS and not task.startswith("-"):
        raise unknown("task", task, TASKS)
    every = "; ".join(f"{name}: {text}" for name, text in TASKS.items())
    parser.add_argument("task", metavar="|".join(TASKS), help=TASKS.get(task, every))
    if task in (*METHODS, "label"):
        parser.add_argument("--model", required=True, help="a hub name, a folder or a run")
        parser.add_argument("--data", required=True, metavar="FILE", help=DATA)
    elif task in TASKS:
        parser.add_argument("run", metavar="RUN", help="a run folder")
        parser.add_trust()
    if task in (*METHODS, "eval"):
        parser.add_argument("--reward", nargs="+", action="extend", metavar="R", help=REWARDS)
    if task in METHODS:
        parser.add_config()
        parser.add_tracking()
        parser.add_argument("--eval-data", metavar="FILE", help="instead of holding rows out")
        parser.add_argument("--out", metavar="RUN", help="a new folder (runs/METHOD-MODEL)")
        parser.add_settings(Plan, "when to stop")
        parser.add_settings(METHODS[task][0], task)
    elif task == "label":
        parser.add_argument("--out", required=True, metavar="FILE", help="a JSONL file to add to")
        parser.add_settings(Labelling, "the answers")
    elif task == "eval":
        other = "instead of the rows that the run held out"
        parser.add_argument("--data", "--eval-data", metavar="FILE", help=other)
        parser.add_argument("--model", help="the run's start, if that has moved")
        parser.add_argument("--quiet", action="store_true", help="show no progress")
        parser.add_settings(Judging, "the comparison")
    elif task == "chat":
        parser.add_settings(Replying, "the replies")


def main(args: Namespace) -> Result:
    if args.task == "label":
        added = lm.label(args.model, args.data, args.out, **args.settings)
        return Result(f"Added {added:,} pairs to {args.out}.", lambda: {"pairs": added})
    if args.task == "chat":
        turns = list(_chat(args))
        return Result("", lambda: {"turns": turns})
    options = {"reward": args.reward, "quiet": args.quiet, **args.settings}
    if args.task == "eval":
        comparison = lm.evaluate(args.run, args.data, model=args.model, trust=args.trust, **options)
        return Result(comparison.report(), lambda: asdict(comparison))
    options |= {"eval_data": args.eval_data, "out": args.out}
    return summary(lambda: lm.train(args.task, args.model, args.data, **options))


def _chat(args: Namespace) -> Iterator[dict[str, str]]:
    """Each model goes on from its own replies."""
    chat = build(Replying, args.settings).chat
    with waiting("Opening the models", False):
        models = {
            name: lm.load(args.run, start=name == "before", trust=args.trust)
            for name in ("before", "after")
        }
    histories: dict[str, list[Any]] = {name: [] for name in models}
    print("Type a message. An empty line starts afresh, and Ctrl-D ends.", file=sys.stderr)
    for line in sys.stdin:
        if not (said := line.rstrip("\r\n")).strip():
            histories = {name: [] for name in models}
            continue
        turn = {"prompt": said}
        for name, model in models.items():
            histories[name].append({"role": "user", "content": said})
            prompt = histories[name] if (model.chat if chat is None else chat) else said
            turn[name] = model.reply(prompt, **args.settings)
            histories[name].append({"role": "assistant", "content": turn[name].strip()})
            print(f"{name}: {shown(turn[name].strip())}\n", flush=True)
        yield turn
