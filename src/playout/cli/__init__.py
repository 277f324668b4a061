"""The command line. Each command's module has `add_arguments(parser, words)` and `main(args)`."""

import contextlib
import gc
import importlib
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from playout import __version__
from playout.cli.arguments import Parser, Result
from playout.errors import PlayoutError, unknown

COMMANDS = {
    "train": "train an algorithm on an environment",
    "resume": "go on with a run from its last checkpoint",
    "eval": "score a run's policy on fresh episodes",
    "list": "show the algorithms and environments",
}


def run() -> NoReturn:
    # Imports and tracing make many lasting objects; rescanning them is a sixth of a short run.
    gc.set_threshold(100_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def main(words: Sequence[str]) -> int:
    try:
        args = _parse(words)
        with _output_diverted(args.json):
            result: Result = args.main(args)
    except PlayoutError as error:
        print(f"playout: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("playout: stopped.", file=sys.stderr)
        return 130
    print(json.dumps(_strict(result.data)) if args.json else result.text)
    return result.status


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


@contextlib.contextmanager
def _output_diverted(divert: bool) -> Iterator[None]:
    """Sends what an environment prints, even from C or a worker, to standard error."""
    if not divert:
        yield
        return
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _strict(data: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(data, dict):
        return {key: _strict(value) for key, value in data.items()}
    return None if isinstance(data, float) and not math.isfinite(data) else data
