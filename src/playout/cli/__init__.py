"""The command line. Each command's module has `add_arguments(parser, words)` and `main(args)`."""

import contextlib
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn, TextIO

from playout import __version__
from playout.cli.arguments import Parser, Result
from playout.errors import PlayoutError, unknown
from playout.runs import team
from playout.runs.progress import waiting
from playout.runs.text import json_text

COMMANDS = {
    "train": "train an algorithm on an environment or a game",
    "resume": "go on with a run from its last checkpoint",
    "eval": "score a run's policy on fresh episodes, or its player against an opponent",
    "audit": "check what a run does, independently of its reward",
    "play": "play a game against a run, in the terminal",
    "check": "find faults in an environment or a game, and recommend an algorithm",
    "tune": "search for settings, and confirm the winner on fresh seeds",
    "report": "write one HTML page about some runs",
    "watch": "write a GIF or an MP4 of a run's policy",
    "export": "write a run's policy as ONNX, CSV or a merged model",
    "clone": "fit a policy to recorded demonstrations or games",
    "solve": "find an MDP's best policy, with an error bound",
    "bandit": "compare bandit strategies, fit one to a log, or value a policy from a log",
    "lm": "train a language model, label answers, or compare it with its start",
    "demo": "reproduce a textbook result, with a picture",
    "list": "show the algorithms, environments, strategies and demos",
}


def run() -> NoReturn:
    # Imports and tracing make many lasting objects; rescanning them is a sixth of a short run.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        status = 1
    if team.abandoned:  # leaving in good order would wait for the others, who wait for us
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def main(words: Sequence[str]) -> int:
    try:
        with waiting("Working", quiet=_keeps_the_terminal(words)):
            args = _parse(words)
            output = _diverted_output() if args.json else sys.stdout
            result: Result = args.main(args)
    except PlayoutError as error:
        print(f"playout: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("playout: stopped.", file=sys.stderr)
        return 130
    if not team.joined.leads:
        return result.status
    with contextlib.suppress(BrokenPipeError):  # as under `| head`
        print(
            json_text(result.data()) if args.json else result.text,
            file=output,
            flush=True,
        )
    return result.status


def _keeps_the_terminal(words: Sequence[str]) -> bool:
    """Whether it was told to be quiet, or waits for a person."""
    asks = [*words[:1]] == ["play"] or [*words[:2]] in (["lm", "chat"], ["lm", "label"])
    return asks or "--quiet" in words


def _parse(words: Sequence[str]) -> Any:
    if words and words[0] in COMMANDS:
        command = importlib.import_module(f"{__name__}.{words[0]}")
        parser = Parser(prog=f"playout {words[0]}", description=COMMANDS[words[0]])
        command.add_arguments(parser, words[1:])
        parser.add_argument(
            "--json", action="store_true", help="print one JSON object, and no more"
        )
        parser.set_defaults(main=command.main)
        return parser.parse(words[1:])
    if words and not words[0].startswith("-"):
        raise unknown("command", words[0], COMMANDS)
    parser = Parser(prog="playout", description="Reinforcement learning with one command.")
    parser.add_argument("--version", action="version", version=f"playout {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, text in COMMANDS.items():
        commands.add_parser(name, help=text)
    return parser.parse(words or ["--help"])


def _diverted_output() -> TextIO:
    """Keeps standard output for us. All else printed, even from C or at exit, goes to errors."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    return os.fdopen(original, "w")
