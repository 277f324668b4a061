from argparse import Namespace
from collections.abc import Sequence

from playout import api
from playout.cli.arguments import Parser, Result
from playout.cli.train import summary
from playout.runs.config import CODE
from playout.runs.plan import Plan
from playout.runs.team import Launch


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_run(CODE)
    for flag in ("--model", "--data", "--eval-data", "--reward"):
        moved = "a language model's, if its file has moved"
        parser.add_argument(
            flag, nargs="+" if flag == "--reward" else None, metavar="FILE", help=moved
        )
    parser.add_tracking()
    parser.add_settings(Plan, "when to stop (new totals for the whole run)")
    parser.add_settings(Launch, "several machines")


def main(args: Namespace) -> Result:
    names = ("env", "model", "data", "eval_data", "reward", "trust")
    options = {name: getattr(args, name) for name in names}
    return summary(lambda: api.resume(args.run, **options, **args.settings))
